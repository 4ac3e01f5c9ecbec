/* The small kernels around calls of NVIDIA's libraries. They bring arrays into a library's layout,
 * and its results to graphc's conventions. Each takes `count` elements, from the `first`.
 *
 * Each matrix of a batch has a `status` of two words, which are zero at first. The library sets the
 * first if it fails. The second is SPOILT, or else EXPONENT_BIAS more than the exponent of the
 * largest entry, if that has been looked for. */

#define SPOILT 100000

#define EXPONENT_BIAS 2000

/* A batch of matrices, of which only the part on one side of the diagonal counts, or all for 0. */
template <class T> struct StridedMatrices {
    const T *start;
    Index batch_stride, row_stride, column_stride;
    int part;
    INLINE bool has(Index i, Index j) const { return part * (j - i) >= 0; }
    INLINE T at(Index matrix, Index i, Index j) const {
        return start[matrix * batch_stride + i * row_stride + j * column_stride];
    }
};

/* Finds the exponent of each matrix's largest entry. One that is not finite spoils the matrix. */
template <class T>
INLINE void survey_matrices(Index first, Index count, int32_t *status, Index height, Index width,
                            StridedMatrices<T> a) {
    __shared__ int32_t largest; /* for the tile's first matrix, which is mostly its only one */
    int32_t *own = status + 2 * (first / (height * width)) + 1;
    if (threadIdx.x == 0) largest = 0;
    __syncthreads();
    FOR_ELEMENTS(k, count) {
        Index e = first + k, matrix = e / (height * width), i = e / width % height, j = e % width;
        T x = a.has(i, j) ? a.at(matrix, i, j) : 0;
        int32_t *to = status + 2 * matrix + 1;
        if (x != 0) atomicMax(to == own ? &largest : to, x - x == 0 ? EXPONENT_BIAS + ilogb((double)x) : SPOILT);
    }
    __syncthreads();
    if (threadIdx.x == 0) atomicMax(own, largest);
}

#define survey_matrices_$F(first, count, status, height, width, ...) \
    survey_matrices<$T>(first, count, status, height, width, {__VA_ARGS__})

/* A zero on its diagonal spoils a matrix, and so may whatever else is not positive. */
template <class T>
INLINE void check_diagonals_$F(Index first, Index count, int32_t *status, const T *a,
                               Index batch_stride, Index n, int must_be_positive) {
    FOR_ELEMENTS(k, count) {
        Index matrix = (first + k) / n;
        T x = a[matrix * batch_stride + (first + k) % n * (n + 1)];
        if (must_be_positive ? !(x > 0) : x == 0) atomicMax(status + 2 * matrix + 1, SPOILT);
    }
}

/* Copies matrices to contiguous ones, which may be the same. Rows from `present` on are zero.
 * Entries are multiplied by two to the `power` times the exponent that the survey found. A matrix
 * that has failed becomes zero if `failure` is 0, NaN in its part if 1, and all NaN if 2. */
template <class T>
INLINE void move_matrices(Index first, Index count, T *to, const int32_t *status, Index height,
                          Index width, Index present, int power, int failure, StridedMatrices<T> a) {
    FOR_ELEMENTS(k, count) {
        Index e = first + k, matrix = e / (height * width), i = e / width % height, j = e % width;
        int info = status[2 * matrix], mark = status[2 * matrix + 1];
        bool is_kept = i < present && a.has(i, j);
        T x = is_kept ? a.at(matrix, i, j) : 0;
        if (info || mark == SPOILT) x = failure + is_kept > 1 ? (T)NAN : 0;
        else if (power && mark) x = (T)ldexp((double)x, power * (mark - EXPONENT_BIAS));
        to[e] = x;
    }
}

#define move_matrices_$F(first, count, to, status, height, width, present, power, failure, ...) \
    move_matrices<$T>(first, count, to, status, height, width, present, power, failure, {__VA_ARGS__})

/* The order that LAPACK's exchanges make, and its sign. Each thread follows one place back through
 * them, and one more gives the sign. The pivots of a matrix that holds NaN may be anything. */
