/* Loops over vectors. In a loop's body, `lanes` says how many lanes are live. */

/* For a length that is a multiple of any width. */
#define FOR_WHOLE_VECTORS(i, start, stop, width, ...) \
    for (int64_t i = start; i < (stop); i += width) { \
        __attribute__((unused)) const int lanes = width; \
        __VA_ARGS__ \
    }

/* For fixed bounds this is known while parsing, so a compiler drops dead code before working on it. */
#define LEFT_OVER(start, stop, width) (int)(((stop) - (start)) % (width))

/* The body is compiled twice: for whole vectors, and for a last one that is partial. */
#define FOR_VECTORS(i, start, stop, width, ...) { \
    int64_t i = start; \
    for (const int lanes = width; i + lanes <= (stop); i += lanes) __VA_ARGS__ \
    if (LEFT_OVER(start, stop, width) > 0) { const int lanes = LEFT_OVER(start, stop, width); __VA_ARGS__ } \
}

/* GCC's search for the best counters is cubic in a loop's addresses, and gains nothing in a long one. */
#define HIDE(i) __asm__("" : "+r"(i))

#define UNROLL _Pragma("GCC unroll 16")

/* For arrays that are padded to whole vectors. */
#define FOR_PADDED_VECTORS(i, start, stop, width, ...) \
    for (int64_t i = start; i < (stop); i += width) { \
        __attribute__((unused)) const int lanes = (int)least(width, (stop) - i); \
        __VA_ARGS__ \
    }

/* The body is compiled twice: for the `inside`, where no read needs a test, and for the edges. */
#define FOR_INNER_VECTORS(i, start, stop, width, inside, ...) \
    for (int64_t i = start; i < (stop); i += width) { \
        for (const int lanes = width, at_edge = 0; i + lanes <= (stop) && inside; i += lanes) \
            __VA_ARGS__ \
        const int lanes = LEFT_OVER(start, stop, width) ? (int)least(width, (stop) - i) : width, at_edge = 1; \
        if (i < (stop)) __VA_ARGS__ \
    }

/* The same for padded arrays, where all lanes are at an edge or none is. */
#define FOR_PADDED_INNER_VECTORS(i, start, stop, width, inside, ...) \
    if (inside) { const int at_edge = 0; FOR_PADDED_VECTORS(i, start, stop, width, __VA_ARGS__) } \
    else { const int at_edge = 1; FOR_PADDED_VECTORS(i, start, stop, width, __VA_ARGS__) }

INLINE int fits(int64_t position, int lanes, int64_t length) {
    return position >= 0 && position + lanes <= length;
}

/* The lanes that lie within some arrays. Away from their edges, nothing needs to be tested. */
typedef struct {
    int64_t first, end;
    int at_edge;
} Span;

INLINE Span all_lanes(int lanes, int at_edge) {
    return (Span){0, lanes, at_edge};
}

/* Those of the lanes for which 0 <= position + lane < length. */
INLINE Span lanes_within(Span span, int64_t position, int64_t length) {
    if (!span.at_edge) return span;
    return (Span){-least(-span.first, position), least(span.end, length - position), 1};
}

/* All of the lanes if 0 <= position < length, else none. */
INLINE Span if_within(Span span, int64_t position, int64_t length) {
    return !span.at_edge || fits(position, 1, length) ? span : (Span){0, 0, 1};
}

/* For an array that is met only at the edges. */
INLINE Span rarely(Span span) {
    return span.at_edge ? span : (Span){0, 0, 1};
}

#define LANE_NUMBER(lane, unused) lane

INLINE $I lane_numbers_$I(void) {
    return ($I){EACH_$LANES(LANE_NUMBER, 0)};
}

INLINE i64v ramp_i64v(int64_t start, int64_t step) {
    return start + lane_numbers_i64v() * step;
}

/* `x` with `filler` in the lanes that are not live. */
INLINE $V live_$V($V x, int lanes, $T filler) {
    if (__builtin_expect(lanes == $LANES, 1)) return x;
    return select_$V(($M)(lane_numbers_$M() < lanes), x, splat_$V(filler));
}

INLINE $I mask_of_$I(Span span) {
    $T first = ($T)least(span.first, $LANES), end = ($T)-least(-span.end, 0);
    return ($I)(lane_numbers_$I() >= first) & ($I)(lane_numbers_$I() < end);
}

/* `x` with zero in the lanes outside the span. */
INLINE $V inside_$V($V x, Span span) {
    return span.at_edge ? ($V)(($M)x & mask_of_$M(span)) : x;
}
