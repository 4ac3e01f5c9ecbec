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

/* Brings the largest entry to about `size`, and returns the power of two that undoes that when
 * `size` is divided out. The spoilt lanes become zero. */
INLINE $F normalise_$F($F *x, int64_t count, $T size, $M *is_spoilt) {
    $F unit = unit_of_$F(largest_entry_$F(x, count, is_spoilt)), inverse = inverse_unit_$F(unit);
    for (int64_t i = 0; i < count; i++) x[i] = ($F)(($M)(x[i] * inverse * size) & ~*is_spoilt);
    return unit;
}

INLINE void copy_columns_of_lanes_$F($F *columns, int64_t next, const $F *a, int64_t step, int64_t m,
                                     int64_t n) {
    for (int64_t i = 0; i < m; i++)
        for (int64_t j = 0; j < n; j++) columns[j * next + i] = a[(i * n + j) * step];
}

INLINE void set_identity_$F($F *x, int64_t next, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++, x += next) {
        for (int64_t j = 0; j < columns; j++) x[j] = splat_$F(0);
        x[i] = splat_$F(1);
    }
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
ROUTINE void reflect_rows_$F($F *x, int64_t next, int64_t count, const $F *v, $F weight, int64_t length) {
    for (int64_t last = count - 1; last >= 0; last -= 4, x += 4 * next) {
        $F sums[4], *rows[4], old[4];
        UNROLLED(r, 4) rows[r] = x + least(r, last) * next, sums[r] = -(old[r] = rows[r][0]);
        less_four_products_$F(sums, v + 1, 1, x, 1, next, 1, 0, last, length - 1);
        UNROLLED(r, 4) sums[r] *= weight, rows[r][0] = old[r] + sums[r];
        for (int64_t i = 1; i < length; i++) {
            $F entry = v[i];
            UNROLLED(r, 4) old[r] = rows[r][i];
            UNROLLED(r, 4) rows[r][i] = muladd_$F(sums[r], entry, old[r]);
        }
    }
}

/* Leaves in each column that of R, and then its reflection's vector. */
INLINE void reflect_columns_$F($F *columns, $F *weights, int64_t m, int64_t n) {
    for (int64_t k = 0; k < least(m - 1, n); k++) {
        $F *v = columns + k * m + k;
        weights[k] = find_reflection_$F(v, m - k);
        reflect_rows_$F(v + m, m, n - k - 1, v, weights[k], m - k);
    }
}

/* Turns `count` rows of the identity into the first columns of the reflections' product. */
INLINE void multiply_reflections_$F($F *basis, const $F *columns, const $F *weights, int64_t next,
                                    int64_t m, int64_t n, int64_t count) {
    for (int64_t k = least(least(m - 1, n), count) - 1; k >= 0; k--)
        reflect_rows_$F(basis + k * next + k, next, count - k, columns + k * next + k, weights[k], m - k);
}

/* `work` has (n + count) m + n entries. */
ROUTINE void lanes_qr_$F($T *basis, $T *r, $T *a, $T *work, int64_t pitch, int64_t m, int64_t n,
                         int64_t count, int64_t work_count) {
    (void)work_count;
    const int64_t step = STEP_$F(pitch);
    $F *columns = ($F *)work, *q = columns + n * m, *weights = q + count * m;
    $M is_spoilt = splat_$M(0);
    copy_columns_of_lanes_$F(columns, m, ($F *)a, step, m, n);
    largest_entry_$F(columns, n * m, &is_spoilt);
    reflect_columns_$F(columns, weights, m, n);
    set_identity_$F(q, m, count, m);
    multiply_reflections_$F(q, columns, weights, m, m, n, count);
    for (int64_t i = 0; i < count * m; i++) (($F *)basis)[i * step] = nan_where_$F(is_spoilt, q[i]);
    for (int64_t i = 0; i < least(m, n); i++)
        for (int64_t j = 0; j < n; j++)
            (($F *)r)[(i * n + j) * step] = nan_where_$F(is_spoilt, j < i ? splat_$F(0) : columns[j * m + i]);
}

/* Where entry i comes in ascending order. None is NaN. */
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

/* Zeroes the negligible entries beside the diagonal, marks the last run of the others in `in_run`,
 * and returns Wilkinson's shift for that run. */
