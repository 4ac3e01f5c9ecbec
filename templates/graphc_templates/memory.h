/* Loads and stores. None touches memory past its last live lane; lanes not loaded are zero. */

typedef $T unaligned_$V __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof($T)), may_alias));

#define LOAD_LANE(lane, from, stride, lanes) (lane < lanes ? from[lane * stride] : 0)

/* For a count that is known only at run time. Inlined, each use would be a loop to optimise. */
ROUTINE $V load_lanes_$V(const $T *from, int64_t stride, int lanes) {
    return ($V){EACH_$LANES(LOAD_LANE, from, stride, lanes)};
}

INLINE $V load_strided_$V(const $T *from, int64_t stride, int lanes) {
    if (__builtin_constant_p(lanes)) return ($V){EACH_$LANES(LOAD_LANE, from, stride, lanes)};
    return load_lanes_$V(from, stride, lanes);
}

#define STORE_LANE(lane, to, stride, lanes, x) (void)(lane < lanes ? to[lane * stride] = x[lane] : 0)

ROUTINE void store_lanes_$V($T *to, int64_t stride, int lanes, $V x) {
    EACH_$LANES(STORE_LANE, to, stride, lanes, x);
}

INLINE void store_strided_$V($T *to, int64_t stride, int lanes, $V x) {
    if (__builtin_constant_p(lanes)) EACH_$LANES(STORE_LANE, to, stride, lanes, x);
    else store_lanes_$V(to, stride, lanes, x);
}

/* The first lanes as a mask of 32-bit words, which suits masked moves of either width. */
INLINE i32v first_words(int words) {
    return (i32v)(lane_numbers_i32v() < words);
}

/* This and `store` are macros so that, for a whole vector, the rest is never inlined. */
#define load_$V(from, lanes) ((lanes) == $LANES ? ($V)*(const unaligned_$V *)(from) : load_part_$V(from, lanes))

INLINE $V load_part_$V(const $T *from, int lanes) {
    /* Unlike a masked load, these need not wait for a store to the same place to reach the cache. */
    if (__builtin_constant_p(lanes) && lanes <= 2) return load_strided_$V(from, 1, lanes);
#if VECTOR_BYTES == 32 && defined(__AVX2__) && !defined(__SANITIZE_ADDRESS__)
    return ($V)__builtin_ia32_maskloadps256((const f32v *)from, first_words(lanes * sizeof($T) / 4));
#elif X86_BITS == 512
    return ($V)__builtin_ia32_loadups512_mask((const float *)from, (f32v){0},
                                              (1u << lanes * sizeof($T) / 4) - 1);
#else
    return load_strided_$V(from, 1, lanes);
#endif
}

/* Stores the piece of so many `bytes`, a power of two, that the first lanes have, if they have one.
 * Such a piece comes straight from the register, where one of any other size would not. */
#define STORE_PIECE(to, x, lanes, bytes) \
    if (bytes < VECTOR_BYTES && lanes * sizeof *to & bytes) { \
        const size_t start = lanes * sizeof *to & (VECTOR_BYTES - 1) & -2 * bytes; \
        memcpy((char *)to + start, (char *)&x + start, bytes); \
    }

#define store_$V(to, lanes, ...) do { \
    const $V stored = __VA_ARGS__; \
    if ((lanes) == $LANES) *(unaligned_$V *)(to) = stored; else store_part_$V(to, lanes, stored); \
} while (0)

INLINE void store_part_$V($T *to, int lanes, $V x) {
    if (__builtin_constant_p(lanes)) {
        STORE_PIECE(to, x, lanes, 32) STORE_PIECE(to, x, lanes, 16)
        STORE_PIECE(to, x, lanes, 8) STORE_PIECE(to, x, lanes, 4)
    }
#if VECTOR_BYTES == 32 && defined(__AVX2__) && !defined(__SANITIZE_ADDRESS__)
    else __builtin_ia32_maskstoreps256((f32v *)to, first_words(lanes * sizeof($T) / 4), (f32v)x);
#elif X86_BITS == 512
    else __builtin_ia32_storeups512_mask((float *)to, (f32v)x, (1u << lanes * sizeof($T) / 4) - 1);
#else
    else store_strided_$V(to, 1, lanes, x);
#endif
}

ROUTINE $V load_edge_$V(const $T *array, int64_t offset, int64_t stride, int64_t first, int64_t end) {
    $V x = {0};
    for (int64_t lane = first; lane < end; lane++) x[lane] = array[offset + lane * stride];
    return x;
}

/* Whether a whole vector lies in an array. At the end of a row it may run on into the next. */
INLINE int is_whole(int64_t count, int64_t offset, int64_t stride, int lanes) {
    return __builtin_expect(stride == 1 && fits(offset, lanes, count), 1);
}

