/* The error function, the normal distribution, and the logarithm of the gamma function with its
 * derivatives.
 *
 * The first two start from exp(x^2) erfc(x), which neither overflows nor underflows. The last move
 * their argument by whole steps to where a polynomial or the Euler-Maclaurin series serves. */

#define SQRT_HALF_$F (($T)0.70710678118654752440)

/* exp(x^2) erfc(x), for x >= 0. */
INLINE $F scaled_erfc_$F($F x) {
    return erfc_polynomial_$F(1 - 8 / (x + 4)) / (x + 0.75);
}

/* exp(-rate x^2) for a power of two `rate`. The exponential would magnify the square's rounding. */
INLINE $F bell_$F($F x, $T rate) {
    $F bounded = clamp_$F(x, -40, 40);
    pair_$F square = exact_product_$F(bounded, bounded);
    return scaled_exponential_$F(exponential_of_$F(-rate * square.high, -rate * square.low), 1);
}

/* For |x| <= 1. */
INLINE $F small_erf_$F($F x) {
    return muladd_$F(x, erf_polynomial_$F(x * x), x);
}

/* erfc |x| */
INLINE $F erfc_tail_$F($F x) {
    return bell_$F(x, 1) * scaled_erfc_$F(absolute_$F(x));
}

MATHS $F erf_$F($F x) {
    return select_$F(absolute_$F(x) < 1, small_erf_$F(x), flip_sign_$F(1 - erfc_tail_$F(x), x));
}

MATHS $F erfc_$F($F x) {
    $F tail = erfc_tail_$F(x);
    return select_$F(absolute_$F(x) < 0.5, 1 - small_erf_$F(x), select_$F(x < 0, 2 - tail, tail));
}

/* exp(x^2 / 2) ndtr(-|x|) */
INLINE $F scaled_normal_tail_$F($F x) {
    return 0.5 * scaled_erfc_$F(absolute_$F(x) * SQRT_HALF_$F);
}

/* ndtr(-|x|) */
INLINE $F normal_tail_$F($F x) {
    return bell_$F(x, 0.5) * scaled_normal_tail_$F(x);
}

MATHS $F ndtr_$F($F x) {
    $F tail = normal_tail_$F(x), middle = 0.5 + 0.5 * small_erf_$F(x * SQRT_HALF_$F);
    return select_$F(absolute_$F(x) < 0.75, middle, select_$F(x < 0, tail, 1 - tail));
}

MATHS $F log_ndtr_$F($F x) {
    $F left = muladd_$F(-x, 0.5 * x, log_$F(scaled_normal_tail_$F(x)));
    return select_$F(x < 0, left, log1p_$F(-normal_tail_$F(x)));
}

/* The normal density over ndtr. */
MATHS $F normal_hazard_$F($F x) {
    $F top = select_$F(x < 0, splat_$F(1), bell_$F(x, 0.5));
    $F bottom = select_$F(x < 0, scaled_normal_tail_$F(x), 1 - normal_tail_$F(x));
    return select_$F(-x > 0x1p30, -x, ($T)0.39894228040143267794 * top / bottom);
}

/* k / (-x + (k + 1) / (-x + ...)) for x <= -3, as a ratio of two sums. They start small, because
 * they grow by a factor at each term. */
MATHS $F tail_fraction_$F($F x, int k) {
    $F inverse = -1 / smaller_$F(splat_$F(-3), x), square = inverse * inverse;
    $F top = splat_$F(0x1p-60), bottom = top;
    for (int numerator = k + (int)PICK_$F(24, 72); numerator > k; numerator--) {
        $F next = muladd_$F(($T)numerator * square, top, bottom);
        top = bottom, bottom = next;
    }
    return ($T)k * inverse * (top / bottom);
}

/* The sum over j >= 1 of B(2j) / (2j)! (k + 2) ... (k + 2j - 1) r^(2j - 2), for Bernoulli's B. */
INLINE $F bernoulli_series_$F($F r, int k) {
    const $T terms[] = {
        1.0 / 12, -1.0 / 720, 1.0 / 30240, -1.0 / 1209600, 1.0 / 47900160, -691 / 1307674368e3,
        1.0 / 74724249600, -3617 / 1067062284288e4, 43867 / 5109094217170944e3,
    };
    $F sum = splat_$F(0);
    _Pragma("GCC unroll 9") for (int j = (int)PICK_$F(5, 9); j > 0; j--)
        sum = muladd_$F(sum, r * r * ($T)((k + 2 * j) * (k + 2 * j + 1)), terms[j - 1]);
    return sum;
}

