/* Shifts, and the dtypes that travel in the vectors of another: narrow integers in i32v, float16 in
 * f32v, and uint32 and uint64 as the bits of signed integers. */

/* As in NumPy, a count that is negative or past the width shifts every bit out. */
INLINE $I is_shift_$I($I count) {
    return ($I)(($U)count < 8 * sizeof($T));
}

INLINE $I left_shift_$I($I x, $I count) {
    return ($I)(($U)x << ($U)(count & is_shift_$I(count))) & is_shift_$I(count);
}

INLINE $I right_shift_$I($I x, $I count) {
    return x >> select_$I(is_shift_$I(count), count, splat_$I(8 * sizeof($T) - 1));
}

INLINE $I unsigned_shift_$I($I x, $I count) {
    return ($I)(($U)x >> ($U)(count & is_shift_$I(count))) & is_shift_$I(count);
}

INLINE $I unsigned_divide_$I($I a, $I b) {
    return ($I)(($U)a / ($U)select_$I(b == 0, splat_$I(1), b)) & (b != 0);
}

/* The nearest float16. Adding a large enough power of two rounds the other digits away. */
INLINE $F round_to_float16_$F($F x) {
    $F size = absolute_$F(x);
    $F binade = ($F)(($M)clamp_$F(size, 0x1p-14, 0x1p16) & ($M)splat_$F(INFINITY_$F));
    $F large = binade * (INTEGERS_FROM_$F / 1024), rounded = (size + large) - large;
    return flip_sign_$F(select_$F(rounded > 65504, splat_$F(INFINITY_$F), rounded), x);
}

/* The exponents' biases differ by 112. A subnormal float16 gets a leading one, which is then taken
 * away: no float32 on the way is subnormal, since that may be slow, or flushed. */
INLINE f32v from_float16_bits(i32v bits) {
    i32v is_small = (bits & 0x7c00) == 0;
    f32v size = (f32v)(((bits & 0x7fff) << 13) + (112 << 23) + (is_small & 1 << 23));
    size -= (f32v)(is_small & 113 << 23);
    i32v beyond = (i32v)(size > 65504) & 0x7f800000;
    return (f32v)((i32v)size | beyond | (i32v)((u32v)(bits & 0x8000) << 16));
}

/* For a number that is a float16 already. */
INLINE i32v to_float16_bits(f32v x) {
    f32v size = absolute_f32v(x);
    i32v is_small = size < 0x1p-14f, led = (i32v)(size + (f32v)(is_small & 113 << 23));
    i32v bits = ((led >> 13) - (112 << 10) - (is_small & 1 << 10)) & 0x7fff;
    return bits | ((led > 0x7f7fffff) & 0x7c00) | ((i32v)x >> 16 & 0x8000);
}

typedef $T for_lanes32_$N __attribute__((vector_size(LANES32 * sizeof($T)), aligned(1), may_alias));

typedef $T for_lanes64_$N __attribute__((vector_size(LANES64 * sizeof($T)), aligned(1), may_alias));

INLINE i32v load_strided_$N(const $T *from, int64_t stride, int lanes) {
    if (stride == 1 && lanes == LANES32) { /* GCC 12's own conversion takes bytes one by one */
        for_lanes32_$N packed = *(const for_lanes32_$N *)from;
        return (i32v){EACH_LANES32(READ_LANE, packed)};
    }
    if (stride == 1 && lanes == LANES64) return (i32v){EACH_LANES64(READ_LANE, (*(const for_lanes64_$N *)from))};
    if (__builtin_constant_p(lanes)) return (i32v){EACH_LANES32(LOAD_LANE, from, stride, lanes)};
    i32v x = {0};
    for (int lane = 0; lane < lanes; lane++) x[lane] = from[lane * stride];
    return x;
}

INLINE void store_strided_$N($T *to, int64_t stride, int lanes, i32v x) {
#if VECTOR_BYTES < 64 /* without AVX-512, GCC 12 packs vectors only to half their width */
    typedef uint16_t halved __attribute__((vector_size(VECTOR_BYTES / 2)));
    for_lanes32_$N packed = __builtin_convertvector(__builtin_convertvector(x, halved), for_lanes32_$N);
#else
    for_lanes32_$N packed = __builtin_convertvector(x, for_lanes32_$N);
#endif
    if (stride == 1 && __builtin_constant_p(lanes)) memcpy(to, &packed, lanes * sizeof($T));
    else for (int lane = 0; lane < lanes; lane++) to[lane * stride] = packed[lane];
}

#define load_$N(from, lanes) load_strided_$N(from, 1, lanes)

#define store_$N(to, lanes, x) store_strided_$N(to, 1, lanes, x)

INLINE i32v load_inside_$N(const $T *array, int64_t count, int64_t offset, int64_t stride, Span span) {
    if (!span.at_edge) return load_strided_$N(array + offset, stride, (int)span.end);
    if (is_whole(count, offset, stride, LANES32)) return inside_i32v(load_$N(array + offset, LANES32), span);
    i32v x = {0};
    for (int64_t lane = span.first; lane < span.end; lane++) x[lane] = array[offset + lane * stride];
    return x;
}

INLINE i32v gather_$N(const $T *from, int64_t stride, i64v shift, int lanes) {
    return (i32v){EACH_LANES64(GATHER_LANE, from, stride, shift, lanes)};
}

INLINE void scatter_$N($T *to, int64_t stride, i64v shift, int lanes, i64v when, i32v x) {
    SCATTER(to, stride, shift, lanes, when, x);
}
