/* The elementwise functions, with NumPy's meaning. CUDA's own maths is within 4 ULP. */

#define splat_$V(value) splat<$V>(value)

#define select_$V(mask, x, y) each([](auto m, $T a, $T b) { return m ? a : b; }, mask, x, y)

template <class T> INLINE T maximum(T a, T b) {
    return a > b || a != a ? a : b;
}

template <class T> INLINE T minimum(T a, T b) {
    return a < b || a != a ? a : b;
}

#define maximum_$V(x, y) each([]($T a, $T b) { return maximum(a, b); }, x, y)

#define minimum_$V(x, y) each([]($T a, $T b) { return minimum(a, b); }, x, y)

#define sign_$V(x) each([]($T a) -> $T { return a != a ? a : (a > 0) - (a < 0); }, x)

#define absolute_$I(x) each([]($T a) -> $T { return a < 0 ? 0 - (uint64_t)a : a; }, x)

#define to_$V_from_f32v(x) each([](float a) { return ($T)a; }, x)

#define to_$V_from_f64v(x) each([](double a) { return ($T)a; }, x)

#define to_$V_from_i32v(x) each([](int32_t a) { return ($T)a; }, x)

#define to_$V_from_i64v(x) each([](int64_t a) { return ($T)a; }, x)

/* x * y + z, rounded once. The first may be a scalar. */
#define muladd_$F(x, y, z) each([]($T a, $T b, $T c) { return ::fma(a, b, c); }, splat<$F>(x), y, z)

#define absolute_$F(x) each([]($T a) { return ::fabs(a); }, x)

#define finite_part_$F(x) each([]($T a) -> $T { return ::fabs(a) == __builtin_huge_val() ? 0 : a; }, x)

#define sqrt_$F(x) each([]($T a) { return ::sqrt(a); }, x)

#define cbrt_$F(x) each([]($T a) { return ::cbrt(a); }, x)

#define floor_$F(x) each([]($T a) { return ::floor(a); }, x)

#define ceil_$F(x) each([]($T a) { return ::ceil(a); }, x)

#define trunc_$F(x) each([]($T a) { return ::trunc(a); }, x)

#define rint_$F(x) each([]($T a) { return ::rint(a); }, x)

#define exp_$F(x) each([]($T a) { return ::exp(a); }, x)

#define exp2_$F(x) each([]($T a) { return ::exp2(a); }, x)

#define expm1_$F(x) each([]($T a) { return ::expm1(a); }, x)

#define log_$F(x) each([]($T a) { return ::log(a); }, x)

#define log2_$F(x) each([]($T a) { return ::log2(a); }, x)

#define log10_$F(x) each([]($T a) { return ::log10(a); }, x)

#define log1p_$F(x) each([]($T a) { return ::log1p(a); }, x)

#define sin_$F(x) each([]($T a) { return ::sin(a); }, x)

#define cos_$F(x) each([]($T a) { return ::cos(a); }, x)

#define tan_$F(x) each([]($T a) { return ::tan(a); }, x)

#define arcsin_$F(x) each([]($T a) { return ::asin(a); }, x)

#define arccos_$F(x) each([]($T a) { return ::acos(a); }, x)

#define arctan_$F(x) each([]($T a) { return ::atan(a); }, x)

#define sinh_$F(x) each([]($T a) { return ::sinh(a); }, x)

#define cosh_$F(x) each([]($T a) { return ::cosh(a); }, x)

#define tanh_$F(x) each([]($T a) { return ::tanh(a); }, x)

#define arcsinh_$F(x) each([]($T a) { return ::asinh(a); }, x)

#define arccosh_$F(x) each([]($T a) { return ::acosh(a); }, x)

#define arctanh_$F(x) each([]($T a) { return ::atanh(a); }, x)

#define copysign_$F(x, y) each([]($T a, $T b) { return ::copysign(a, b); }, x, y)

#define hypot_$F(x, y) each([]($T a, $T b) { return ::hypot(a, b); }, x, y)

#define arctan2_$F(x, y) each([]($T a, $T b) { return ::atan2(a, b); }, x, y)

