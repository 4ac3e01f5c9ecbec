/* QR, eigenvalues and singular values with a matrix in each lane, laid out as in lane_matrices.h.
 *
 * An iteration goes on until every lane has converged. A lane that is done is turned by no angle,
 * which can change only the sign of a zero; results are rid of negative zeros. */

#define SMALLEST_NORMAL_$F PICK_$F(0x1p-126, 0x1p-1022)

/* The power of two at or below a size, within the range in which its inverse is normal too. */
INLINE $F unit_of_$F($F size) {
    $F power = ($F)(($M)size & ($M)splat_$F(INFINITY_$F));
    return clamp_$F(power, SMALLEST_NORMAL_$F, 1 / SMALLEST_NORMAL_$F);
}

/* One over a power of two, without a division. */
INLINE $F inverse_unit_$F($F unit) {
    return ($F)(($M)splat_$F(2 / SMALLEST_NORMAL_$F) - ($M)unit);
}

/* Sets the lanes of `is_spoilt` in which an entry is not finite. */
INLINE $F largest_entry_$F(const $F *x, int64_t count, $M *is_spoilt) {
    $F largest = splat_$F(0);
    for (int64_t i = 0; i < count; i++) {
        $F size = absolute_$F(x[i]);
        *is_spoilt |= ~(size < INFINITY_$F), largest = larger_$F(size, largest);
    }
    return largest;
}

/* Iterations work on matrices of about this size, so that neither squares nor small products leave
 * the range of float32. */
#define WORKING_SIZE_$F (($T)0x1p18)

/* Scales a matrix to the working size, and returns its unit. The spoilt lanes become zero. */
INLINE $F normalise_$F($F *x, int64_t count, $M *is_spoilt) {
    $F unit = unit_of_$F(largest_entry_$F(x, count, is_spoilt)), inverse = inverse_unit_$F(unit);
    for (int64_t i = 0; i < count; i++) x[i] = ($F)(($M)(x[i] * inverse * WORKING_SIZE_$F) & ~*is_spoilt);
    return unit;
}

INLINE void copy_columns_of_lanes_$F($F *columns, const $F *a, int64_t step, int64_t m, int64_t n) {
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++) columns[j * m + i] = a[(i * n + j) * step];
}

/* Finds Householder's reflection 1 - weight v v' that zeroes all of `v` but its first entry, and
 * returns the weight. `v` is left with that entry and then the rest of the vector, as in LAPACK. */
INLINE $F find_reflection_$F($F *v, int64_t length) {
    $M unused = splat_$M(0);
    $F tail = largest_entry_$F(v + 1, length - 1, &unused);
    $F unit = unit_of_$F(larger_$F(tail, absolute_$F(v[0]))), inverse = inverse_unit_$F(unit);
    $F head = v[0] * inverse, squares = head * head;
    for (int64_t i = 1; i < length; i++) v[i] *= inverse, squares = muladd_$F(v[i], v[i], squares);
    $M is_needed = tail != 0;
    $F image = -copysign_$F(sqrt_$F(squares), head), factor = ($F)(($M)(1 / (head - image)) & is_needed);
    for (int64_t i = 1; i < length; i++) v[i] *= factor;
    v[0] = select_$F(is_needed, image * unit, v[0]);
    return ($F)(($M)((image - head) / image) & is_needed);
}

/* Applies a reflection to `count` rows, four at a time. */
ROUTINE void reflect_rows_$F($F *x, int64_t next, int64_t step, int64_t count, const $F *v,
                             const $F *weight, int64_t length) {
    for (int64_t last = count - 1; last >= 0; last -= 4, x += 4 * next) {
        $F sums[4], *rows[4], old[4];
        UNROLLED(r, 4) rows[r] = x + least(r, last) * next, sums[r] = -(old[r] = rows[r][0]);
        less_four_products_$F(sums, v + 1, 1, x, step, next, step, 0, last, length - 1);
        UNROLLED(r, 4) sums[r] *= *weight, rows[r][0] = old[r] + sums[r];
        for (int64_t i = 1; i < length; i++) {
            $F entry = v[i];
            UNROLLED(r, 4) old[r] = rows[r][i * step];
            UNROLLED(r, 4) rows[r][i * step] = muladd_$F(sums[r], entry, old[r]);
        }
    }
}

