/* Circular functions and their inverses.
 *
 * sin, cos and tan share one reduction and two polynomials. Huge arguments are repaired by the
 * C library afterwards, so that no branch stands between the pieces that they share. */

/* pi / 2 in three parts, each the rounding of what those before it leave. */
#define HALF_PI_$F PICK_$F(0x1.921fb6p0, 0x1.921fb54442d18p0)

#define HALF_PI_MIDDLE_$F PICK_$F(-0x1.777a5cp-25, 0x1.1a62633145c07p-54)

#define HALF_PI_LOW_$F PICK_$F(-0x1.ee59dap-50, -0x1.f1976b7ed8fbcp-110)

/* Where three parts of pi / 2 are too few. */
INLINE $M huge_angle_$F($F x) {
    return absolute_$F(x) > PICK_$F(0x1p17, 0x1p30);
}

/* sin r and cos r for |x| = n pi / 2 + r. The low bits of `quadrant` hold n. */
typedef struct { $F sine, cosine; $U quadrant; } rotation_$F;

INLINE rotation_$F rotation_of_$F($F x) {
    $F size = absolute_$F(x);
    $F shifted = muladd_$F(size, ($T)0.63661977236758134308, ROUNDER_$F);
    $F n = shifted - ROUNDER_$F;
    $F r = fused_$F(n, splat_$F(-HALF_PI_$F), size);
    r = muladd_$F(n, -HALF_PI_LOW_$F, fused_$F(n, splat_$F(-HALF_PI_MIDDLE_$F), r));
    $F square = r * r;
    return (rotation_$F){
        .sine = muladd_$F(r * square, sin_polynomial_$F(square), r),
        .cosine = muladd_$F(square, muladd_$F(square, cos_polynomial_$F(square), ($T)-0.5), 1),
        .quadrant = ($U)shifted,
    };
}

/* Moves one bit of the quadrant to the place of the sign. */
INLINE $F quadrant_bit_$F($U quadrant, int bit) {
    return ($F)(quadrant << (8 * sizeof($T) - 1 - bit));
}

/* Gives the lanes of `result` that belong to huge angles to a function of the C library. */
#define REPAIR_HUGE_ANGLES_$F(function, x, result) \
    for (int lane = 0; lane < $LANES; lane++) \
        if (huge_angle_$F(x)[lane]) result[lane] = ($T)__builtin_##function(x[lane])

RARELY $F library_sin_$F($F x, $F result) {
    REPAIR_HUGE_ANGLES_$F(sin, x, result);
    return result;
}

RARELY $F library_cos_$F($F x, $F result) {
    REPAIR_HUGE_ANGLES_$F(cos, x, result);
    return result;
}

RARELY $F library_tan_$F($F x, $F result) {
    REPAIR_HUGE_ANGLES_$F(tan, x, result);
    return result;
}

MATHS $F sin_$F($F x) {
    rotation_$F turn = rotation_of_$F(x);
    $F result = select_by_sign_$F(quadrant_bit_$F(turn.quadrant, 0), turn.cosine, turn.sine);
    result = flip_sign_$F(flip_sign_$F(result, quadrant_bit_$F(turn.quadrant, 1)), x);
    return any_$M(huge_angle_$F(x)) ? library_sin_$F(x, result) : result;
}

MATHS $F cos_$F($F x) {
    rotation_$F turn = rotation_of_$F(x);
    $F result = select_by_sign_$F(quadrant_bit_$F(turn.quadrant, 0), turn.sine, turn.cosine);
    result = flip_sign_$F(result, quadrant_bit_$F(turn.quadrant + 1, 1));
    return any_$M(huge_angle_$F(x)) ? library_cos_$F(x, result) : result;
}

MATHS $F tan_$F($F x) {
    rotation_$F turn = rotation_of_$F(x);
    $F odd = quadrant_bit_$F(turn.quadrant, 0);
    $F top = select_by_sign_$F(odd, -turn.cosine, turn.sine);
    $F result = flip_sign_$F(top / select_by_sign_$F(odd, turn.sine, turn.cosine), x);
    return any_$M(huge_angle_$F(x)) ? library_tan_$F(x, result) : result;
}

/* arcsin |x| up to a half. Beyond that, arccos |x| / 2 = arcsin sqrt((1 - |x|) / 2). */
INLINE $F small_arcsin_$F($F x) {
    $F size = absolute_$F(x);
    $F square = select_$F(size > 0.5, muladd_$F(-size, 0.5, 0.5), x * x);
    $F sine = select_$F(size > 0.5, sqrt_$F(square), size);
    return muladd_$F(sine * square, arcsin_polynomial_$F(square), sine);
}

MATHS $F arcsin_$F($F x) {
    $F angle = small_arcsin_$F(x);
    $F outer = (HALF_PI_$F - 2 * angle) + HALF_PI_MIDDLE_$F;
    return flip_sign_$F(select_$F(absolute_$F(x) > 0.5, outer, angle), x);
}

MATHS $F arccos_$F($F x) {
    $F angle = small_arcsin_$F(x);
    $F outer = select_by_sign_$F(x, 2 * HALF_PI_$F - 2 * angle, 2 * angle);
    return select_$F(absolute_$F(x) > 0.5, outer, HALF_PI_$F - flip_sign_$F(angle, x));
}

/* The angle in the first quadrant, from the ratio of the shorter side to the longer. */
INLINE $F acute_angle_$F($F ratio, $M steep) {
    $F square = ratio * ratio;
    $F angle = muladd_$F(ratio * square, arctan_polynomial_$F(square), ratio);
    return select_$F(steep, HALF_PI_$F - angle, angle);
}

MATHS $F arctan_$F($F x) {
    $F size = absolute_$F(x);
    return flip_sign_$F(acute_angle_$F(smaller_$F(1 / size, size), size > 1), x);
}

MATHS $F arctan2_$F($F y, $F x) {
    $F height = absolute_$F(y), width = absolute_$F(x);
    $F ratio = smaller_$F(width, height) / larger_$F(height, width);
    /* Two infinities lie on the diagonal, and two zeros on the axis. */
    ratio = select_$F(height == width, ($F)(($M)splat_$F(1) & (width != 0)), ratio);
    $F angle = acute_angle_$F(ratio, height > width);
    return flip_sign_$F(select_by_sign_$F(x, 2 * HALF_PI_$F - angle, angle), y);
}
