/* The QR factorisation of one m by n matrix by one block, as the plain one in C does it.
 *
 * A warp takes a column at a time. Entry i of a column always falls to lane i % 32, so a warp needs
 * no barrier between the things that it does to one. */

#define FOR_EACH_WARP(j, start, stop) \
    for (Index j = (start) + threadIdx.x / 32; j < (stop); j += blockDim.x / 32)

#define FOR_WARP_ELEMENTS(i, start, stop) \
    for (Index i = (start) + ((threadIdx.x - (unsigned)(start)) & 31); i < (stop); i += 32)

/* The join of a value from each lane of the warp, for all of them. */
template <class T> INLINE T across_warp(Join join, T x) {
    return across<32>(join, Vector<T, 1>{x})[0];
}

/* Of the entries from `start` to `stop`. NaN counts as the largest. */
template <class T> INLINE T largest_magnitude(const T *x, Index start, Index stop) {
    T largest = 0;
    FOR_WARP_ELEMENTS(i, start, stop) largest = joined(MAXIMUM, largest, (T)fabs(x[i]));
    return across_warp(MAXIMUM, largest);
}

/* Dividing by this is exact, and brings `x` between 1 and 2. */
template <class T> INLINE T binary_scale(T x) {
    return x > 0 ? (T)ldexp(1.0, ilogb((double)x)) : 1;
}

template <class T> INLINE T scaled_length(const T *x, T scale, Index start, Index stop) {
    T sum = 0;
    FOR_WARP_ELEMENTS(i, start, stop) sum = fma(x[i] / scale, x[i] / scale, sum);
    return sqrt(across_warp(ADD, sum));
}

/* Applies 1 - weight v v' to the entries of `x` from k. Entry k of v is 1, whatever is stored there. */
template <class T> INLINE void reflect_column(T *x, const T *v, T weight, Index k, Index m) {
    T sum = 0;
    FOR_WARP_ELEMENTS(i, k, m) sum = fma(i == k ? 1 : v[i], x[i], sum);
    T factor = -weight * across_warp(ADD, sum);
    FOR_WARP_ELEMENTS(i, k, m) x[i] = fma(i == k ? 1 : v[i], factor, x[i]);
}

/* Leaves what LAPACK's geqrf does: in each column that of R, and then its reflection's vector. */
template <class T> __device__ void triangularise_block(T *columns, T *weights, Index m, Index n) {
    for (Index k = 0; k < least(m, n); k++) {
        T *v = columns + k * m, first = v[k];
        __syncthreads();
        if (threadIdx.x < 32) {
            T tail = largest_magnitude(v, k + 1, m), weight = 0;
            if (tail > 0) {
                T scale = binary_scale(joined(MAXIMUM, tail, (T)fabs(first))), head = first / scale;
                T length = -copysign(scaled_length(v, scale, k, m), head);
                FOR_WARP_ELEMENTS(i, k, m) v[i] = i == k ? length * scale : v[i] / scale / (head - length);
                weight = (length - head) / length;
            }
            if (threadIdx.x == 0) weights[k] = weight;
        }
        __syncthreads();
        FOR_EACH_WARP(j, k + 1, n) reflect_column(columns + j * m, v, weights[k], k, m);
        __syncthreads();
    }
}

/* The first `count` columns of the product of `reflections` reflections. */
template <class T>
__device__ void form_basis_block(T *basis, const T *columns, const T *weights, Index m,
                                 Index reflections, Index count) {
    FOR_EACH_WARP(j, 0, count) {
        FOR_WARP_ELEMENTS(i, 0, m) basis[j * m + i] = i == j;
        for (Index k = least(j, reflections - 1); k >= 0; k--)
            reflect_column(basis + j * m, columns + k * m, weights[k], k, m);
    }
    __syncthreads();
}

template <class T> INLINE void fill_nan_block(T *x, Index count) {
    FOR_ELEMENTS(e, count) x[e] = (T)NAN;
    __syncthreads();
}

template <class T>
__device__ void qr_block(T *basis, T *r, const T *a, T *columns, T *weights, T *, Index m, Index n,
                         Index count, Index) {
    Index k = least(m, n);
    if (!(largest_magnitude(a, 0, m * n) < (T)INFINITY)) {
        fill_nan_block(basis, count * m), fill_nan_block(r, k * n);
        return;
    }
    FOR_ELEMENTS(e, n * m) columns[e] = a[e % m * n + e / m];
    __syncthreads();
    triangularise_block(columns, weights, m, n);
    FOR_ELEMENTS(e, k * n) r[e] = e % n < e / n ? 0 : columns[e % n * m + e / n];
    form_basis_block(basis, columns, weights, m, k, count);
}

#define qr_$F(call, ...) qr_block<$T>(__VA_ARGS__)