template <class T, class S>
INLINE void order_of_pivots_$F(Index first, Index count, S *order, T *sign, const int32_t *pivots,
                               Index stride, Index n) {
    FOR_ELEMENTS(e, count) {
        Index matrix = (first + e) / (n + 1), i = (first + e) % (n + 1), place = i;
        bool is_odd = false;
        for (Index k = n - 1; k >= 0; k--) {
            int64_t pivot = pivots[matrix * stride + k] - (int64_t)1;
            if (pivot <= k || pivot >= n) continue;
            place = place == k ? pivot : place == pivot ? k : place;
            is_odd = !is_odd;
        }
        if (i < n) order[matrix * n + i] = place;
        else sign[matrix] = is_odd ? -1 : 1;
    }
}

/* An entry of a sum of products in which zeros cancel even NaN, as `masked` says. Each term is
 * given as its two factors, and each of those as its start and its three strides. */
template <class T, class... More>
INLINE double masked_entry(Index matrix, Index i, Index j, Index k, int masked,
                           const T *a, Index a_batch, Index a_row, Index a_column,
                           const T *b, Index b_batch, Index b_row, Index b_column, More... more) {
    double sum = 0;
    for (Index p = 0; p < k; p++) {
        T left = a[matrix * a_batch + i * a_row + p * a_column];
        T right = b[matrix * b_batch + p * b_row + j * b_column];
        if (!(masked & 1 && left == 0) && !(masked & 2 && right == 0)) sum += (double)left * right;
    }
    if constexpr (sizeof...(more) > 0) sum += masked_entry(matrix, i, j, k, masked, more...);
    return sum;
}

/* cuBLAS lets no zero cancel NaN or infinity. Where one should have, it gave NaN, and so only those
 * entries are formed again. */
template <class T, class... Terms>
INLINE void mend_product_$F(Index first, Index count, T *c, Index c_batch, Index c_row,
                            Index m, Index n, Index k, int masked, Terms... terms) {
    FOR_ELEMENTS(e, count) {
        Index matrix = (first + e) / (m * n), i = (first + e) / n % m, j = (first + e) % n;
        T *entry = c + matrix * c_batch + i * c_row + j;
        if (*entry != *entry) *entry = masked_entry(matrix, i, j, k, masked, terms...);
    }
}

/* Where element `e` of an array of [outer, length, inner] lies, if its middle axis is put last. */
INLINE Index place_in_rows(Index e, Index length, Index inner) {
    return (e / (length * inner) * inner + e % inner) * length + e / inner % length;
}

/* The ends of the half spectrum of n real numbers are real. The entries between them are weighted. */
template <class T> INLINE void weigh_half_spectrum(T &re, T &im, Index k, Index n, T weight) {
    if (k == 0 || 2 * k == n) im = 0;
    else re *= weight, im *= weight;
}

/* From one or two parts, to rows of real numbers or of pairs. If they are a half spectrum, its
 * weight is so many `halves`. */
template <class T>
INLINE void pack_rows_$F(Index first, Index count, T *rows, const T *re, const T *im, int parts,
                         Index length, Index inner, Index n, int halves) {
    FOR_ELEMENTS(k, count) {
        Index e = first + k, place = place_in_rows(e, length, inner);
        T x = re[e], y = parts == 2 ? im[e] : 0;
        if (halves) weigh_half_spectrum(x, y, e / inner % length, n, (T)halves / 2);
        if (parts == 2) ((Vector<T, 2> *)rows)[place] = {x, y};
        else rows[place] = x;
    }
}

/* The way back, on which they are divided by `norm` square roots of n. */
template <class T>
INLINE void unpack_rows_$F(Index first, Index count, const T *rows, T *re, T *im, int parts,
                           Index length, Index inner, Index n, int halves, int norm) {
    T scale = norm == 0 ? 1 : norm == 1 ? 1 / sqrt((double)n) : 1.0 / n;
    FOR_ELEMENTS(k, count) {
        Index e = first + k, place = place_in_rows(e, length, inner);
        T x = rows[parts * place], y = parts == 2 ? rows[2 * place + 1] : 0;
        if (halves) weigh_half_spectrum(x, y, e / inner % length, n, (T)halves / 2);
        re[e] = scale * x;
        if (parts == 2) im[e] = scale * y;
    }
}
