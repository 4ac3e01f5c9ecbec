/* The singular value decomposition of one m by n matrix with m >= n by one block, as the plain one in
 * C does it. Each warp turns a different pair of columns. */

template <class T> INLINE void rotate_columns(T *x, T *y, T cosine, T sine, Index count) {
    FOR_WARP_ELEMENTS(i, 0, count) {
        T first = x[i], second = y[i];
        x[i] = fma(cosine, first, sine * second), y[i] = fma(cosine, second, -sine * first);
    }
}

/* Makes columns p and q orthogonal. Returns whether they were so already, but for rounding. */
template <class T>
INLINE bool orthogonalise_pair(T *columns, T *right, Index p, Index q, Index m, Index count) {
    const T rounding = sizeof(T) == 8 ? (T)0x1p-53 : (T)0x1p-24;
    T *x = columns + p * m, *y = columns + q * m, xx = 0, yy = 0, xy = 0;
    FOR_WARP_ELEMENTS(i, 0, m) xx = fma(x[i], x[i], xx), yy = fma(y[i], y[i], yy), xy = fma(x[i], y[i], xy);
    xx = across_warp(ADD, xx), yy = across_warp(ADD, yy), xy = across_warp(ADD, xy);
    T overlap = fabs(xy) / (sqrt(xx) * sqrt(yy));
    if (sqrt(xx < yy ? xx : yy) < rounding * rounding || overlap <= rounding) return true;
    T ratio = (xx - yy) / (2 * xy), slope = 1 / (ratio + copysign(hypot(ratio, (T)1), ratio));
    T cosine = 1 / sqrt(slope * slope + 1), sine = slope * cosine;
    rotate_columns(x, y, cosine, sine, m);
    rotate_columns(right + p * count, right + q * count, cosine, sine, count);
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
    FOR_EACH_WARP(j, 0, n) {
        T own_scale = binary_scale(largest_magnitude(unsorted + j * m, 0, m));
        T length = scaled_length(unsorted + j * m, own_scale, 0, m) * own_scale;
        if (threadIdx.x % 32 == 0) lengths[j] = length;
    }
    __syncthreads();
    FOR_EACH_WARP(j, 0, n) {
        Index place = 0;
        for (Index i = 0; i < n; i++) place += i < j ? lengths[i] >= lengths[j] : lengths[i] > lengths[j];
        if (threadIdx.x % 32 == 0) values[place] = lengths[j] * scale;
        if (count == 0) continue;
        T length = scaled_length(turns + j * n, (T)1, 0, n); /* rounding has changed it */
        FOR_WARP_ELEMENTS(i, 0, n) right[place * n + i] = turns[j * n + i] / length;
        FOR_WARP_ELEMENTS(i, 0, m) columns[place * m + i] = unsorted[j * m + i];
    }
    __syncthreads();
    triangularise_block(columns, weights, m, count);
    FOR_ELEMENTS(e, count * n) if (columns[e / n * (m + 1)] < 0) right[e] = -right[e];
    form_basis_block(left, columns, weights, m, count, count);
}

#define svd_$F(call, ...) svd_block<$T>(__VA_ARGS__)
