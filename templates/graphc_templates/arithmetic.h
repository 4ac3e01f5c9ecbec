/* Signs, extremes, rounding, roots and division, with NumPy's results for every input. */

/* The first constant for float32, the second for float64. */
#define PICK_f32v(for_float, for_double) ((float)(for_float))

/* The first constant for float32, the second for float64. */
#define PICK_f64v(for_float, for_double) ((double)(for_double))

#define PICK_NAME_f32v(for_float, for_double) for_float

#define PICK_NAME_f64v(for_float, for_double) for_double

#define MANTISSA_BITS_$F (sizeof($T) == 4 ? 23 : 52)

#define EXPONENT_BIAS_$F (sizeof($T) == 4 ? 127 : 1023)

#define INFINITY_$F (($T)__builtin_inf())

/* From here to twice this, the floats are exactly the integers. */
#define INTEGERS_FROM_$F PICK_$F(0x1p23, 0x1p52)

/* Adding this to a small number rounds it to an integer, which the low bits of the sum hold. */
#define ROUNDER_$F PICK_$F(0x1.8p23, 0x1.8p52)

INLINE $M sign_bit_$F($F x) {
    return ($M)x & ($M)splat_$F(-0.0);
}

/* Negates the lanes of x where the sign bit of `sign` is set. */
INLINE $F flip_sign_$F($F x, $F sign) {
    return ($F)(($M)x ^ sign_bit_$F(sign));
}

/* Takes a where the sign bit of `sign` is set, and b elsewhere. */
INLINE $F select_by_sign_$F($F sign, $F a, $F b) {
#if X86_BITS == 512
    typedef PICK_NAME_$F(int, long long) Bits __attribute__((vector_size(VECTOR_BYTES)));
    enum { LESS = 1 };
    int is_set = PICK_NAME_$F(__builtin_ia32_cmpd512_mask, __builtin_ia32_cmpq512_mask)(
        (Bits)sign, (Bits){0}, LESS, -1);
    return PICK_NAME_$F(__builtin_ia32_blendmps_512_mask, __builtin_ia32_blendmpd_512_mask)(
        b, a, is_set);
#elif X86_BITS == 256
    return X86_$F(blendv, b, a, sign);
#else
    return select_$F(($M)sign < 0, a, b);
#endif
}

/* Makes NaN of the lanes in a mask: a float of all ones is one. */
INLINE $F nan_where_$F($M mask, $F x) {
    return ($F)(($M)x | mask);
}

INLINE $F absolute_$F($F x) {
    return ($F)(($M)x & ~($M)splat_$F(-0.0));
}

INLINE $I absolute_$I($I x) {
    $I negative = x < 0;
    return (x ^ negative) - negative;
}

/* Zero where x is infinite. AVX-512 looks each kind of number up in a table: 8 is 0, and 1 is x. */
INLINE $F finite_part_$F($F x) {
#if X86_BITS == 512
    typedef PICK_NAME_$F(int, long long) Table __attribute__((vector_size(VECTOR_BYTES)));
    return X86_$F(fixupimm, x, x, (Table)splat_$M(0x11881111), 0);
#else
    return ($F)(($M)x & (absolute_$F(x) != INFINITY_$F));
#endif
}

INLINE $F copysign_$F($F magnitude, $F sign) {
    return flip_sign_$F(absolute_$F(magnitude), sign);
}

INLINE $F sign_$F($F x) {
    $F unit = flip_sign_$F(splat_$F(1), x);
    return nan_where_$F(x != x, ($F)(($M)unit & (x != 0)));
}

INLINE $I sign_$I($I x) {
    return (x < 0) - (x > 0);
}

/* a > b ? a : b. Only a NaN in b comes through. */
INLINE $F larger_$F($F a, $F b) {
#if X86_BITS == 512
    return X86_$F(max, a, b, a);
#elif X86_BITS
    return X86_$F(max, a, b);
#else
    return select_$F(a > b, a, b);
#endif
}