INLINE $V load_inside_$V(const $T *array, int64_t count, int64_t offset, int64_t stride, Span span) {
    if (!span.at_edge && stride == 1) return load_$V(array + offset, (int)span.end);
    if (!span.at_edge) return load_strided_$V(array + offset, stride, (int)span.end);
    if (__builtin_constant_p(span.end) && span.end == 0) return ($V){0};
    /* A masked load touches only its own lanes, so the address need not be in the array. */
    __attribute__((unused)) const void *from = (const void *)((uintptr_t)array + offset * sizeof($T));
#if VECTOR_BYTES == 32 && defined(__AVX2__) && !defined(__SANITIZE_ADDRESS__)
    if (stride == 1) return ($V)__builtin_ia32_maskloadps256(from, (i32v)mask_of_$M(span));
#elif X86_BITS == 512
    i32v words = (i32v)mask_of_$M(span);
    if (stride == 1)
        return ($V)__builtin_ia32_loadups512_mask(from, (f32v){0}, __builtin_ia32_ptestmd512(words, words, -1));
#else
    if (is_whole(count, offset, stride, $LANES)) return inside_$V(load_$V(array + offset, $LANES), span);
#endif
    return load_edge_$V(array, offset, stride, span.first, span.end);
}

typedef uint8_t flags_$I __attribute__((vector_size($LANES), aligned(1), may_alias));

typedef char sixteen_bytes __attribute__((vector_size(16)));

/* Each lane tests its own byte of a word, which is quicker than moving single bytes to lanes. */
#define WORD_OF_LANE(lane, words) words[lane / 4]

#define BYTE_OF_LANE(lane, unused) (int32_t)(255u << lane % 4 * 8)

#define SPREAD_BYTES_i32v __builtin_ia32_pmovzxbd256

#define SPREAD_BYTES_i64v __builtin_ia32_pmovzxbq256

/* Booleans are bytes in memory and masks in registers. */
INLINE $I load_flags_$I(const uint8_t *from, int64_t stride, int lanes) {
    $I x = {0};
    if (stride == 1 && lanes == $LANES) {
#if X86_BITS == 256
        typedef int64_t two_words __attribute__((vector_size(16)));
        int64_t bytes = 0;
        memcpy(&bytes, from, $LANES);
        return ($I)(($I)SPREAD_BYTES_$I((sixteen_bytes)(two_words){bytes, 0}) > 0);
#else
        int32_t words[($LANES + 3) / 4] = {0};
        memcpy(words, from, $LANES);
        x = ($I){EACH_$LANES(WORD_OF_LANE, words)} & ($I){EACH_$LANES(BYTE_OF_LANE, 0)};
#endif
    } else {
        for (int lane = 0; lane < lanes; lane++) x[lane] = from[lane * stride];
    }
    return ($I)(x != 0);
}

INLINE void store_flags_$I(uint8_t *to, int64_t stride, int lanes, $I mask) {
    if (stride != 1 || lanes != $LANES) {
        for (int lane = 0; lane < lanes; lane++) to[lane * stride] = mask[lane] & 1;
        return;
    }
#if X86_BITS == 256 /* GCC 12's own conversion takes the lanes one by one */
    /* A bit for each lane is copied to every byte, and each byte keeps its own. */
    uint64_t bits = sizeof($T) == 4 ? __builtin_ia32_movmskps256((f32v)mask)
                                    : __builtin_ia32_movmskpd256((f64v)mask);
    uint64_t own = bits * 0x0101010101010101u & 0x8040201008040201u;
    uint64_t bytes = (own + 0x7f7f7f7f7f7f7f7fu) >> 7 & 0x0101010101010101u;
    memcpy(to, &bytes, $LANES);
#else
    *(flags_$I *)to = __builtin_convertvector(mask & 1, flags_$I);
#endif
}

ROUTINE $I load_edge_flags_$I(const uint8_t *array, int64_t offset, int64_t stride, int64_t first, int64_t end) {
    $I x = {0};
    for (int64_t lane = first; lane < end; lane++) x[lane] = array[offset + lane * stride];
    return ($I)(x != 0);
}

INLINE $I load_inside_flags_$I(const uint8_t *array, int64_t count, int64_t offset, int64_t stride, Span span) {
    if (!span.at_edge) return load_flags_$I(array + offset, stride, (int)span.end);
    if (__builtin_constant_p(span.end) && span.end == 0) return ($I){0};
    if (is_whole(count, offset, stride, $LANES)) return inside_$I(load_flags_$I(array + offset, 1, $LANES), span);
    return load_edge_flags_$I(array, offset, stride, span.first, span.end);
}

#define GATHER_LANE(lane, from, stride, shift, lanes) \
    (lane < lanes ? from[lane * stride + shift[lane]] : 0)

INLINE $V gather_$V(const $T *from, int64_t stride, i64v shift, int lanes) {
    return ($V){EACH_LANES64(GATHER_LANE, from, stride, shift, lanes)};
}

INLINE i64v gather_flags_i64v(const uint8_t *from, int64_t stride, i64v shift, int lanes) {
    return (i64v)((i64v){EACH_LANES64(GATHER_LANE, from, stride, shift, lanes)} != 0);
}

