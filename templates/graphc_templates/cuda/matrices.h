/* Factorisations and solves of one n by n matrix by one block: the plain algorithms, unblocked.
 *
 * Every thread reads the values that decide a branch, so all reach the same barriers. */

template <class T> __device__ void cholesky_block(T *factor, const T *a, Index n) {
    FOR_ELEMENTS(e, n * n) factor[e] = e % n <= e / n ? a[e] : 0;
    __syncthreads();
    bool is_definite = true;
    for (Index k = 0; k < n; k++) { /* the columns are scaled at the end */
        T pivot = factor[k * n + k];
        Index rest = n - k - 1;
        is_definite &= pivot > 0;
        FOR_ELEMENTS(e, rest * rest) {
            Index i = k + 1 + e / rest, j = k + 1 + e % rest;
            if (j <= i) factor[i * n + j] -= factor[i * n + k] / pivot * factor[j * n + k];
        }
        __syncthreads();
    }
    FOR_ELEMENTS(j, n) {
        T root = sqrt(factor[j * n + j]);
        for (Index i = 0; i < n; i++)
            factor[i * n + j] = !is_definite ? (T)NAN : i == j ? root : factor[i * n + j] / root;
    }
    __syncthreads();
}

template <class T> INLINE void exchange(T &a, T &b) {
    T moved = a;
    a = b, b = moved;
}

template <class T, class S> INLINE void start_order(S *order, T *sign, Index n) {
    FOR_ELEMENTS(i, n) order[i] = (S)i;
    if (threadIdx.x == 0) *sign = 1;
}

/* The earliest of the largest entries of a row from k on, which each warp finds for itself. */
template <class T> INLINE Index find_pivot(const T *row, Index k, Index n) {
    Index best = k;
    T largest = fabs(row[k]);
    FOR_WARP_ELEMENTS(j, k + 1, n) if (fabs(row[j]) > largest) best = j, largest = fabs(row[j]);
    return across_warp<int64_t>(MINIMUM, largest < across_warp(MAXIMUM, largest) ? n : best);
}

/* Factorises the rows from `start` to `stop`, and exchanges columns within them alone. */
template <class T, class S>
__device__ void eliminate_rows(T *factors, S *order, T *sign, int64_t *pivots, Index n, Index start, Index stop) {
    for (Index k = start; k < stop; k++) {
        T *row = factors + k * n;
        const Index best = find_pivot(row, k, n), rest = n - k - 1;
        const T divisor = row[best] == 0 ? 1 : row[best];
        __syncthreads();
        FOR_ELEMENTS(i, stop - start) exchange(factors[(start + i) * n + best], factors[(start + i) * n + k]);
        if (threadIdx.x == 0) pivots[k] = best;
        if (threadIdx.x == 0 && best != k) exchange(order[best], order[k]), *sign = -*sign;
        __syncthreads();
        FOR_ELEMENTS(j, rest) row[k + 1 + j] /= divisor;
        __syncthreads();
        FOR_ELEMENTS(e, (stop - k - 1) * rest) {
            Index i = k + 1 + e / rest, j = k + 1 + e % rest;
            factors[i * n + j] = fma(-factors[i * n + k], row[j], factors[i * n + j]);
        }
        __syncthreads();
    }
}

/* The factors, the order of the columns, and the sign of that order. */
template <class T, class S>
__device__ void lu_block(T *factors, S *order, T *sign, const T *a, int64_t *pivots, Index n) {
    FOR_ELEMENTS(e, n * n) factors[e] = a[e];
    start_order(order, sign, n);
    __syncthreads();
    eliminate_rows(factors, order, sign, pivots, n, 0, n);
}

/* It is applied as a change to each number (Rutishauser 1966). The cosine of a small angle would round
 * to 1, and thousands of such rotations would lengthen a vector. */
template <class T> struct Rotation {
    bool is_needed;
    T slope, sine, half_slope; /* of the angle, and of half the angle */
    INLINE void turn(T &x, T &y) const {
        const T first = x, second = y;
        x = fma(-sine, fma(half_slope, first, second), first), y = fma(sine, fma(-half_slope, second, first), second);
    }
};

/* From the cotangent of twice the angle. */
template <class T> INLINE Rotation<T> rotation_by(T ratio) {
    const T slope = 1 / (ratio + copysign(hypot(ratio, (T)1), ratio)), secant = sqrt(slope * slope + 1);
    return {true, slope, slope / secant, slope / (secant + 1)};
}