INLINE $F find_last_run_$F(const $F *diagonal, $F *beside, $M *in_run, int64_t count) {
    $M is_found = splat_$M(0), is_over = is_found;
    $F above = splat_$F(0), below = above, coupling = splat_$F(1);
    for (int64_t k = count - 1; k >= 0; k--) {
        $F size = absolute_$F(diagonal[k]) + absolute_$F(diagonal[k + 1]) + ROUNDING_$F;
        $M is_coupled = absolute_$F(beside[k]) > ROUNDING_$F * size, is_last = is_coupled & ~is_found;
        beside[k] = ($F)(($M)beside[k] & is_coupled);
        above = select_$F(is_last, diagonal[k], above), below = select_$F(is_last, diagonal[k + 1], below);
        coupling = select_$F(is_last, beside[k], coupling);
        is_over |= is_found & ~is_coupled, is_found |= is_coupled;
        in_run[k] = is_coupled & ~is_over;
    }
    $F gap = (above - below) / 2, square = coupling * coupling;
    return below - square / (gap + copysign_$F(sqrt_$F(muladd_$F(gap, gap, square)), gap));
}

/* A shifted QR step on each lane's run, in the form of Pal, Walker and Kahan, whose lengths cannot
 * underflow. The rows of `vectors`, of this `length`, turn with it. */
INLINE void step_along_run_$F($F *diagonal, $F *beside, const $M *in_run, $F shift, int64_t count,
                              $F *vectors, int64_t length) {
    $M was_in = splat_$M(0);
    $F p = splat_$F(0), cosine = splat_$F(1), sine = p;
    for (int64_t k = 0; k < count; was_in = in_run[k++], vectors += length) {
        $M is_in = in_run[k];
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
        for (int64_t j = 0; j < length; j++) {
            $F x = vectors[j], y = vectors[length + j];
            vectors[j] = muladd_$F(cosine, x, sine * y), vectors[length + j] = muladd_$F(cosine, y, -(sine * x));
        }
    }
}

/* `work` has 2 n (n + 2) entries. */
ROUTINE void lanes_eigh_$F($T *vectors, $T *values, $T *operand, $T *work, int64_t pitch, int64_t n,
                           int has_vectors) {
    const int64_t step = STEP_$F(pitch), length = has_vectors ? n : 0;
    $F *a = ($F *)work, *q = a + n * n, *diagonal = q + n * n, *beside = diagonal + n, *weights = beside + n;
    $M is_spoilt = splat_$M(0), *in_run = ($M *)(weights + n);
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j <= i; j++) a[i * n + j] = a[j * n + i] = (($F *)operand)[(i * n + j) * step];
    $F unit = normalise_$F(a, n * n, 1, &is_spoilt);
    reflect_both_sides_$F(a, weights, beside, n);
    set_identity_$F(q, n, length, n);
    multiply_reflections_$F(q + n + 1, a + 1, weights, n, n - 1, n, length - 1);
    for (int64_t k = 0; k < n; k++) diagonal[k] = a[k * (n + 1)], beside[k] = a[k * (n + 1) + 1];
    for (int64_t count = n - 1, steps = 0; count > 0; steps++) {
        $F shift = find_last_run_$F(diagonal, beside, in_run, count);
        while (count > 0 && !any_$M(in_run[count - 1])) count--;
        for (; steps == 30 * n && count > 0; count--) is_spoilt |= in_run[count - 1];
        step_along_run_$F(diagonal, beside, in_run, shift, count, q, length);
    }
    for (int64_t i = 0; i < n; i++) {
        $M rank = rank_of_$F(diagonal, i, n);
        $F value = diagonal[i] * unit;
        place_row_$F(($F *)values, step, rank, &value, 1, is_spoilt);
        place_row_$F(($F *)vectors, step, rank, q + i * n, length, is_spoilt);
    }
}

/* Matrices are brought to this size, at which products of two squared lengths stay in range. */
#define WORKING_SIZE_$F (($T)0x1p18)

/* Turns two rows until their first m entries are orthogonal, in the `is_live` lanes. Returns those
 * in which the angle was more than noise. */