/* a < b ? a : b. Only a NaN in b comes through. */
INLINE $F smaller_$F($F a, $F b) {
#if X86_BITS == 512
    return X86_$F(min, a, b, a);
#elif X86_BITS
    return X86_$F(min, a, b);
#else
    return select_$F(a < b, a, b);
#endif
}

/* Keeps NaN. */
INLINE $F clamp_$F($F x, $T low, $T high) {
    return smaller_$F(splat_$F(high), larger_$F(splat_$F(low), x));
}

INLINE $F maximum_$F($F a, $F b) {
    return nan_where_$F(a != a, larger_$F(a, b));
}

INLINE $F minimum_$F($F a, $F b) {
    return nan_where_$F(a != a, smaller_$F(a, b));
}

INLINE $I maximum_$I($I a, $I b) {
    return select_$I(a > b, a, b);
}

INLINE $I minimum_$I($I a, $I b) {
    return select_$I(a < b, a, b);
}

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA) || defined(__FP_FAST_FMA)
#define HAS_FMA 1
#else
#define HAS_FMA 0
#endif

#define FMA_IN_LANE(lane, a, b, c) \
    _Generic(a[0], float: __builtin_fmaf(a[lane], b[lane], c[lane]), \
                   double: __builtin_fma(a[lane], b[lane], c[lane]))

/* The leading half of the digits of x. The product of two such halves is exact. */
INLINE $F leading_half_$F($F x) {
    return ($F)(($M)x & -(1 << (MANTISSA_BITS_$F / 2 + 1)));
}

/* a * b + c without rounding the product, for sums that cancel. Where the processor has no such
 * instruction, the product's error is recovered as Dekker does (1971), and must be in range. */
INLINE $F fused_$F($F a, $F b, $F c) {
#if HAS_FMA && X86_BITS
    return X86_$F(vfmadd, a, b, c);
#elif defined(__aarch64__) && !defined(__clang__) && VECTOR_BYTES == 16
    return PICK_NAME_$F(__builtin_aarch64_fmav4sf, __builtin_aarch64_fmav2df)(a, b, c);
#elif HAS_FMA
    return ($F){EACH_$LANES(FMA_IN_LANE, a, b, c)};
#else
    $F a_high = leading_half_$F(a), a_low = a - a_high;
    $F b_high = leading_half_$F(b), b_low = b - b_high;
    $F product = a * b;
    $F error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
    return (product + c) + error;
#endif
}

/* The quickest a * b + c. From the plain form, Clang makes one instruction wherever there is one. */
INLINE $F quickly_fused_$F($F a, $F b, $F c) {
#ifdef __clang__
#pragma clang fp contract(on)
#elif HAS_FMA
    return fused_$F(a, b, c);
#endif
    return a * b + c;
}

/* a * b + c, rounded once if the processor can, and else twice. Any of them may be a scalar. */
#define muladd_$F(a, b, c) quickly_fused_$F((a) - ($F){0}, (b) - ($F){0}, (c) - ($F){0})

/* A number held to about twice the precision, as the sum of its two parts. */
typedef struct { $F high, low; } pair_$F;

INLINE pair_$F exact_product_$F($F a, $F b) {
    $F product = a * b;
    return (pair_$F){product, fused_$F(a, b, -product)};
}

/* Needs |large| >= |small|, or large = 0. */
INLINE pair_$F exact_sum_$F($F large, $F small) {
    $F sum = large + small;
    return (pair_$F){sum, (large - sum) + small};
}

INLINE $F sqrt_$F($F x) {
#if X86_BITS == 512
    return X86_$F(sqrt, x, x);
#elif X86_BITS
    return X86_$F(sqrt, x);
#else
    return BY_LANE_$F(sqrt, x);
#endif
}

/* Rounds with one instruction: a function of <math.h>, or the x86 mode that does the same. */
#if X86_BITS == 512
#define ROUND_$F(function, mode, x) _Generic(x, \
    f32v: __builtin_ia32_rndscaleps_mask((f32v)x, mode, (f32v)x, -1, 4), \
    f64v: __builtin_ia32_rndscalepd_mask((f64v)x, mode, (f64v)x, -1, 4))
