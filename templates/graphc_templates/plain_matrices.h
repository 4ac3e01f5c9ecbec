/* What matrices.h offers, for programs that have no LAPACK: the unblocked algorithms of Golub and
 * Van Loan's "Matrix Computations", arranged so that every inner loop runs along a row. */

ROUTINE $T row_dot_$F(const $T *a, const $T *b, int64_t count) {
    $F sums = splat_$F(0);
    FOR_VECTORS(i, 0, count, $LANES, {
        sums = muladd_$F(load_$F(a + i, lanes), load_$F(b + i, lanes), sums);
    })
    return across_$F(ADD, sums)[0];
}

ROUTINE void add_multiple_$F($T *to, $T factor, const $T *row, int64_t count) {
    FOR_VECTORS(i, 0, count, $LANES, {
        store_$F(to + i, lanes, muladd_$F(factor, load_$F(row + i, lanes), load_$F(to + i, lanes)));
    })
}

ROUTINE void rotate_rows_$F($T *a, $T *b, $T cosine, $T sine, int64_t count) {
    FOR_VECTORS(i, 0, count, $LANES, {
        $F x = load_$F(a + i, lanes), y = load_$F(b + i, lanes);
        store_$F(a + i, lanes, muladd_$F(cosine, x, sine * y));
        store_$F(b + i, lanes, muladd_$F(cosine, y, -sine * x));
    })
}

INLINE void swap_$F($T *a, $T *b) {
    $T moved = *a;
    *a = *b, *b = moved;
}

ROUTINE void plain_cholesky_$F(Call *call, $T *factor, const $T *a, int64_t n) {
    (void)call;
    for (int64_t i = 0; i < n; i++) {
        $T *row = factor + i * n;
        for (int64_t j = 0; j < i; j++)
            row[j] = (a[i * n + j] - row_dot_$F(row, factor + j * n, j)) / factor[j * n + j];
        $T square = a[i * n + i] - row_dot_$F(row, row, i);
        if (!(square > 0)) {
            fill_nan_$F(factor, n * n);
            return;
        }
        row[i] = ($T)__builtin_sqrt(square);
        for (int64_t j = i + 1; j < n; j++) row[j] = 0;
    }
}

/* The factors, the order of the columns, and the sign of that order. */
ROUTINE void plain_lu_$F(Call *call, $T *factors, $S *order, $T *sign, const $T *a, int64_t *pivots,
                         int64_t n) {
    (void)call, (void)pivots;
    *sign = 1;
    for (int64_t i = 0; i < n * n; i++) factors[i] = a[i];
    for (int64_t i = 0; i < n; i++) order[i] = ($S)i;
    for (int64_t k = 0; k < n; k++) {
        $T *row = factors + k * n;
        int64_t best = k;
        for (int64_t j = k + 1; j < n; j++)
            if (__builtin_fabs(row[j]) > __builtin_fabs(row[best])) best = j;
        for (int64_t i = 0; i < n; i++) swap_$F(factors + i * n + k, factors + i * n + best);
        $S moved = order[best];
        order[best] = order[k], order[k] = moved;
        if (best != k) *sign = -*sign;
        for (int64_t j = k + 1; j < n && row[k] != 0; j++) row[j] /= row[k];
        for (int64_t i = k + 1; i < n; i++)
            add_multiple_$F(factors + i * n + k + 1, -factors[i * n + k], row + k + 1, n - k - 1);
    }
}

/* Applies a triangle of `a`, or its inverse, to `count` rows. If `part` is -1 or 1, they and the
 * results are zero above or below the diagonal, and so meet only a corner of the matrix. */
ROUTINE void plain_triangular_$F(Call *call, $T *x, const $T *a, const $T *b, int64_t n, int64_t first,
                                 int64_t count, int transposed, int lower, int unit, int inverts,
                                 int part) {
    (void)call;
    int is_singular = 0, is_forward = (lower != transposed) == inverts;
    for (int64_t i = 0; inverts && !unit && i < n; i++) is_singular |= a[i * n + i] == 0;
    for (int64_t place = first; place < first + count; place++, x += n, b += n) {
        int64_t start = part > 0 ? place : 0, end = part < 0 ? place + 1 : n;
        for (int64_t i = 0; i < n; i++) x[i] = i >= start && i < end ? b[i] : 0;
        for (int64_t step = start; step < end; step++) {
            int64_t i = is_forward ? step : start + end - 1 - step;
            int64_t from = lower ? start : i + 1, length = (lower ? i : end) - from;
            const $T *beside = a + i * n + from, diagonal = unit ? 1 : a[i * n + i];
            if (transposed) {
                $T factor = inverts ? -x[i] / diagonal : x[i];
                add_multiple_$F(x + from, factor, beside, length);
                x[i] = inverts ? -factor : factor * diagonal;
            } else {
                $T others = row_dot_$F(beside, x + from, length);
                x[i] = inverts ? (x[i] - others) / diagonal : x[i] * diagonal + others;
            }
        }
        if (is_singular) fill_nan_$F(x + start, end - start);
    }
}

#define ROUNDING_$F PICK_$F(0x1p-24, 0x1p-53)

/* Householder's reflections make a symmetric `a`, whose entries are at most 1, tridiagonal. They
 * are applied to the rows of `vectors` too. `w` is scratch. */