#define SCATTER(to, stride, shift, lanes, when, x) \
    _Pragma("GCC unroll 8") for (int lane = 0; lane < LANES64; lane++) \
        if (lane < lanes && when[lane]) to[lane * stride + shift[lane]] = x[lane]

INLINE void scatter_$V($T *to, int64_t stride, i64v shift, int lanes, i64v when, $V x) {
    SCATTER(to, stride, shift, lanes, when, x);
}

INLINE void scatter_flags_i64v(uint8_t *to, int64_t stride, i64v shift, int lanes, i64v when, i64v x) {
    SCATTER(to, stride, shift, lanes, when, x) & 1;
}

/* Lane after lane, since several may have the same index. */
INLINE void scatter_add_$V($T *to, int64_t stride, i64v shift, int lanes, $V x) {
    _Pragma("GCC unroll 8") for (int lane = 0; lane < LANES64; lane++)
        if (lane < lanes) to[lane * stride + shift[lane]] += x[lane];
}

#define LOW_PARTNER(lane, distance, width) (lane & distance ? width + lane - distance : lane)

#define HIGH_PARTNER(lane, distance, width) (lane & distance ? width + lane : lane + distance)

/* Exchanges the odd blocks of `distance` lanes in a with the even ones in b. */
#define EXCHANGE_$V(a, b, distance) { \
    $V low = SHUFFLE_$V(a, b, EACH_$LANES(LOW_PARTNER, (distance) % $LANES, $LANES)); \
    b = SHUFFLE_$V(a, b, EACH_$LANES(HIGH_PARTNER, (distance) % $LANES, $LANES)); \
    a = low; \
}

#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)

#define EXCHANGE_ALL_$V(x, distance) \
    if (distance < $LANES) \
        UNROLLED(i, $LANES) if (!(i & distance)) EXCHANGE_$V(x[i], x[(i + distance) % $LANES], distance)

/* Transposes a square with as many rows as a vector has lanes. */
INLINE void transpose_square_$V($T *to, int64_t to_row, const $T *from, int64_t from_row) {
    $V x[$LANES];
    UNROLLED(i, $LANES) x[i] = load_$V(from + i * from_row, $LANES);
    EXCHANGE_ALL_$V(x, 1) EXCHANGE_ALL_$V(x, 2) EXCHANGE_ALL_$V(x, 4) EXCHANGE_ALL_$V(x, 8)
    UNROLLED(i, $LANES) store_$V(to + i * to_row, $LANES, x[i]);
}

/* Copies a matrix of any strides to one with contiguous rows. */
INLINE void copy_matrix_$V($T *restrict to, int64_t to_row, const $T *restrict from,
                           int64_t from_row, int64_t from_column, int64_t height, int64_t width) {
    if (from_column == 1) {
        for (int64_t i = 0; i < height; i++)
            FOR_VECTORS(j, 0, width, $LANES, {
                store_$V(to + i * to_row + j, lanes, load_$V(from + i * from_row + j, lanes));
            })
    } else if (from_row == 1 && height >= $LANES && width >= $LANES) {
        /* The last square along each side overlaps the one before it. */
        for (int64_t top = 0; top < height; top += $LANES)
            for (int64_t left = 0; left < width; left += $LANES) {
                int64_t i = least(top, height - $LANES), j = least(left, width - $LANES);
                /* Memory serves one stream faster than several, so fetch the next rows in order. */
                if (to_row == width && width * sizeof($T) >= 256)
                    for (int k = 0; k < $LANES * $LANES; k += 64 / sizeof($T))
                        __builtin_prefetch(to + (i + $LANES) * to_row + j * $LANES + k, 1);
                transpose_square_$V(to + i * to_row + j, to_row, from + i + j * from_column, from_column);
            }
    } else if (height < width) {
        for (int64_t i = 0; i < height; i++)
            for (int64_t j = 0; j < width; j++) to[i * to_row + j] = from[i * from_row + j * from_column];
    } else {
        for (int64_t j = 0; j < width; j++)
            for (int64_t i = 0; i < height; i++) to[i * to_row + j] = from[i * from_row + j * from_column];
    }
}

/* Zeros the 64 bytes of each line in which `length` ends. Loops over whole vectors compute on what
 * lies past it, and old pointers or integers would be subnormal numbers, which are slow. */
ROUTINE void clear_padding_$F($T *array, int64_t count, int64_t pitch, int64_t length) {
    const int64_t group = 64 / sizeof($T);
    if (length % group)
        for (int64_t i = length - length % group; i < count; i += pitch) memset(array + i, 0, 64);
}

/* `copy_matrix` for booleans. */
INLINE void copy_matrix_b8v(uint8_t *restrict to, int64_t to_row, const uint8_t *restrict from,
                            int64_t from_row, int64_t from_column, int64_t height, int64_t width) {
    for (int64_t i = 0; i < height; i++)
        for (int64_t j = 0; j < width; j++) to[i * to_row + j] = from[i * from_row + j * from_column];
}