#define power_$F(x, y) each([]($T a, $T b) { return ::pow(a, b); }, x, y)

#define fmod_$F(x, y) each([]($T a, $T b) { return ::fmod(a, b); }, x, y)

/* The one exponential that the sigmoid and its relatives share. */
template <class T> INLINE T decay(T x) {
    return exp(-fabs(x));
}

template <class T> INLINE T logistic(T x) {
    return (x < 0 ? decay(x) : 1) / (1 + decay(x));
}

template <class T> INLINE T soft_maximum(T x) {
    return maximum(x, (T)0) + log1p(decay(x));
}

template <class T> INLINE T tanh_slope(T x) {
    T e = decay(2 * x);
    return 4 * e / (1 + e * (2 + e));
}

#define sigmoid_$F(x) each([]($T a) { return logistic(a); }, x)

#define cosigmoid_$F(x) each([]($T a) { return logistic(-a); }, x)

#define softplus_$F(x) each([]($T a) { return soft_maximum(a); }, x)

#define log_sigmoid_$F(x) each([]($T a) { return -soft_maximum(-a); }, x)

#define sech_squared_$F(x) each([]($T a) { return tanh_slope(a); }, x)

/* By squaring, with the rounding errors carried along; near the ends of the range, by pow. */
template <int K, class T> INLINE T power_by_squaring(T x) {
    constexpr int exponent = K < 0 ? -K : K;
    T high = 1, low = 0;
    UNROLLED(i, 7) {
        T square = high * high;
        low = fma(2 * high, low, fma(high, high, -square)), high = square;
        if (exponent >> (6 - i) & 1) {
            T product = high * x;
            low = fma(low, x, fma(high, x, -product)), high = product;
        }
    }
    T limit = sizeof(T) == 4 ? 1e30 : 1e290;
    if (!(fabs(high) < limit && fabs(high) > 1 / limit)) return pow(x, (T)K);
    return K < 0 ? 1 / (high + low) : high + low;
}

#define integer_power_$F(x, k) each([]($T a) { return power_by_squaring<k>(a); }, x)

/* The exponent is read as unsigned. */
template <class T> INLINE T wrapping_power(T base, T exponent) {
    uint64_t result = 1, factor = base;
    for (uint64_t rest = as_unsigned(exponent); rest; rest >>= 1, factor *= factor)
        if (rest & 1) result *= factor;
    return (T)result;
}

#define power_$I(x, y) each([]($T a, $T b) { return wrapping_power(a, b); }, x, y)

/* Zero, too, for the two divisors on which C's % may trap. */
template <class T> INLINE T truncated_remainder(T a, T b) {
    return b == 0 || b == -1 ? 0 : a % b;
}

/* Whether truncating the quotient that left this remainder rounded it up. */
template <class T> INLINE bool was_rounded_up(T rest, T divisor) {
    return rest != 0 && (rest < 0) != (divisor < 0);
}

#define fmod_$I(x, y) each([]($T a, $T b) { return truncated_remainder(a, b); }, x, y)

#define remainder_$I(x, y) each([]($T a, $T b) -> $T { \
    $T rest = truncated_remainder(a, b); \
    return was_rounded_up(rest, b) ? rest + b : rest; \
}, x, y)

#define floor_divide_$I(x, y) each([]($T a, $T b) -> $T { \
    if (b == 0 || b == -1) return b & (0 - (uint64_t)a); \
    return a / b - was_rounded_up(a % b, b); \
}, x, y)

#define remainder_$F(x, y) each([]($T a, $T b) -> $T { \
    $T rest = ::fmod(a, b); \
    return rest == 0 ? ::copysign(rest, b) : was_rounded_up(rest, b) ? rest + b : rest; \
}, x, y)

#define floor_divide_$F(x, y) each([]($T a, $T b) -> $T { \
    if (b == 0) return a / b; \
    $T rest = ::fmod(a, b), quotient = (a - rest) / b - was_rounded_up(rest, b); \
    $T whole = ::floor(quotient); \
    return quotient == 0 ? ::copysign(($T)0, a / b) : whole + (quotient - whole > ($T)0.5); \
}, x, y)
