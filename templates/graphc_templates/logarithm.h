/* Logarithms and the inverse hyperbolic functions.
 *
 * All start from x = 2^k (1 + f) with 1 + f within a factor sqrt(2) of 1. Then
 * log(1 + f) = 2 atanh(t / 2) with t = f / (1 + f / 2), a short odd series in t. */

/* 2^k (1 + f) */
typedef struct { $F k, f; } factored_$F;

/* Factors a positive normal number. */
INLINE factored_$F factor_normal_$F($F x) {
    $U one = ($U)splat_$F(1), lowest = ($U)splat_$F(0.70710678118654752);
    $U biased = (($U)x + (one - lowest)) >> MANTISSA_BITS_$F;
    $F mantissa = ($F)(($U)x + one - (biased << MANTISSA_BITS_$F));
    $F shifted = ($F)(biased | ($U)splat_$F(INTEGERS_FROM_$F));
    return (factored_$F){shifted - (INTEGERS_FROM_$F + EXPONENT_BIAS_$F), mantissa - 1};
}

/* Factors a positive finite number. */
INLINE factored_$F factor_$F($F x) {
    $M subnormal = x < PICK_$F(0x1p-126, 0x1p-1022);
    factored_$F factored = factor_normal_$F(select_$F(subnormal, x * 0x1p64, x));
    factored.k -= ($F)(subnormal & ($M)splat_$F(64));
    return factored;
}

/* log(1 + f). It leads with f = t + t f / 2, which is exact where t is not. */
INLINE $F log_near_one_$F($F f) {
    $F half = 0.5 * f;
    $F t = f / (1 + half), square = t * t;
    return muladd_$F(-t, muladd_$F(-square, log_polynomial_$F(square), half), f);
}

/* Gives `usual`, or the logarithm of an x that is zero, negative, infinite or NaN. It is enough to
 * apply this to k, which is ready early: f is finite whatever the bits of x. */
INLINE $F special_log_$F($F x, $F usual) {
    $F result = select_$F(x < INFINITY_$F, usual, x);
    return nan_where_$F(x < 0, select_$F(x == 0, splat_$F(-INFINITY_$F), result));
}

MATHS $F log_$F($F x) {
    factored_$F factored = factor_$F(x);
    return muladd_$F(special_log_$F(x, factored.k), LN2_$F, log_near_one_$F(factored.f));
}

MATHS $F log2_$F($F x) {
    factored_$F factored = factor_$F(x);
    return muladd_$F(log_near_one_$F(factored.f), LOG2_E_$F, special_log_$F(x, factored.k));
}

/* What rounding took from 1 + x goes back into f, unless the sum is too large to notice. */
MATHS $F log1p_$F($F x) {
    $F sum = 1 + x;
    factored_$F factored = factor_normal_$F(sum);
    $F inverse_scale = ($F)(($U)(factored.f + 1) - ($U)sum + ($U)splat_$F(1));
    $F lost = (x - (sum - 1)) * inverse_scale;
    $F f = factored.f + ($F)(($M)lost & (sum < 0x1p64));
    return copysign_$F(special_log_$F(sum, muladd_$F(factored.k, LN2_$F, log_near_one_$F(f))), x);
}

/* log(1 + f) with some twelve more bits: t and t^3 / 12 are carried as pairs. */
INLINE pair_$F precise_log_near_one_$F($F f) {
    $T twelfth = 1.0 / 12;
    $F half = 0.5 * f, inverse = 1 / (1 + half);
    $F t = f * inverse;
    $F t_low = fused_$F(-t, half, f - t) * inverse;
    pair_$F square = exact_product_$F(t, t);
    pair_$F cube = exact_product_$F(square.high, t);
    $F z = square.high;
    $F sum = muladd_$F(cube.high, twelfth, t);
    $F cube_left = fused_$F(sum - t, splat_$F(-12), cube.high) + muladd_$F(square.low, t, cube.low);
    $F slope = muladd_$F(z, muladd_$F(z, 0.0625, 0.25), 1);
    $F tail = cube.high * z * precise_log_polynomial_$F(z);
    return (pair_$F){sum, muladd_$F(cube_left, twelfth, muladd_$F(t_low, slope, tail))};
}

/* The logarithm of a positive finite number, with some twelve more bits. */
INLINE pair_$F precise_log_$F($F x) {
    factored_$F factored = factor_$F(x);
    pair_$F near_one = precise_log_near_one_$F(factored.f);
    pair_$F sum = exact_sum_$F(factored.k * LN2_HIGH_$F, near_one.high);
    return exact_sum_$F(sum.high, muladd_$F(factored.k, LN2_LOW_$F, sum.low) + near_one.low);
}

/* The extra bits make it exact at powers of ten, where people take its floor. */
MATHS $F log10_$F($F x) {
    $T high = 0.43429448190325182765, low = PICK_$F(-1.010305e-8, 1.098319650216765e-17);
    pair_$F natural = precise_log_$F(x);
    $F small_terms = muladd_$F(natural.low, high, natural.high * low);
    pair_$F product = exact_product_$F(natural.high, splat_$F(high));
    return special_log_$F(x, product.high + (product.low + small_terms));
}

/* log(1 + excess), or log(2 x) for an x so large that `excess` may have overflowed. */
INLINE $F log1p_or_log_of_twice_$F($F excess, $F x) {
    $M huge = x > 0x1p60;
    return log1p_$F(select_$F(huge, x, excess)) + ($F)(huge & ($M)splat_$F(LN2_$F));
}

MATHS $F arcsinh_$F($F x) {
    $F size = absolute_$F(x), square = x * x;
    $F excess = size + square / (1 + sqrt_$F(1 + square));
    return flip_sign_$F(log1p_or_log_of_twice_$F(excess, size), x);
}

MATHS $F arccosh_$F($F x) {
    $F above = x - 1;
    $F excess = above + sqrt_$F(muladd_$F(above, above, above + above));
    return nan_where_$F(x < 1, log1p_or_log_of_twice_$F(excess, x));
}

/* 2 x / (1 - x) is split so that small arguments lead with an exact term. */
MATHS $F arctanh_$F($F x) {
    $F size = absolute_$F(x);
    $F excess = 2 * (size + size * size / (1 - size));
    return nan_where_$F(size > 1, flip_sign_$F(0.5 * log1p_$F(excess), x));
}