/* Clears column k below the diagonal, where it leaves the reflection's vector. */
INLINE void reflect_column_$F($F *columns, $F *weights, int64_t k, int64_t m, int64_t n) {
    $F *v = columns + k * m + k;
    weights[k] = find_reflection_$F(v, m - k);
    reflect_rows_$F(v + m, m, 1, n - k - 1, v, weights + k, m - k);
}

/* The first `count` columns of the product of n reflections, each in a row of length m. The k-th
 * one's vector starts at entry k + `skipped` of row k. */
ROUTINE void multiply_reflections_$F($F *basis, const $F *vectors, const $F *weights, int64_t m,
                                     int64_t n, int64_t count, int skipped) {
    for (int64_t i = 0; i < count * m; i++) basis[i] = splat_$F(0);
    for (int64_t i = 0; i < count; i++) basis[i * m + i] = splat_$F(1);
    for (int64_t k = least(n, least(m - 1, count) - skipped) - 1; k >= 0; k--) {
        int64_t first = k + skipped;
        reflect_rows_$F(basis + first * (m + 1), m, 1, count - first, vectors + k * m + first, weights + k,
                        m - first);
    }
}

/* `work` has (n + count) m + n entries. */
ROUTINE void lanes_qr_$F($T *basis, $T *r, $T *a, $T *work, int64_t pitch, int64_t m, int64_t n,
                         int64_t count, int64_t work_count) {
    (void)work_count;
    const int64_t step = STEP_$F(pitch);
    $F *columns = ($F *)work, *q = columns + n * m, *weights = q + count * m;
    $M is_spoilt = splat_$M(0);
    copy_columns_of_lanes_$F(columns, ($F *)a, step, m, n);
    largest_entry_$F(columns, n * m, &is_spoilt);
    for (int64_t k = 0; k < least(m - 1, n); k++) reflect_column_$F(columns, weights, k, m, n);
    multiply_reflections_$F(q, columns, weights, m, n, count, 0);
    for (int64_t i = 0; i < count * m; i++) (($F *)basis)[i * step] = nan_where_$F(is_spoilt, q[i]);
    for (int64_t i = 0; i < least(m, n); i++)
        for (int64_t j = 0; j < n; j++)
            (($F *)r)[(i * n + j) * step] = nan_where_$F(is_spoilt, j < i ? splat_$F(0) : columns[j * m + i]);
}

/* Where entry i comes in ascending order. */
INLINE $M rank_of_$F(const $F *keys, int64_t i, int64_t n) {
    $M rank = splat_$M(0);
    for (int64_t j = 0; j < i; j++) rank -= keys[j] <= keys[i];
    for (int64_t j = i + 1; j < n; j++) rank -= keys[j] < keys[i];
    return rank;
}

/* Copies a row to the row of `to` that each lane's rank names. The row's spoilt lanes become NaN. */
INLINE void place_row_$F($F *to, int64_t step, $M rank, const $F *row, int64_t length, $M is_spoilt) {
    for (int64_t j = 0; j < length; j++) {
        $F entry = nan_where_$F(is_spoilt, row[j] + 0);
        UNROLLED(lane, $LANES) (($T *)(to + (rank[lane] * length + j) * step))[lane] = entry[lane];
    }
}

