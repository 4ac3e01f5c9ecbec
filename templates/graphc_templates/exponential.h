/* Exponentials, hyperbolic functions and the sigmoid family.
 *
 * All start from x = n ln 2 + r with |r| <= ln 2 / 2. The exponentials take exp(r) from a
 * polynomial. The functions that divide anyway take it as a ratio, which costs half as much and
 * merges with their own division.
 *
 * Relatives are built from the same branch-free pieces, so that when several are applied to one
 * argument the C compiler computes what they share only once. */

/* ln 2 in two parts. The first is short enough for its product with any exponent to be exact. */
#define LN2_HIGH_$F PICK_$F(0x1.62e4p-1, 0x1.62e42fefa38p-1)

#define LN2_LOW_$F PICK_$F(0x1.7f7d1cp-20, 0x1.ef35793c7673p-45)

#define LN2_$F (($T)0.6931471805599453094)

#define LOG2_E_$F (($T)1.4426950408889634074)

/* Beyond plus and minus this, exp is infinite or zero. */
#define EXP_LIMIT_$F PICK_$F(105, 747)

/* x = n ln 2 + r. The low bits of `exponent` hold n plus a bias. */
typedef struct { $U exponent; $F r; } reduced_$F;

INLINE reduced_$F reduce_by_ln2_$F($F x, $T bias) {
    $F shifted = muladd_$F(x, LOG2_E_$F, ROUNDER_$F + bias);
    $F n = shifted - (ROUNDER_$F + bias);
    return (reduced_$F){($U)shifted, muladd_$F(n, -LN2_LOW_$F, muladd_$F(n, -LN2_HIGH_$F, x))};
}

/* (1 + excess) * first * second. Two powers of two reach the subnormals and infinity. */
typedef struct { $F excess, first, second; } exponential_$F;

/* The exponent must carry twice the format's bias: one for each factor. */
INLINE exponential_$F exponential_of_reduced_$F($U exponent, $F r) {
    $U half = exponent >> 1;
    return (exponential_$F){
        .excess = muladd_$F(r * r, exp_polynomial_$F(r), r),
        .first = ($F)(half << MANTISSA_BITS_$F),
        .second = ($F)((exponent - half) << MANTISSA_BITS_$F),
    };
}

/* exp(x + correction), for a correction far below 1. */
INLINE exponential_$F exponential_of_$F($F x, $F correction) {
    $F bounded = clamp_$F(x, -EXP_LIMIT_$F, EXP_LIMIT_$F);
    reduced_$F reduced = reduce_by_ln2_$F(bounded, 2 * EXPONENT_BIAS_$F);
    return exponential_of_reduced_$F(reduced.exponent, reduced.r + correction);
}

/* The value times `factor`, which acts before anything can overflow. */
INLINE $F scaled_exponential_$F(exponential_$F e, $T factor) {
    return muladd_$F(e.excess, e.first, e.first) * (e.second * factor);
}

/* 1 / x for a power of two. */
INLINE $F invert_power_of_two_$F($F x) {
    return ($F)(($U)splat_$F(1) * 2 - ($U)x);
}

/* Adding -0 changes nothing, so it compiles to nothing. */
#define NO_CORRECTION_$F splat_$F(-0.0)

MATHS $F exp_$F($F x) {
    return scaled_exponential_$F(exponential_of_$F(x, NO_CORRECTION_$F), 1);
}

MATHS $F exp2_$F($F x) {
    $T rounder = ROUNDER_$F + 2 * EXPONENT_BIAS_$F;
    $F bounded = clamp_$F(x, -PICK_$F(152, 1077), PICK_$F(152, 1077));
    $F shifted = bounded + rounder;
    $F r = (bounded - (shifted - rounder)) * LN2_$F;
    return scaled_exponential_$F(exponential_of_reduced_$F(($U)shifted, r), 1);
}

MATHS $F expm1_$F($F x) {
    exponential_$F e = exponential_of_$F(x, NO_CORRECTION_$F);
    $F offset = e.first - invert_power_of_two_$F(e.second);
    return copysign_$F(muladd_$F(e.excess, e.first, offset) * e.second, x);
}

INLINE $F half_exp_$F($F x) {
    return scaled_exponential_$F(exponential_of_$F(x, NO_CORRECTION_$F), 0.5);
}

MATHS $F cosh_$F($F x) {
    $F half = half_exp_$F(absolute_$F(x));
    return half + 0.25 / half;
}