#elif X86_BITS
#define ROUND_$F(function, mode, x) X86_$F(round, x, mode)
#else
#define ROUND_$F(function, mode, x) BY_LANE_$F(function, x)
#endif

#if defined(__SSE4_1__) || defined(__aarch64__)
#define HAS_ROUND 1
#else
#define HAS_ROUND 0
#endif

INLINE $F rint_$F($F x) {
#if HAS_ROUND
    return ROUND_$F(rint, 8, x);
#else
    $F size = absolute_$F(x);
    $F rounded = (size + INTEGERS_FROM_$F) - INTEGERS_FROM_$F;
    return select_$F(size < INTEGERS_FROM_$F, flip_sign_$F(rounded, x), x);
#endif
}

INLINE $F floor_$F($F x) {
#if HAS_ROUND
    return ROUND_$F(floor, 9, x);
#else
    $F nearest = rint_$F(x);
    return select_$F(nearest > x, nearest - 1, nearest);
#endif
}

INLINE $F ceil_$F($F x) {
#if HAS_ROUND
    return ROUND_$F(ceil, 10, x);
#else
    return -floor_$F(-x);
#endif
}

INLINE $F trunc_$F($F x) {
#if HAS_ROUND
    return ROUND_$F(trunc, 11, x);
#else
    return flip_sign_$F(floor_$F(absolute_$F(x)), x);
#endif
}

/* For the rare cases, which are kept out of the loops that might meet them. */
#define RARELY static __attribute__((noinline, cold, const, unused))

/* Replaces the masked lanes of `result` with the C library's fmod. */
RARELY $F library_fmod_$F($M mask, $F a, $F b, $F result) {
    for (int lane = 0; lane < $LANES; lane++)
        if (mask[lane]) result[lane] = ($T)__builtin_fmod(a[lane], b[lane]);
    return result;
}

/* Exact. The rounded quotient is right or one too large, so one correction is enough. */
MATHS $F fmod_$F($F a, $F b) {
    $F dividend = absolute_$F(a), divisor = absolute_$F(b);
    $F quotient = trunc_$F(dividend / divisor);
    $F rest = fused_$F(-quotient, divisor, dividend);
    $F result = copysign_$F(select_$F(rest < 0, rest + divisor, rest), a);
    $M hard = ~((quotient < 0x1p23) & (divisor > 0x1p-60) & (divisor < 0x1p60));
    return any_$M(hard) ? library_fmod_$F(hard, a, b, result) : result;
}

/* Where truncating division, which left `rest`, gave one more than floor division. */
INLINE $M rounded_up_$V($V rest, $V divisor) {
    return (rest != 0) & ((rest < 0) ^ (divisor < 0));
}

MATHS $F remainder_$F($F a, $F b) {
    $F rest = fmod_$F(a, b);
    return copysign_$F(select_$F(rounded_up_$F(rest, b), rest + b, rest), b);
}

/* Agrees with the remainder, which floor(a / b) does not: 1 // 0.1 is 9. */
MATHS $F floor_divide_$F($F a, $F b) {
    $F rest = fmod_$F(a, b);
    $F quotient = (a - rest) / b;
    quotient = select_$F(rounded_up_$F(rest, b), quotient - 1, quotient);
    $F whole = floor_$F(quotient);
    whole = select_$F(quotient - whole > 0.5, whole + 1, whole);
    return select_$F(b == 0, a / b, copysign_$F(whole, flip_sign_$F(a, b)));
}

/* Puts 1 for the divisors that can trap: 0 and -1. */
INLINE $I safe_divisor_$I($I b) {
    return select_$I((b == 0) | (b == -1), splat_$I(1), b);
}

INLINE $I fmod_$I($I a, $I b) {
    return a % safe_divisor_$I(b);
}

INLINE $I remainder_$I($I a, $I b) {
    $I rest = fmod_$I(a, b);
    return rest + (b & rounded_up_$I(rest, b));
}

INLINE $I floor_divide_$I($I a, $I b) {
    $I divisor = safe_divisor_$I(b);
    $I quotient = a / divisor;
    quotient += rounded_up_$I(a - quotient * divisor, b);
    return select_$I(b == -1, -a, quotient) & (b != 0);
}