/* Makes a symmetric matrix tridiagonal. Each row is left with the reflection that cleared it. */
INLINE void reflect_both_sides_$F($F *a, $F *weights, $F *w, int64_t n) {
    for (int64_t k = 0; k < n - 2; k++) {
        int64_t rest = n - k - 1;
        $F *v = a + k * n + k + 1, *corner = v + n, weight = weights[k] = find_reflection_$F(v, rest);
        $F beside = v[0], overlap = splat_$F(0);
        v[0] = splat_$F(1);
        for (int64_t i = 0; i < rest; i++) w[i] = splat_$F(0);
        less_product_$F(w, 1, v, 1, corner, n, 1, rest, rest);
        for (int64_t i = 0; i < rest; i++) w[i] *= weight, overlap = muladd_$F(w[i], v[i], overlap);
        overlap *= weight / -2;
        for (int64_t i = 0; i < rest; i++) {
            $F own_v = v[i], own_w = w[i] = muladd_$F(overlap, own_v, w[i]);
            for (int64_t j = 0; j <= i; j++)
                corner[j * n + i] = corner[i * n + j] =
                    muladd_$F(own_v, w[j], muladd_$F(own_w, v[j], corner[i * n + j]));
        }
        v[0] = beside;
    }
}

INLINE void turn_rows_$F($F *rows, $F cosine, $F sine, int64_t length) {
    for (int64_t j = 0; j < length; j++) {
        $F x = rows[j], y = rows[length + j];
        rows[j] = muladd_$F(cosine, x, sine * y), rows[length + j] = muladd_$F(cosine, y, -(sine * x));
    }
}

/* A tridiagonal or a bidiagonal matrix, on its way to a diagonal one. Of the entries `beside` the
 * diagonal, only the first `count` may still be nonzero. Each lane works on its last run of nonzero
 * ones, which ends in the corner that the last three members hold. */
typedef struct {
    $F *diagonal, *beside;
    $M *in_run;
    int64_t count, steps_left;
    $F above, coupling, below;
} Band_$F;

/* Zeroes the negligible entries, finds the runs, and returns whether any is left. Lanes that take
 * too many steps are spoilt. */
INLINE int find_runs_$F(Band_$F *band, $M *is_spoilt) {
    const $T smallest = WORKING_SIZE_$F * PICK_$F(0x1p-8, 0x1p-150);
    $F *d = band->diagonal, *e = band->beside;
    $M is_found = splat_$M(0), is_over = is_found;
    band->above = band->coupling = band->below = splat_$F(1);
    for (int64_t k = band->count - 1; k >= 0; k--) {
        $F size = absolute_$F(d[k]) + absolute_$F(d[k + 1]) + smallest;
        $M is_coupled = ~(absolute_$F(e[k]) <= ROUNDING_$F * size), is_last = is_coupled & ~is_found;
        e[k] = ($F)(($M)e[k] & is_coupled);
        band->above = select_$F(is_last, d[k], band->above);
        band->coupling = select_$F(is_last, e[k], band->coupling);
        band->below = select_$F(is_last, d[k + 1], band->below);
        is_over |= is_found & ~is_coupled, is_found |= is_coupled;
        band->in_run[k] = is_coupled & ~is_over;
    }
    while (band->count > 0 && !any_$M(band->in_run[band->count - 1])) band->count--;
    if (band->steps_left-- > 0) return band->count > 0;
    *is_spoilt |= is_found;
    return 0;
}

/* A QR step with Wilkinson's shift, in the form of Pal, Walker and Kahan, whose lengths cannot
 * underflow. The rows of `vectors`, of this `length`, turn with it. */
INLINE void tridiagonal_step_$F(Band_$F band, $F *vectors, int64_t length) {
    $F gap = (band.above - band.below) / 2, square = band.coupling * band.coupling;
    $F shift = band.below - square / (gap + copysign_$F(sqrt_$F(muladd_$F(gap, gap, square)), gap));
    $F *diagonal = band.diagonal, *beside = band.beside, p = splat_$F(0), cosine = splat_$F(1), sine = p;
    $M was_in = splat_$M(0);
    for (int64_t k = 0; k < band.count; was_in = band.in_run[k++]) {
        $M is_in = band.in_run[k];
        if (!any_$M(is_in)) continue;
        p = select_$F(was_in, p, diagonal[k] - shift);
        $F e = select_$F(is_in, beside[k], splat_$F(1)), next = diagonal[k + 1], before = cosine * p;
        $F radius = sqrt_$F(muladd_$F(p, p, e * e));
        $F moved = muladd_$F(p, next - shift, -(e * e * cosine)) / radius, inverse = 1 / radius;
        if (k > 0) beside[k - 1] = select_$F(was_in & is_in, sine * radius, beside[k - 1]);
        cosine = select_$F(is_in, p * inverse, splat_$F(1)), sine = ($F)(($M)(e * inverse) & is_in);
        $F after = cosine * (p = moved);
        diagonal[k] = select_$F(is_in, before + (next - after), diagonal[k]);
        diagonal[k + 1] = select_$F(is_in, after + shift, next);
        beside[k] = select_$F(is_in, sine * p, beside[k]);
        turn_rows_$F(vectors + k * length, cosine, sine, length);
    }
}