INLINE $M orthogonalise_pair_$F($F *x, $F *y, int64_t m, int64_t length, $M is_live) {
    const $T rounding = ROUNDING_$F, shortest = WORKING_SIZE_$F * rounding * rounding;
    $F xx = splat_$F(0), yy = xx, xy = xx;
    for (int64_t i = 0; i < m; i++)
        xx = muladd_$F(x[i], x[i], xx), yy = muladd_$F(y[i], y[i], yy), xy = muladd_$F(x[i], y[i], xy);
    $F overlap = (xy / rounding) * (xy / rounding), excess = xx - yy, twice = xy + xy;
    is_live &= (smaller_$F(xx, yy) > shortest * shortest) & (overlap > xx * yy);
    if (!any_$M(is_live)) return is_live;
    $F radius = larger_$F(sqrt_$F(muladd_$F(excess, excess, twice * twice)), absolute_$F(twice));
    $F slope = ($F)(($M)(twice / (excess + copysign_$F(radius, excess))) & is_live);
    /* Rutishauser's form, in which small angles do not stretch the rows. */
    $F secant = sqrt_$F(muladd_$F(slope, slope, 1)), sine = slope / secant, half = slope / (1 + secant);
    for (int64_t i = 0; i < length; i++) {
        $F a = x[i], b = y[i];
        x[i] = muladd_$F(sine, muladd_$F(-half, a, b), a), y[i] = muladd_$F(-sine, muladd_$F(half, b, a), b);
    }
    return is_live & (overlap > xx * yy * ($T)(16 * m));
}

/* Hestenes's method. Pairs with one sum do not wait for one another. Returns the lanes that failed. */
INLINE $M orthogonalise_rows_$F($F *rows, int64_t m, int64_t n, int64_t length) {
    $M is_live = splat_$M(-1);
    for (int sweep = 0; sweep < 60 && any_$M(is_live); sweep++) {
        $M has_turned = splat_$M(0);
        for (int64_t sum = 1; sum < 2 * n - 2; sum++)
            for (int64_t q = least(sum, n - 1); 2 * q > sum; q--)
                has_turned |= orthogonalise_pair_$F(rows + (sum - q) * length, rows + q * length, m, length, is_live);
        is_live = has_turned;
    }
    return is_live;
}

/* The left vectors are the Q of the orthogonal columns, which exists though some of those vanish.
 * `work` has (n + count) m + n (count + 2) entries. */
ROUTINE void lanes_svd_$F($T *left, $T *values, $T *right, $T *a, $T *work, int64_t pitch, int64_t m,
                          int64_t n, int64_t count, int64_t work_count) {
    (void)work_count;
    const int64_t step = STEP_$F(pitch), length = m + count;
    $F *rows = ($F *)work, *sorted = rows + n * length, *keys = sorted + count * m, *weights = keys + n;
    $M is_spoilt = splat_$M(0), none = is_spoilt;
    for (int64_t i = 0; i < n * length; i++) rows[i] = splat_$F(0);
    copy_columns_of_lanes_$F(rows, length, ($F *)a, step, m, n);
    $F unit = normalise_$F(rows, n * length, WORKING_SIZE_$F, &is_spoilt);
    set_identity_$F(rows + m, length, count, 0);
    is_spoilt |= orthogonalise_rows_$F(rows, m, n, length);
    for (int64_t j = 0; j < n; j++) {
        $F *x = rows + j * length, own_unit = normalise_$F(x, m, 1, &none), squares = splat_$F(0);
        for (int64_t i = 0; i < m; i++) squares = muladd_$F(x[i], x[i], squares);
        keys[j] = -sqrt_$F(squares) * own_unit;
    }
    for (int64_t j = 0; j < n; j++) {
        $M rank = rank_of_$F(keys, j, n);
        $F value = keys[j] / -WORKING_SIZE_$F * unit;
        place_row_$F(($F *)values, step, rank, &value, 1, is_spoilt);
        place_row_$F(sorted, 1, rank, rows + j * length, count ? m : 0, none);
        place_row_$F(($F *)right, step, rank, rows + j * length + m, count, is_spoilt);
    }
    reflect_columns_$F(sorted, weights, m, count);
    set_identity_$F(rows, m, count, m);
    multiply_reflections_$F(rows, sorted, weights, m, m, count, count);
    for (int64_t j = 0; j < count; j++)
        for (int64_t i = 0; i < m; i++)
            (($F *)left)[(j * m + i) * step] =
                nan_where_$F(is_spoilt, flip_sign_$F(rows[j * m + i], sorted[j * m + j]));
}
