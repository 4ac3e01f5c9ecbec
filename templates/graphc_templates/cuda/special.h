/* The special functions. Those that CUDA lacks follow the methods of the C library's special.h. */

#define erf_$F(x) each([]($T a) { return ::erf(a); }, x)

#define erfc_$F(x) each([]($T a) { return ::erfc(a); }, x)

#define ndtr_$F(x) each([]($T a) { return ::normcdf(a); }, x)

/* At minus infinity, as SciPy. */
#define gammaln_$F(x) each([]($T a) -> $T { return isinf(a) ? a : ::lgamma(a); }, x)

/* exp(x^2 / 2) ndtr(x) */
template <class T> INLINE T scaled_normal_tail(T x) {
    return erfcx(x * (T)-0.70710678118654752440) / 2;
}

template <class T> INLINE T log_normal_distribution(T x) {
    return x < 0 ? log(scaled_normal_tail(x)) - x / 2 * x : log1p(-normcdf(-x));
}

#define log_ndtr_$F(x) each([]($T a) { return log_normal_distribution(a); }, x)

/* The normal density over ndtr. */
template <class T> INLINE T hazard_ratio(T x) {
    T ratio = x < 0 ? 1 / scaled_normal_tail(x) : exp(-x / 2 * x) / normcdf(x);
    return x < (T)-0x1p30 ? -x : (T)0.39894228040143267794 * ratio;
}

#define normal_hazard_$F(x) each([]($T a) { return hazard_ratio(a); }, x)

/* k / (-x + (k + 1) / (-x + ...)) for x <= -3, as a ratio of two sums. */
template <class T> INLINE T continued_fraction(T x, int k) {
    T inverse = -1 / (x > -3 ? -3 : x), top = 0x1p-60, bottom = top;
    for (int numerator = k + (sizeof(T) == 4 ? 24 : 72); numerator > k; numerator--) {
        T next = bottom + numerator * inverse * inverse * top;
        top = bottom, bottom = next;
    }
    return k * inverse * (top / bottom);
}

#define tail_fraction_$F(x, k) each([]($T a) { return continued_fraction(a, k); }, x)

/* The sum over j >= 1 of B(2j) / (2j)! (k + 1) ... (k + 2j - 1) r^(2j), for Bernoulli's B. */
template <class T> INLINE T bernoulli_series(T r, int k) {
    const double terms[] = {
        1.0 / 12, -1.0 / 720, 1.0 / 30240, -1.0 / 1209600, 1.0 / 47900160, -691 / 1307674368e3,
        1.0 / 74724249600, -3617 / 1067062284288e4, 43867 / 5109094217170944e3,
    };
    T sum = 0;
    UNROLLED(i, 9) sum = (T)terms[8 - i] + sum * (r * r * ((k + 18 - 2 * i) * (k + 19 - 2 * i)));
    return (k + 1) * r * r * sum;
}

/* As the difference from its value at its root, term by term, so that nothing cancels. */
template <class T> INLINE T positive_digamma(T x) {
    T root = 1.4616321449683623413, at_root = 1 / (root + 10), r = 1 / (x + 10);
    T offset = (x - root) - (T)(sizeof(T) == 4 ? -1.2438215e-8 : 9.549995429965697e-17);
    T sum = offset / x / root;
    UNROLLED(j, 9) sum += offset / (x + (j + 1)) * (1 / (root + (j + 1)));
    sum += offset * r * at_root / 2 + (bernoulli_series(at_root, 0) - bernoulli_series(r, 0));
    return r == 0 ? x : sum + log1p(offset * at_root);
}

/* k! r^(k + 1), in an order that keeps it in range. */
template <class T> INLINE T factorial_power(T r, int k) {
    T product = r;
    for (int i = 1; i <= k; i++) product *= i * r;
    return product;
}

template <class T> __device__ __noinline__ T positive_polygamma(T x, int k) {
    if (k == 0) return positive_digamma(x);
    T r = 1 / (x + 10);
    T sum = factorial_power(r, k - 1) * (1 + k * (r / 2 + bernoulli_series(r, k)));
    for (int j = 9; j >= 0; j--) sum += factorial_power(1 / (x + j), k);
    return k % 2 ? sum : -sum;
}

/* polygamma(x) - (-1)^k polygamma(1 - x) has period 1. At the poles, as SciPy. */
template <class T> INLINE T any_polygamma(T x, int k) {
    if (!(x < 0)) return positive_polygamma(x, k);
    if (k > 0 && x == floor(x)) return positive_polygamma((T)0, k);
    T rest = positive_polygamma(1 - x, k) - positive_polygamma(ceil(x) - x, k);
    return positive_polygamma(x - floor(x), k) + (k % 2 ? -rest : rest);
}

#define polygamma_$F(x, k) each([]($T a) { return any_polygamma(a, k); }, x)
