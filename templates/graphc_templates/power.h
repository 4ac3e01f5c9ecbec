/* Powers and roots. A power multiplies the error of its base by its exponent, so the steps
 * before the last are carried in pairs of floats. */

/* exp(y log x) for x >= 0. */
INLINE $F power_of_size_$F($F x, $F y) {
    pair_$F logarithm = precise_log_$F(x);
    pair_$F product = exact_product_$F(y, special_log_$F(x, logarithm.high));
    $M in_range = absolute_$F(product.high) < EXP_LIMIT_$F;
    $F correction = ($F)(($M)muladd_$F(y, logarithm.low, product.low) & in_range);
    $F result = scaled_exponential_$F(exponential_of_$F(product.high, correction), 1);
    return select_$F((x == 1) | (y == 0), splat_$F(1), result);
}

MATHS $F power_$F($F x, $F y) {
    $M whole = rint_$F(y) == y;
    $M odd = whole & (rint_$F(0.5 * y) != 0.5 * y);
    $F result = flip_sign_$F(power_of_size_$F(absolute_$F(x), y), ($F)(($M)x & odd));
    return nan_where_$F((x < 0) & (x > -INFINITY_$F) & ~whole, result);
}

/* Wraps. The exponent is read as unsigned. */
MATHS $I power_$I($I base, $I exponent) {
    $I result = splat_$I(1);
    for ($U left = ($U)exponent; any_$I(left != 0); left >>= 1) {
        result = select_$I((left & 1) != 0, result * base, result);
        base *= base;
    }
    return result;
}

INLINE pair_$F pair_reciprocal_$F($F x) {
    $F inverse = 1 / x;
    return (pair_$F){inverse, fused_$F(-inverse, x, splat_$F(1)) * inverse};
}

/* One binary digit of an exponent: squares, then multiplies by the base if the digit is 1.
 * `digits` holds the exponent down to that digit. The leading 1 is the base itself. */
INLINE pair_$F power_step_$F(pair_$F power, pair_$F base, int digits) {
    if (digits < 2) return base;
    pair_$F square = exact_product_$F(power.high, power.high);
    square.low = muladd_$F(power.high + power.high, power.low, square.low);
    if (digits % 2 == 0) return square;
    pair_$F product = exact_product_$F(square.high, base.high);
    product.low = muladd_$F(square.low, base.high, muladd_$F(square.high, base.low, product.low));
    return product;
}

/* x^k rounded once, for a constant k with 0 < |k| < 64. A zero may have either sign. */
INLINE $F rounded_power_$F($F x, int k) {
    if (k == 1) return x;
    if (k == 2) return x * x;
    if (k == -1) return 1 / x;
    int count = k < 0 ? -k : k;
    pair_$F base = k < 0 ? pair_reciprocal_$F(x) : (pair_$F){x, splat_$F(0)};
    pair_$F power = power_step_$F(base, base, count >> 4);
    power = power_step_$F(power, base, count >> 3);
    power = power_step_$F(power, base, count >> 2);
    power = power_step_$F(power, base, count >> 1);
    power = power_step_$F(power, base, count);
    /* Infinities make NaN of the low part. */
    $F sum = power.high + power.low;
    return select_$F(sum == sum, sum, power.high);
}

/* x^k for a constant k with |k| <= 64. The last squaring can afford to be a plain one. */
INLINE $F integer_power_$F($F x, int k) {
    if (k == 0) return splat_$F(1);
    if (k == 1 || k == -1) return rounded_power_$F(x, k);
    $F root = rounded_power_$F(x, k / 2);
    if (k % 2 == 0) return root * root;
    return root * (k > 0 ? root * x : root / x);
}

/* One Newton step from exp(log(x) / 3), on an x moved away from both ends of the range. */
MATHS $F cbrt_$F($F x) {
    $M large = absolute_$F(x) > 1;
    $F size = absolute_$F(x) * select_$F(large, splat_$F(0x1p-60), splat_$F(0x1p60));
    $F guess = exp_$F(log_$F(size) * ($T)(1.0 / 3));
    pair_$F square = exact_product_$F(guess, guess);
    $F residual = muladd_$F(-square.low, guess, fused_$F(-square.high, guess, size));
    $F root = guess + residual / (3 * square.high);
    root *= select_$F(large, splat_$F(0x1p20), splat_$F(0x1p-20));
    return select_$F((size > 0) & (size < INFINITY_$F), flip_sign_$F(root, x), x);
}

/* Scales by a power of two near the longer side, so that the squares stay in range. */
MATHS $F hypot_$F($F x, $F y) {
    $F width = absolute_$F(x), height = absolute_$F(y);
    $F longer = larger_$F(width, height);
    $F bounded = clamp_$F(longer, PICK_$F(0x1p-126, 0x1p-1022), PICK_$F(0x1p126, 0x1p1022));
    $F scale = ($F)(($M)bounded & ($M)splat_$F(INFINITY_$F));
    $F a = width * invert_power_of_two_$F(scale), b = height * invert_power_of_two_$F(scale);
    $M infinite = (width == INFINITY_$F) | (height == INFINITY_$F);
    return select_$F(infinite, splat_$F(INFINITY_$F), sqrt_$F(muladd_$F(a, a, b * b)) * scale);
}