/* `work` has 2 n (n + 2) entries. */
ROUTINE void lanes_eigh_$F($T *vectors, $T *values, $T *operand, $T *work, int64_t pitch, int64_t n,
                           int has_vectors) {
    const int64_t step = STEP_$F(pitch), length = has_vectors ? n : 0;
    $F *a = ($F *)work, *q = a + n * n, *diagonal = q + n * n, *beside = diagonal + n, *weights = beside + n;
    $M is_spoilt = splat_$M(0);
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j <= i; j++) a[i * n + j] = a[j * n + i] = (($F *)operand)[(i * n + j) * step];
    $F unit = normalise_$F(a, n * n, &is_spoilt);
    reflect_both_sides_$F(a, weights, beside, n);
    multiply_reflections_$F(q, a, weights, n, n, length, 1);
    for (int64_t k = 0; k < n; k++) diagonal[k] = a[k * (n + 1)];
    for (int64_t k = 0; k < n - 1; k++) beside[k] = a[k * (n + 1) + 1];
    Band_$F band = {diagonal, beside, ($M *)(weights + n), n - 1, .steps_left = 30 * n};
    while (find_runs_$F(&band, &is_spoilt)) tridiagonal_step_$F(band, q, length);
    for (int64_t i = 0; i < n; i++) {
        $M rank = rank_of_$F(diagonal, i, n);
        $F value = diagonal[i] / WORKING_SIZE_$F * unit;
        place_row_$F(($F *)values, step, rank, &value, 1, is_spoilt);
        place_row_$F(($F *)vectors, step, rank, q + i * n, length, is_spoilt);
    }
}

/* Givens's rotation that makes g zero, in the lanes that are `in`. It returns what f becomes. */
INLINE $F find_rotation_$F($F f, $F g, $M is_in, $F *cosine, $F *sine) {
    $F scale = inverse_unit_$F(unit_of_$F(larger_$F(absolute_$F(f), absolute_$F(g))));
    $F x = f * scale, y = g * scale, radius = sqrt_$F(muladd_$F(x, x, y * y));
    is_in &= radius != 0;
    *cosine = select_$F(is_in, x / radius, splat_$F(1)), *sine = ($F)(($M)(y / radius) & is_in);
    return muladd_$F(*cosine, f, *sine * g);
}

/* Golub and Kahan's step, shifted by the corner's smaller singular value. A zero on the diagonal
 * would stop the shift, so none is left smaller than the rounding errors of the entry beside it. */