INLINE void tridiagonalise_$F($T *a, $T *vectors, $T *diagonal, $T *beside, $T *w, int64_t n) {
    for (int64_t k = 0; k < n; k++) {
        diagonal[k] = a[k * n + k];
        if (k == n - 1) break;
        int64_t rest = n - k - 1;
        $T *v = a + k * n + k + 1, *corner = v + n, *rows = vectors + (k + 1) * n;
        $T head = beside[k] = v[0], tail = row_dot_$F(v + 1, v + 1, rest - 1);
        if (__builtin_sqrt(tail) <= ROUNDING_$F * ROUNDING_$F) continue;
        beside[k] = ($T)-__builtin_copysign(__builtin_sqrt(head * head + tail), head);
        $T weight = (beside[k] - head) / beside[k]; /* the reflection is 1 - weight v v' */
        v[0] = 1;
        for (int64_t i = 1; i < rest; i++) v[i] /= head - beside[k];

        for (int64_t i = 0; i < rest; i++) w[i] = weight * row_dot_$F(corner + i * n, v, rest);
        add_multiple_$F(w, -weight / 2 * row_dot_$F(w, v, rest), v, rest);
        for (int64_t i = 0; i < rest; i++) {
            add_multiple_$F(corner + i * n, -v[i], w, rest);
            add_multiple_$F(corner + i * n, -w[i], v, rest);
        }

        for (int64_t j = 0; j < n; j++) w[j] = 0;
        for (int64_t i = 0; i < rest; i++) add_multiple_$F(w, v[i], rows + i * n, n);
        for (int64_t i = 0; i < rest; i++) add_multiple_$F(rows + i * n, -weight * v[i], w, n);
    }
}

/* An implicit QR step, with Wilkinson's shift, on rows `first` to `last` of a tridiagonal matrix. */
INLINE void shifted_qr_step_$F($T *vectors, $T *diagonal, $T *beside, int64_t first, int64_t last,
                               int64_t n) {
    double gap = (diagonal[last - 1] - diagonal[last]) / 2, coupling = beside[last - 1];
    double spread = gap + __builtin_copysign(__builtin_hypot(gap, coupling), gap);
    double x = diagonal[first] - (diagonal[last] - coupling * coupling / spread), bulge = beside[first];
    for (int64_t k = first; k < last; k++) {
        double length = __builtin_hypot(x, bulge);
        double cosine = length > 0 ? x / length : 1, sine = length > 0 ? bulge / length : 0;
        double turned = sine * (diagonal[k + 1] - diagonal[k]) + 2 * cosine * beside[k];
        if (k > first) beside[k - 1] = ($T)length;
        diagonal[k] += ($T)(sine * turned), diagonal[k + 1] -= ($T)(sine * turned);
        x = beside[k] = ($T)(cosine * turned - beside[k]);
        if (k + 1 < last) bulge = sine * beside[k + 1], beside[k + 1] *= ($T)cosine;
        rotate_rows_$F(vectors + k * n, vectors + (k + 1) * n, ($T)cosine, ($T)sine, n);
    }
}

/* Returns whether it converged. */
INLINE int diagonalise_$F($T *vectors, $T *diagonal, $T *beside, int64_t n) {
    for (int64_t last = n - 1, steps = 0; last > 0;) {
        int64_t first = last;
        for (; first > 0; first--) {
            double size = __builtin_fabs(diagonal[first - 1]) + __builtin_fabs(diagonal[first]);
            if (__builtin_fabs(beside[first - 1]) <= ROUNDING_$F * (size + ROUNDING_$F)) break;
        }
        if (first > 0) beside[first - 1] = 0;
        if (first == last) last--;
        else if (steps++ == 30 * n) return 0;
        else shifted_qr_step_$F(vectors, diagonal, beside, first, last, n);
    }
    return 1;
}

/* An eigenvector in each row, and the eigenvalues. */
ROUTINE void plain_eigh_$F(Call *call, $T *vectors, $T *values, const $T *a, $T *numbers,
                           int64_t *indices, int64_t n, int has_vectors) {
    (void)call, (void)indices, (void)has_vectors;
    $T *beside = numbers + n * n, scale = 0;
    int is_sound = 1;
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j <= i; j++) {
            $T size = ($T)__builtin_fabs(a[i * n + j]);
            is_sound &= size < INFINITY_$F, scale = size > scale ? size : scale;
        }
    for (int64_t i = 0; i < n; i++)
        for (int64_t j = 0; j < n; j++) {
            numbers[i * n + j] = scale > 0 ? a[j <= i ? i * n + j : j * n + i] / scale : 0;
            vectors[i * n + j] = i == j;
        }
    if (is_sound) tridiagonalise_$F(numbers, vectors, values, beside, beside + n, n);
    if (!is_sound || !diagonalise_$F(vectors, values, beside, n)) {
        fill_nan_$F(vectors, n * n), fill_nan_$F(values, n);
        return;
    }
    for (int64_t i = 0; i < n; i++) {
        int64_t lowest = i;
        for (int64_t j = i + 1; j < n; j++) lowest = values[j] < values[lowest] ? j : lowest;
        for (int64_t j = 0; j < n; j++) swap_$F(vectors + i * n + j, vectors + lowest * n + j);
        swap_$F(values + i, values + lowest);
        values[i] *= scale;
    }
}
