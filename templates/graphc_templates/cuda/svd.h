/* The singular value decomposition of one m by n matrix with m >= n by one block, as the plain one in
 * C does it. Each warp turns a different pair of columns. */

/* Makes columns p and q orthogonal. Returns whether they were so already, but for rounding. */
template <class T>
INLINE bool orthogonalise_pair(T *columns, T *right, Index p, Index q, Index m, Index count) {
    const T rounding = sizeof(T) == 8 ? (T)0x1p-53 : (T)0x1p-24;
    T *x = columns + p * m, *y = columns + q * m, xx = 0, yy = 0, xy = 0;
    FOR_WARP_ELEMENTS(i, 0, m) xx = fma(x[i], x[i], xx), yy = fma(y[i], y[i], yy), xy = fma(x[i], y[i], xy);
    xx = across_warp(ADD, xx), yy = across_warp(ADD, yy), xy = across_warp(ADD, xy);
    T overlap = fabs(xy) / (sqrt(xx) * sqrt(yy));
    if (sqrt(xx < yy ? xx : yy) < rounding * rounding || overlap <= rounding) return true;
    const Rotation<T> rotation = rotation_by((yy - xx) / (2 * xy));
    FOR_WARP_ELEMENTS(i, 0, m) rotation.turn(x[i], y[i]);
    FOR_WARP_ELEMENTS(i, 0, count) rotation.turn(right[p * count + i], right[q * count + i]);
    return overlap <= 4 * rounding * sqrt((T)m);
}

INLINE bool holds_in_block(bool condition) {
    __shared__ int has_failed;
    if (threadIdx.x == 0) has_failed = 0;
    __syncthreads();
    if (!condition) atomicCAS(&has_failed, 0, 1);
    __syncthreads();
    bool holds = !has_failed;
    __syncthreads();
    return holds;
}

/* Returns whether it converged. A round takes the pairs with one sum modulo n, which do not meet. */
template <class T> __device__ bool orthogonalise_block(T *columns, T *right, Index m, Index n, Index count) {
    for (int sweep = 0; sweep < 60; sweep++) {
        bool is_settled = true;
        for (Index round = 0; round < n; round++) {
            FOR_EACH_WARP(pair, 0, (n - 1 + round % 2) / 2) {
                Index p = round / 2 + 1 + pair, q = round - p + n;
                is_settled &= orthogonalise_pair(columns, right, p % n, q % n, m, count);
            }
            __syncthreads();
        }
        if (holds_in_block(is_settled)) return true;
    }
    return false;
}

template <class T> INLINE void measure_column(T *length, const T *column, Index m) {
    const T scale = binary_scale(largest_magnitude(column, 0, m)), scaled = scaled_length(column, scale, 0, m);
    if (threadIdx.x % 32 == 0) *length = scaled * scale;
}

/* A warp puts column j's value and right vector in their place, which it returns. */
template <class T>
INLINE Index place_singular_value(T *values, T *right, const T *lengths, const T *turns, T scale, Index j,
                                  Index n, Index count) {
    int32_t place = 0;
    FOR_WARP_ELEMENTS(i, 0, n) place += i < j ? lengths[i] >= lengths[j] : lengths[i] > lengths[j];
    place = across_warp(ADD, place);
    if (threadIdx.x % 32 == 0) values[place] = lengths[j] * scale;
    const T length = scaled_length(turns + j * count, (T)1, 0, count); /* rounding has changed it */
    FOR_WARP_ELEMENTS(i, 0, count) right[place * n + i] = turns[j * n + i] / length;
    return place;
}

template <class T>
__device__ void svd_block(T *left, T *values, T *right, const T *a, T *columns, T *work, int64_t *,
                          Index m, Index n, Index count, Index) {
    T *turns = work, *lengths = work + count * n, *weights = lengths + n;
    T *unsorted = count ? left : columns, largest = largest_magnitude(a, 0, m * n);
    bool is_finite = largest < (T)INFINITY;
    T scale = is_finite ? binary_scale(largest) : 1;
    FOR_ELEMENTS(e, n * m) unsorted[e] = a[e % m * n + e / m] / scale;
    FOR_ELEMENTS(e, count * n) turns[e] = e / n == e % n;
    __syncthreads();
    if (!is_finite || !orthogonalise_block(unsorted, turns, m, n, count)) {
        fill_nan_block(left, count * m), fill_nan_block(values, n), fill_nan_block(right, count * n);
        return;
    }
    FOR_EACH_WARP(j, 0, n) measure_column(lengths + j, unsorted + j * m, m);
    __syncthreads();
    FOR_EACH_WARP(j, 0, n) {
        const Index place = place_singular_value(values, right, lengths, turns, scale, j, n, count);
        if (count > 0) FOR_WARP_ELEMENTS(i, 0, m) columns[place * m + i] = unsorted[j * m + i];
    }
    __syncthreads();
    triangularise_block(columns, weights, m, count);
    FOR_ELEMENTS(e, count * n) if (columns[e / n * (m + 1)] < 0) right[e] = -right[e];
    form_basis_block(left, columns, weights, m, count, count);
}

#define svd_$F(call, ...) svd_block<$T>(__VA_ARGS__)