INLINE void bidiagonal_step_$F(Band_$F band, $F *left, int64_t m, $F *right, int64_t n) {
    $F above = absolute_$F(band.above), below = absolute_$F(band.below), square = band.coupling * band.coupling;
    $F sum = above + below, gap = above - below;
    $F shift = 2 * above * below / (sqrt_$F(muladd_$F(sum, sum, square)) + sqrt_$F(muladd_$F(gap, gap, square)));
    $F *d = band.diagonal, *e = band.beside, f = splat_$F(0), g = f, cosine, sine;
    $M was_in = splat_$M(0);
    for (int64_t k = 0; k < band.count; k++) {
        $F least_size = ($F)(($M)absolute_$F(e[k]) & band.in_run[k]) * ROUNDING_$F;
        d[k] = select_$F(absolute_$F(d[k]) < least_size, least_size, d[k]);
    }
    for (int64_t k = 0; k < band.count; was_in = band.in_run[k++]) {
        $M is_in = band.in_run[k];
        if (!any_$M(is_in)) continue;
        $F own = d[k], beside = e[k], next = d[k + 1];
        f = select_$F(was_in, f, (own - shift) * (1 + shift / own)), g = select_$F(was_in, g, beside);
        $F joined = find_rotation_$F(($F)(($M)f & is_in), g, is_in, &cosine, &sine);
        if (k > 0) e[k - 1] = select_$F(was_in & is_in, joined, e[k - 1]);
        turn_rows_$F(right + k * n, cosine, sine, n);
        f = muladd_$F(cosine, own, sine * beside), beside = muladd_$F(cosine, beside, -(sine * own));
        g = sine * next, next *= cosine;
        d[k] = find_rotation_$F(f, g, is_in, &cosine, &sine);
        turn_rows_$F(left + k * m, cosine, sine, m);
        e[k] = f = muladd_$F(cosine, beside, sine * next), d[k + 1] = muladd_$F(cosine, next, -(sine * beside));
        g = sine * e[k + 1], e[k + 1] *= cosine;
    }
}

/* Reflects from each side in turn. `rows` is left with the vectors of those from the right. */
INLINE void bidiagonalise_$F(Band_$F band, $F *columns, $F *rows, $F *weights, int64_t m, int64_t n) {
    for (int64_t k = 0; k < n; k++) {
        reflect_column_$F(columns, weights, k, m, n);
        band.diagonal[k] = columns[k * m + k], band.beside[k] = splat_$F(0);
        if (k == n - 1) break;
        $F *v = rows + k * n + k + 1, *row = columns + (k + 1) * m + k;
        for (int64_t j = 0; j < n - k - 1; j++) v[j] = row[j * m];
        weights[n + k] = find_reflection_$F(v, n - k - 1), band.beside[k] = v[0];
        reflect_rows_$F(row + 1, 1, m, m - k - 1, v, weights + n + k, n - k - 1);
    }
}

/* `work` has (n + count) (m + n) + 5 n entries. */
ROUTINE void lanes_svd_$F($T *left, $T *values, $T *right, $T *a, $T *work, int64_t pitch, int64_t m,
                          int64_t n, int64_t count, int64_t work_count) {
    (void)work_count;
    const int64_t step = STEP_$F(pitch), length = count ? m : 0;
    $F *columns = ($F *)work, *rows = columns + n * m, *u = rows + n * n, *v = u + count * m;
    $F *weights = v + count * n, *diagonal = weights + 2 * n, *keys = diagonal + n;
    $M is_spoilt = splat_$M(0);
    Band_$F band = {diagonal, diagonal + n, ($M *)(diagonal + 2 * n), n - 1, .steps_left = 30 * n};
    copy_columns_of_lanes_$F(columns, ($F *)a, step, m, n);
    $F unit = normalise_$F(columns, n * m, &is_spoilt);
    bidiagonalise_$F(band, columns, rows, weights, m, n);
    multiply_reflections_$F(u, columns, weights, m, n, count, 0);
    multiply_reflections_$F(v, rows, weights + n, n, n, count, 1);
    while (find_runs_$F(&band, &is_spoilt)) bidiagonal_step_$F(band, u, length, v, count);
    for (int64_t i = 0; i < n; i++) keys[i] = -absolute_$F(diagonal[i]);
    for (int64_t i = 0; i < n; i++) {
        $M rank = rank_of_$F(keys, i, n);
        $F value = keys[i] / -WORKING_SIZE_$F * unit;
        for (int64_t j = 0; j < count; j++) v[i * n + j] = flip_sign_$F(v[i * n + j], ($F)(diagonal[i] < 0));
        place_row_$F(($F *)values, step, rank, &value, 1, is_spoilt);
        place_row_$F(($F *)left, step, rank, u + i * length, length, is_spoilt);
        place_row_$F(($F *)right, step, rank, v + i * count, count, is_spoilt);
    }
}
