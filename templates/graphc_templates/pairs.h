/* Loads and stores that a shuffle does faster than single lanes do: in reverse, and of pairs, such as
 * the two parts of complex numbers. None touches memory that the lanes' own elements do not span. */

#define REVERSED_LANE(lane, width) width - 1 - lane

INLINE $F load_reversed_$F(const $T *from, int lanes) {
    if (lanes != $LANES) return load_strided_$F(from, -1, lanes);
    $F x = load_$F(from - ($LANES - 1), $LANES);
    return SHUFFLE_$F(x, x, EACH_$LANES(REVERSED_LANE, $LANES));
}

/* Of two vectors that overlap by one element. */
#define ALTERNATE_LANE(lane, width) 2 * lane + (2 * lane >= width)

/* Every other element. */
INLINE $F load_alternate_$F(const $T *from, int lanes) {
    if (lanes != $LANES) return load_strided_$F(from, 2, lanes);
    $F low = load_$F(from, $LANES), high = load_$F(from + $LANES - 1, $LANES);
    return SHUFFLE_$F(low, high, EACH_$LANES(ALTERNATE_LANE, $LANES));
}

#define PAIRED_LANE(lane, first, width) first + lane / 2 + lane % 2 * width

/* Stores a[0], b[0], a[1], b[1] and so on. */
INLINE void store_pairs_$F($T *to, int lanes, $F a, $F b) {
    if (lanes != $LANES) {
        store_strided_$F(to, 2, lanes, a);
        store_strided_$F(to + 1, 2, lanes, b);
    } else {
        store_$F(to, $LANES, SHUFFLE_$F(a, b, EACH_$LANES(PAIRED_LANE, 0, $LANES)));
        store_$F(to + $LANES, $LANES, SHUFFLE_$F(a, b, EACH_$LANES(PAIRED_LANE, $LANES / 2, $LANES)));
    }
}

/* From pairs to two rows that start `pitch` apart. */
ROUTINE void split_pairs_$F($T *to, int64_t pitch, const $T *from, int64_t count) {
    FOR_VECTORS(i, 0, count, $LANES, {
        store_$F(to + i, lanes, load_alternate_$F(from + 2 * i, lanes));
        store_$F(to + pitch + i, lanes, load_alternate_$F(from + 2 * i + 1, lanes));
    })
}

/* And back. */
ROUTINE void join_pairs_$F($T *to, const $T *from, int64_t pitch, int64_t count) {
    FOR_VECTORS(i, 0, count, $LANES, {
        store_pairs_$F(to + 2 * i, lanes, load_$F(from + i, lanes), load_$F(from + pitch + i, lanes));
    })
}
