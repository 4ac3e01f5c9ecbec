/* Factorisations and solves of one n by n matrix, through LAPACK and the BLAS.
 *
 * LAPACK reads our rows as columns, so it sees each matrix transposed. */

/* A routine of the table that `Call.blas` points to, in the precision of the type. */
#define FROM_BLAS(call, number, type) (call)->blas[2 * (number) + (sizeof(type) == 8)]

INLINE void fill_nan_$F($T *x, int64_t count) {
    for (int64_t i = 0; i < count; i++) x[i] = ($T)__builtin_nan("");
}

ROUTINE void cholesky_$F(Call *call, $T *factor, const $T *a, int64_t n) {
    enum { POTRF = 3 };
    typedef void Potrf(const char *, int64_t *, $T *, int64_t *, int64_t *, size_t);
    int64_t failed = 0;
    for (int64_t i = 0; i < n; i++) {
        memcpy(factor + i * n, a + i * n, (i + 1) * sizeof($T));
        memset(factor + i * n + i + 1, 0, (n - i - 1) * sizeof($T));
    }
    if (n > 0) ((Potrf *)FROM_BLAS(call, POTRF, $T))("U", &n, factor, &n, &failed, 1);
    for (int64_t i = 0; i < n; i++) failed |= !(factor[i * n + i] > 0);
    if (failed) fill_nan_$F(factor, n * n);
}

/* The factors, the order of the columns, and the sign of that order. */
ROUTINE void lu_$F(Call *call, $T *factors, $S *order, $T *sign, const $T *a, int64_t *pivots, int64_t n) {
    enum { GETRF = 4 };
    typedef void Getrf(int64_t *, int64_t *, $T *, int64_t *, int64_t *, int64_t *);
    *sign = 1;
    if (n == 0) return;
    int64_t is_singular;
    memcpy(factors, a, n * n * sizeof($T));
    ((Getrf *)FROM_BLAS(call, GETRF, $T))(&n, &n, factors, &n, pivots, &is_singular);
    for (int64_t i = 0; i < n; i++) order[i] = ($S)i;
    for (int64_t i = 0; i < n; i++) {
        int64_t other = pivots[i] > i && pivots[i] <= n ? pivots[i] - 1 : i; /* NaN may mislead it */
        $S moved = order[other];
        order[other] = order[i], order[i] = moved;
        if (other != i) *sign = -*sign;
    }
}

/* An eigenvector in each row, and the eigenvalues. */
ROUTINE void eigh_$F(Call *call, $T *vectors, $T *values, const $T *a, $T *numbers, int64_t *indices,
                     int64_t n, int has_vectors) {
    enum { SYEVD = 5 };
    typedef void Syevd(const char *, const char *, int64_t *, $T *, int64_t *, $T *, $T *, int64_t *,
                       int64_t *, int64_t *, int64_t *, size_t, size_t);
    int64_t failed = n == 0, number_count = 2 * n * n + 6 * n + 1, index_count = 5 * n + 3;
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j <= i; j++) failed |= !__builtin_isfinite(vectors[i * n + j] = a[i * n + j]);
    if (!failed)
        ((Syevd *)FROM_BLAS(call, SYEVD, $T))(has_vectors ? "V" : "N", "U", &n, vectors, &n, values,
                                              numbers, &number_count, indices, &index_count, &failed, 1, 1);
    if (failed) fill_nan_$F(vectors, n * n), fill_nan_$F(values, n);
}

/* Zeroes what lies outside a part of a square, of which these are the rows from `first`. */
INLINE void keep_part_$F($T *x, int64_t n, int64_t first, int64_t count, int part) {
    for (int64_t i = first; part && i < first + count; i++, x += n)
        memset(part < 0 ? x + i + 1 : x, 0, (part < 0 ? n - i - 1 : i) * sizeof($T));
}

/* Applies a triangle of `a`, or its inverse, to `count` rows. If `part` is -1 or 1, they and the
 * results are zero above or below the diagonal, and so meet only a corner of the matrix. */
ROUTINE void triangular_$F(Call *call, $T *x, const $T *a, const $T *b, int64_t n, int64_t first,
                           int64_t count, int transposed, int lower, int unit, int inverts, int part) {
    enum { TRSM = 1, TRMM, ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED, UPPER = 121, ANY_DIAGONAL = 131,
           ON_THE_RIGHT = 142 };
    typedef void Trsm(int, int, int, int, int, int64_t, int64_t, $T, const $T *, int64_t, $T *, int64_t);
    if (n == 0 || count == 0) return;
    int64_t start = part > 0 ? first : 0, end = part < 0 ? first + count : n;
    memcpy(x, b, count * n * sizeof($T));
    keep_part_$F(x, n, first, count, part);
    ((Trsm *)FROM_BLAS(call, inverts ? TRSM : TRMM, $T))(
        ROW_MAJOR, ON_THE_RIGHT, UPPER + lower, transposed ? AS_IS : TRANSPOSED, ANY_DIAGONAL + unit,
        count, end - start, 1, a + start * n + start, n, x + start, n);
    int is_singular = 0;
    for (int64_t i = 0; inverts && !unit && i < n; i++) is_singular |= a[i * n + i] == 0;
    if (is_singular) fill_nan_$F(x, count * n);
    keep_part_$F(x, n, first, count, part);
}