/* The Jacobi rotation that makes an entry zero, unless that is negligible beside its two on the diagonal. */
template <class T> INLINE Rotation<T> jacobi_angle(T entry, T first, T second) {
    T rounding = sizeof(T) == 8 ? (T)1e-16 : (T)5e-8;
    if (!(fabs(entry) > rounding * sqrt(fabs(first)) * sqrt(fabs(second)))) return {};
    return rotation_by((second - first) / (2 * entry));
}

/* Returns whether a[p, q] had to be made zero. */
template <class T> INLINE bool jacobi_rotation(T *a, T *vectors, Index n, Index p, Index q) {
    const T entry = a[p * n + q], first = a[p * n + p], second = a[q * n + q];
    const Rotation<T> rotation = jacobi_angle(entry, first, second);
    if (!rotation.is_needed) return false;
    __syncthreads();
    FOR_ELEMENTS(i, n) {
        rotation.turn(vectors[p * n + i], vectors[q * n + i]);
        if (i == p) {
            a[p * n + p] = first - rotation.slope * entry, a[q * n + q] = second + rotation.slope * entry;
            a[p * n + q] = a[q * n + p] = 0;
        } else if (i != q) {
            rotation.turn(a[p * n + i], a[q * n + i]);
            a[i * n + p] = a[p * n + i], a[i * n + q] = a[q * n + i];
        }
    }
    __syncthreads();
    return true;
}

/* An eigenvector in each row, and the eigenvalues. */
template <class T>
__device__ void eigh_block(T *sorted, T *values, const T *given, T *a, int64_t *, Index n, int) {
    T *vectors = a + n * n;
    FOR_ELEMENTS(e, n * n) {
        Index i = e / n, j = e % n;
        a[e] = given[j <= i ? e : j * n + i], vectors[e] = i == j;
    }
    __syncthreads();
    bool is_finite = true, has_turned = true;
    for (Index e = 0; e < n * n; e++) is_finite &= a[e] - a[e] == 0;
    for (int sweep = 0; is_finite && has_turned && sweep < 60; sweep++) {
        has_turned = false;
        for (Index p = 0; p < n; p++)
            for (Index q = p + 1; q < n; q++) has_turned |= jacobi_rotation(a, vectors, n, p, q);
    }
    FOR_ELEMENTS(i, n) {
        T value = a[i * n + i];
        Index place = 0;
        for (Index j = 0; j < n; j++) place += merges_before(a[j * n + j], value, j < i);
        values[place] = is_finite ? value : (T)NAN;
        for (Index j = 0; j < n; j++) sorted[place * n + j] = is_finite ? vectors[i * n + j] : (T)NAN;
    }
    __syncthreads();
}

/* Applies a triangle of `a`, or its inverse, to `count` rows. If `part` is -1 or 1, they and the
 * results are zero above or below the diagonal. */
template <class T>
__device__ void triangular_block(T *x, const T *a, const T *b, Index n, Index first, Index count,
                                 int transposed, int lower, int unit, int inverts, int part) {
    bool is_forward = lower != transposed, is_singular = false;
    auto nth = [=](Index i) { return is_forward ? i : n - 1 - i; };
    auto at = [=](Index i, Index j) { return unit && i == j ? (T)1 : a[transposed ? j * n + i : i * n + j]; };
    auto is_kept = [=](Index e) { return part * (e % n - first - e / n) >= 0; };
    FOR_ELEMENTS(e, count * n) x[e] = inverts && is_kept(e) ? b[e] : 0;
    __syncthreads();
    for (Index step = 0; step < n; step++) { /* a solve divides by the diagonal at the end */
        Index j = nth(step), rest = n - step - inverts;
        is_singular |= at(j, j) == 0;
        FOR_ELEMENTS(e, count * rest) {
            Index row = e / rest * n, i = nth(n - 1 - e % rest);
            T factor = inverts ? -x[row + j] / at(j, j) : is_kept(row + j) ? b[row + j] : 0;
            x[row + i] = fma(at(i, j), factor, x[row + i]);
        }
        __syncthreads();
    }
    FOR_ELEMENTS(e, count * n)
        x[e] = !is_kept(e) ? 0 : !inverts ? x[e] : is_singular ? (T)NAN : x[e] / at(e % n, e % n);
    __syncthreads();
}

#define cholesky_$F(call, ...) cholesky_block<$T>(__VA_ARGS__)

#define lu_$F(call, ...) lu_block<$T, $S>(__VA_ARGS__)

#define eigh_$F(call, ...) eigh_block<$T>(__VA_ARGS__)

#define triangular_$F(call, ...) triangular_block<$T>(__VA_ARGS__)