MATHS $F sinh_$F($F x) {
    $F size = absolute_$F(x);
    $F grown = expm1_$F(size);
    $F moderate = 0.5 * (grown + grown / (grown + 1));
    return flip_sign_$F(select_$F(size < 32, moderate, half_exp_$F(size)), x);
}

/* Both sides of a ratio are raised by this, so that only its quotient can be subnormal. */
#define HEADROOM_$F (($T)0x1p64)

/* exp(-|x|) = top / (HEADROOM * bottom), where top = scale * (even + r), bottom = even - r,
 * even = r coth(r / 2) and scale = HEADROOM * 2^n. */
typedef struct { $F top, bottom, r, scale; } decay_$F;

INLINE decay_$F decay_of_$F($F x) {
    $F negative = ($F)(($M)x | ($M)splat_$F(-0.0));
    $F bounded = larger_$F(splat_$F(-EXP_LIMIT_$F - 1), negative);
    reduced_$F reduced = reduce_by_ln2_$F(bounded, EXPONENT_BIAS_$F + 64);
    $F r = reduced.r, square = r * r;
    $F even = muladd_$F(square, coth_polynomial_$F(square), 2);
    $F scale = ($F)(reduced.exponent << MANTISSA_BITS_$F);
    return (decay_$F){scale * (even + r), even - r, r, scale};
}

/* exp(-|x|) + offset, in the units in which exp(-|x|) is `top`. */
INLINE $F decay_plus_$F(decay_$F decay, $T offset) {
    return muladd_$F(decay.bottom, offset * HEADROOM_$F, decay.top);
}

/* sigmoid(-|x|). It is at most a half, so its complement loses nothing. */
INLINE $F sigmoid_tail_$F($F x) {
    decay_$F decay = decay_of_$F(x);
    return decay.top / decay_plus_$F(decay, 1);
}

MATHS $F sigmoid_$F($F x) {
    $F tail = sigmoid_tail_$F(x);
    return select_by_sign_$F(x, tail, 1 - tail);
}

/* sigmoid(-x) */
MATHS $F cosigmoid_$F($F x) {
    $F tail = sigmoid_tail_$F(x);
    return select_by_sign_$F(x, 1 - tail, tail);
}

/* log(1 + e) for e = exp(-|x|), as 2 atanh(t / 2) with t = 2 e / (2 + e): that is t + cube * series. */
typedef struct { $F t, cube, series; } tail_$F;

INLINE tail_$F softplus_tail_$F($F x) {
    decay_$F decay = decay_of_$F(x);
    $F t = (decay.top + decay.top) / decay_plus_$F(decay, 2);
    $F square = t * t;
    return (tail_$F){t, t * square, softplus_polynomial_$F(square)};
}

MATHS $F softplus_$F($F x) {
    tail_$F tail = softplus_tail_$F(x);
    return muladd_$F(tail.cube, tail.series, larger_$F(x, splat_$F(0)) + tail.t);
}

MATHS $F log_sigmoid_$F($F x) {
    tail_$F tail = softplus_tail_$F(x);
    return muladd_$F(-tail.cube, tail.series, smaller_$F(x, splat_$F(-0.0)) - tail.t);
}

/* tanh |x| and its distance from 1, each with full relative accuracy. */
typedef struct { $F value, gap; } saturation_$F;

/* With e = exp(-2 |x|), these are (1 - e) / (1 + e) and 2 e / (1 + e). One division gives the
 * smaller, and the larger is its complement. */
INLINE saturation_$F saturation_of_$F($F x) {
    decay_$F decay = decay_of_$F(x + x);
    /* 1 - e, regrouped so that nothing cancels near zero. */
    $F value = muladd_$F(decay.bottom, HEADROOM_$F - decay.scale, -(decay.r + decay.r) * decay.scale);
    $F gap = decay.top + decay.top;
    $F small = smaller_$F(value, gap) / decay_plus_$F(decay, 1), large = 1 - small;
    $F order = value - gap;
    return (saturation_$F){
        .value = select_by_sign_$F(order, small, large),
        .gap = select_by_sign_$F(order, large, small),
    };
}

MATHS $F tanh_$F($F x) {
    return flip_sign_$F(saturation_of_$F(x).value, x);
}

/* The slope of tanh, as (1 - tanh)(1 + tanh). */
MATHS $F sech_squared_$F($F x) {
    saturation_$F saturation = saturation_of_$F(x);
    return muladd_$F(saturation.gap, saturation.value, saturation.gap);
}
