/* Shifts, and the dtypes that travel in the vectors of another: narrow integers in i32v, float16 in
 * f32v, and uint32 and uint64 as the bits of signed integers. */

template <class T> INLINE typename Kind<T>::Wrapping as_unsigned(T x) {
    return x;
}

/* As in NumPy, a count that is negative or past the width shifts every bit out. */
template <class T> INLINE bool is_shift(T count) {
    return as_unsigned(count) < 8 * sizeof(T);
}

#define left_shift_$I(x, y) each([]($T a, $T b) -> $T { return is_shift(b) ? as_unsigned(a) << b : 0; }, x, y)

#define right_shift_$I(x, y) each([]($T a, $T b) -> $T { return is_shift(b) ? a >> b : -(a < 0); }, x, y)

#define unsigned_shift_$I(x, y) each([]($T a, $T b) -> $T { return is_shift(b) ? as_unsigned(a) >> b : 0; }, x, y)

#define unsigned_divide_$I(x, y) each([]($T a, $T b) -> $T { return b ? as_unsigned(a) / as_unsigned(b) : 0; }, x, y)

/* The nearest float16, which is a multiple of 2^-24 with at most 11 digits. */
template <class T> INLINE T nearest_float16(T x) {
    if (!(fabs(x) < 65520)) return x * (T)__builtin_huge_val();
    T unit = __int_as_float(__float_as_int(fmaxf(fabs(x), 0x1p-14f)) & 0x7f800000) / 1024;
    return rint(x / unit) * unit;
}

#define round_to_float16_$F(x) each([]($T a) { return nearest_float16(a); }, x)

/* The exponents' biases differ by 112. No float32 on the way is subnormal: it may be flushed. */
#define from_float16_bits(x) each([](int32_t bits) { \
    int32_t moved = (bits & 0x7fff) << 13; \
    float size = (bits & 0x7c00) == 0x7c00 ? __int_as_float(moved | 0x7f800000) \
               : bits & 0x7c00 ? __int_as_float(moved + (112 << 23)) : (bits & 0x3ff) * 0x1p-24f; \
    return bits & 0x8000 ? -size : size; \
}, x)

/* For a number that is a float16 already. */
#define to_float16_bits(x) each([](float a) { \
    int32_t moved = (__float_as_int(a) & 0x7fffffff) >> 13; \
    int32_t bits = fabsf(a) < 0x1p-14f ? (int32_t)(fabsf(a) * 0x1p24f) : fabsf(a) <= 65504 ? moved - (112 << 10) : moved & 0x7fff; \
    return bits | (__float_as_int(a) >> 16 & 0x8000); \
}, x)

#define load_strided_$N(from, stride, lanes) load_span<i32v>(from, 0, stride, Span{0, lanes})

#define load_$N(from, lanes) load_strided_$N(from, 1, lanes)

#define load_inside_$N load_inside_i32v

#define store_strided_$N store_lanes

#define store_$N(to, lanes, x) store_lanes(to, 1, lanes, x)

#define gather_$N(from, stride, shift, lanes) each([]($T a) -> int32_t { return a; }, gather_i32v(from, stride, shift, lanes))

#define scatter_$N scatter_lanes