/* Stirling's series from 8 on. Below that, steps to within a half of 2. */
INLINE $F positive_gammaln_$F($F x) {
    $F t = x - rint_$F(x), product = splat_$F(1);
    $M below = x - t < 2, large = x > 8;
    _Pragma("GCC unroll 6") for (int j = 1; j <= 6; j++)
        product *= select_$F(x - t >= ($T)(j + 2), x - ($T)j, splat_$F(1));
    product = select_$F(x == t, muladd_$F(x, x, x), select_$F(below | large, x, product));
    $F logarithm = log_$F(product), r = 1 / x;
    $F rest = muladd_$F(r, bernoulli_series_$F(r, -1), ($T)0.41893853320467274178);
    $F near_two = muladd_$F(t, gammaln_polynomial_$F(t), select_$F(below, -logarithm, logarithm));
    return select_$F(large, muladd_$F(x - 0.5, logarithm - 1, rest), near_two);
}

/* gammaln(x) + gammaln(1 - x) has period 1. At minus infinity, as SciPy. */
RARELY $F reflected_gammaln_$F($F x, $F result) {
    $F period = positive_gammaln_$F(x - floor_$F(x)) + positive_gammaln_$F(ceil_$F(x) - x);
    $F reflected = period - positive_gammaln_$F(1 - x);
    $F pole = select_$F(-x < INFINITY_$F, splat_$F(INFINITY_$F), x);
    return select_$F(x < 0, select_$F(x == floor_$F(x), pole, reflected), result);
}

MATHS $F gammaln_$F($F x) {
    $F result = positive_gammaln_$F(x);
    return any_$M(x < 0) ? reflected_gammaln_$F(x, result) : result;
}

/* How far an argument is moved up, for the series to reach full precision. */
#define GAMMA_STEPS_$F ((int)PICK_$F(5, 10))

/* As the difference from its value at its root, term by term, so that nothing cancels. */
INLINE $F positive_digamma_$F($F x) {
    $T root = 1.4616321449683623413, far_root = root + GAMMA_STEPS_$F;
    $F offset = (x - root) - PICK_$F(-1.2438215e-8, 9.549995429965697e-17), sum = offset / x / root;
    _Pragma("GCC unroll 9") for (int j = 1; j < GAMMA_STEPS_$F; j++)
        sum = muladd_$F(offset / (x + ($T)j), 1 / (root + ($T)j), sum);
    $F r = 1 / (x + ($T)GAMMA_STEPS_$F), at_root = splat_$F(1 / far_root);
    $F series_at_root = at_root * at_root * bernoulli_series_$F(at_root, 0);
    sum += offset * r * (0.5 * at_root) + (series_at_root - r * r * bernoulli_series_$F(r, 0));
    return select_$F(x < INFINITY_$F, sum + log1p_$F(offset * at_root), x);
}

/* k! r^(k + 1), in an order that keeps it in range. */
INLINE $F factorial_power_$F($F r, int k) {
    $F product = r;
    for (int i = 1; i <= k; i++) product *= ($T)i * r;
    return product;
}

/* For k > 0, a sum of powers whose tail is the series. */
INLINE $F positive_polygamma_$F($F x, int k) {
    if (k == 0) return positive_digamma_$F(x);
    $F r = 1 / (x + ($T)GAMMA_STEPS_$F);
    $F excess = ($T)k * r * (0.5 + ($T)(k + 1) * r * bernoulli_series_$F(r, k));
    $F sum = factorial_power_$F(r, k - 1) * (1 + excess);
    for (int j = GAMMA_STEPS_$F - 1; j >= 0; j--)
        sum += factorial_power_$F(1 / (absolute_$F(x) + ($T)j), k);
    return k % 2 ? sum : -sum;
}

/* polygamma(x) - (-1)^k polygamma(1 - x) has period 1. At the poles, as SciPy. */
RARELY $F reflected_polygamma_$F($F x, int k, $F result) {
    $F rest = positive_polygamma_$F(1 - x, k) - positive_polygamma_$F(ceil_$F(x) - x, k);
    $F reflected = positive_polygamma_$F(x - floor_$F(x), k) + (k % 2 ? -rest : rest);
    $F pole = splat_$F(k % 2 ? INFINITY_$F : -INFINITY_$F);
    if (k > 0) reflected = select_$F(x == floor_$F(x), pole, reflected);
    return select_$F(x < 0, reflected, result);
}

MATHS $F polygamma_$F($F x, int k) {
    $F result = positive_polygamma_$F(x, k);
    return any_$M(x < 0) ? reflected_polygamma_$F(x, k, result) : result;
}
