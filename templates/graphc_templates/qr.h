/* The QR factorisation of one m by n matrix, by Householder's reflections: through LAPACK, and plain.
 *
 * The first `count` columns of Q are the rows of `basis`. R has as many rows as the shorter side.
 * The work is done on `columns`, a transposed copy, which is the order that LAPACK expects. */

/* Returns whether every entry is finite. */
ROUTINE int copy_columns_$F($T *columns, const $T *a, int64_t m, int64_t n) {
    enum { STRIP = 16 }; /* rows that stay in cache while their columns are read */
    int is_finite = 1;
    for (int64_t first = 0; first < m; first += STRIP)
        for (int64_t j = 0; j < n; j++)
            for (int64_t i = first; i < least(first + STRIP, m); i++)
                is_finite &= __builtin_isfinite(columns[j * m + i] = a[i * n + j]) != 0;
    return is_finite;
}

INLINE void copy_triangle_$F($T *r, const $T *columns, int64_t m, int64_t n) {
    for (int64_t i = 0; i < least(m, n); i++)
        for (int64_t j = 0; j < n; j++) r[i * n + j] = j < i ? 0 : columns[j * m + i];
}

ROUTINE void qr_$F(Call *call, $T *basis, $T *r, const $T *a, $T *columns, $T *weights, $T *work,
                   int64_t m, int64_t n, int64_t count, int64_t work_count) {
    enum { GEQRF = 6, ORGQR };
    typedef void Geqrf(int64_t *, int64_t *, $T *, int64_t *, $T *, $T *, int64_t *, int64_t *);
    typedef void Orgqr(int64_t *, int64_t *, int64_t *, $T *, int64_t *, $T *, $T *, int64_t *,
                       int64_t *);
    int64_t k = least(m, n), status;
    if (!copy_columns_$F(columns, a, m, n)) {
        fill_nan_$F(basis, count * m), fill_nan_$F(r, k * n);
        return;
    }
    if (k > 0)
        ((Geqrf *)FROM_BLAS(call, GEQRF, $T))(&m, &n, columns, &m, weights, work, &work_count, &status);
    copy_triangle_$F(r, columns, m, n);
    if (count == 0) return;
    memcpy(basis, columns, k * m * sizeof($T));
    ((Orgqr *)FROM_BLAS(call, ORGQR, $T))(&m, &count, &k, basis, &m, weights, work, &work_count, &status);
}

/* Divides by the power of two that brings the largest entry between 1 and 2, and returns it. */
ROUTINE $T rescale_$F($T *x, int64_t count) {
    $T largest = 0;
    for (int64_t i = 0; i < count; i++)
        if (__builtin_fabs(x[i]) > largest) largest = ($T)__builtin_fabs(x[i]);
    $T scale = largest > 0 ? ($T)__builtin_ldexp(1, __builtin_ilogb(largest)) : 1;
    FOR_VECTORS(i, 0, count, $LANES, { store_$F(x + i, lanes, load_$F(x + i, lanes) / scale); })
    return scale;
}

/* Applies 1 - weight v v' to `x`. The first entry of v is 1, whatever is stored there. */
INLINE void reflect_$F($T *x, const $T *v, $T weight, int64_t count) {
    $T factor = -weight * (x[0] + row_dot_$F(v + 1, x + 1, count - 1));
    x[0] += factor;
    add_multiple_$F(x + 1, factor, v + 1, count - 1);
}

/* Leaves what LAPACK's geqrf does: in each column that of R, and then its reflection's vector. */
ROUTINE void triangularise_$F($T *columns, $T *weights, int64_t m, int64_t n) {
    for (int64_t k = 0; k < least(m, n); k++) {
        $T *v = columns + k * m + k;
        int64_t rest = m - k, nonzero = 1;
        while (nonzero < rest && v[nonzero] == 0) nonzero++;
        weights[k] = 0;
        if (nonzero == rest) continue;
        $T scale = rescale_$F(v, rest), head = v[0];
        $T length = ($T)-__builtin_copysign(__builtin_sqrt(row_dot_$F(v, v, rest)), head);
        for (int64_t i = 1; i < rest; i++) v[i] /= head - length;
        v[0] = length * scale, weights[k] = (length - head) / length;
        for (int64_t j = k + 1; j < n; j++) reflect_$F(columns + j * m + k, v, weights[k], rest);
    }
}

/* The first `count` columns of the product of `reflections` reflections. */
ROUTINE void form_basis_$F($T *basis, const $T *columns, const $T *weights, int64_t m,
                           int64_t reflections, int64_t count) {
    for (int64_t j = 0; j < count; j++, basis += m) {
        for (int64_t i = 0; i < m; i++) basis[i] = i == j;
        for (int64_t k = least(j, reflections - 1); k >= 0; k--)
            reflect_$F(basis + k, columns + k * m + k, weights[k], m - k);
    }
}

ROUTINE void plain_qr_$F(Call *call, $T *basis, $T *r, const $T *a, $T *columns, $T *weights, $T *work,
                         int64_t m, int64_t n, int64_t count, int64_t work_count) {
    (void)call, (void)work, (void)work_count;
    if (!copy_columns_$F(columns, a, m, n)) {
        fill_nan_$F(basis, count * m), fill_nan_$F(r, least(m, n) * n);
        return;
    }
    triangularise_$F(columns, weights, m, n);
    copy_triangle_$F(r, columns, m, n);
    form_basis_$F(basis, columns, weights, m, least(m, n), count);
}
