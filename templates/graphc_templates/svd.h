/* The singular value decomposition of one m by n matrix with m >= n: through LAPACK, and plain.
 *
 * The values descend. `left` and `right` have a vector in each of `count` rows, which is n or 0. */

ROUTINE void svd_$F(Call *call, $T *left, $T *values, $T *right, const $T *a, $T *columns, $T *work,
                    int64_t *indices, int64_t m, int64_t n, int64_t count, int64_t work_count) {
    enum { GESDD = 8 };
    typedef void Gesdd(const char *, int64_t *, int64_t *, $T *, int64_t *, $T *, $T *, int64_t *, $T *,
                       int64_t *, $T *, int64_t *, int64_t *, int64_t *, size_t);
    int64_t failed = n == 0 || !copy_columns_$F(columns, a, m, n);
    if (!failed)
        ((Gesdd *)FROM_BLAS(call, GESDD, $T))(count ? "S" : "N", &m, &n, columns, &m, values, left, &m,
                                              work, &n, work + count * n, &work_count, indices, &failed, 1);
    if (failed) fill_nan_$F(left, count * m), fill_nan_$F(values, n), fill_nan_$F(right, count * n);
    else copy_columns_$F(right, work, count, count);
}

/* Hestenes's method: turns pairs of columns, whose entries are at most 2, until all are orthogonal.
 * The rows of `right`, of length `count`, turn with them. Returns whether it converged. */
INLINE int orthogonalise_$F($T *columns, $T *right, int64_t m, int64_t n, int64_t count) {
    const double rounding = ROUNDING_$F, noise = 4 * rounding * __builtin_sqrt((double)m);
    for (int sweep = 0; sweep < 60; sweep++) {
        int is_settled = 1;
        for (int64_t p = 0; p < n; p++)
            for (int64_t q = p + 1; q < n; q++) {
                $T *x = columns + p * m, *y = columns + q * m;
                double xx = row_dot_$F(x, x, m), yy = row_dot_$F(y, y, m), xy = row_dot_$F(x, y, m);
                if (__builtin_sqrt(xx < yy ? xx : yy) < rounding * rounding) continue;
                double overlap = __builtin_fabs(xy) / __builtin_sqrt(xx * yy);
                if (overlap <= rounding) continue;
                is_settled &= overlap <= noise;
                double ratio = (xx - yy) / (2 * xy);
                double slope = 1 / (ratio + __builtin_copysign(__builtin_sqrt(ratio * ratio + 1), ratio));
                double cosine = 1 / __builtin_sqrt(slope * slope + 1), sine = slope * cosine;
                rotate_rows_$F(x, y, ($T)cosine, ($T)sine, m);
                rotate_rows_$F(right + p * count, right + q * count, ($T)cosine, ($T)sine, count);
            }
        if (is_settled) return 1;
    }
    return 0;
}

/* The left vectors are the Q of the orthogonal columns, which exists though some of those vanish. */
ROUTINE void plain_svd_$F(Call *call, $T *left, $T *values, $T *right, const $T *a, $T *columns,
                          $T *work, int64_t *indices, int64_t m, int64_t n, int64_t count,
                          int64_t work_count) {
    (void)call, (void)indices, (void)work_count;
    for (int64_t i = 0; i < count * n; i++) right[i] = i / n == i % n;
    int is_finite = copy_columns_$F(columns, a, m, n);
    $T scale = is_finite ? rescale_$F(columns, n * m) : 1;
    if (!is_finite || !orthogonalise_$F(columns, right, m, n, count)) {
        fill_nan_$F(left, count * m), fill_nan_$F(values, n), fill_nan_$F(right, count * n);
        return;
    }
    for (int64_t j = 0; j < n; j++) {
        $T *x = columns + j * m, own_scale = rescale_$F(x, m);
        values[j] = ($T)__builtin_sqrt(row_dot_$F(x, x, m)) * own_scale;
    }
    for (int64_t j = 0; j < n; j++) {
        int64_t best = j;
        for (int64_t i = j + 1; i < n; i++) best = values[i] > values[best] ? i : best;
        for (int64_t i = 0; i < m; i++) swap_$F(columns + j * m + i, columns + best * m + i);
        for (int64_t i = 0; i < count; i++) swap_$F(right + j * n + i, right + best * n + i);
        swap_$F(values + j, values + best);
        values[j] *= scale;
    }
    triangularise_$F(columns, work, m, count);
    form_basis_$F(left, columns, work, m, count, count);
    for (int64_t j = 0; j < count; j++) { /* rounding has changed the right vectors' lengths */
        $T *v = right + j * n, length = ($T)__builtin_sqrt(row_dot_$F(v, v, n));
        for (int64_t i = 0; i < n; i++) v[i] /= columns[j * m + j] < 0 ? -length : length;
    }
}
