/* Cholesky's and the LU factorisation of a large matrix, and triangular solves, by all blocks.
 *
 * Each step finishes a panel one square wide, and subtracts its product from all that comes after. */

/* A square on the diagonal, which all earlier panels have reached. */
template <class T> INLINE void cholesky_square(Submatrix<T> square) {
    __shared__ T own[SQUARE * SQUARE];
    FOR_SQUARE(i, j, square) own[i * square.width + j] = square(i, j);
    __syncthreads();
    cholesky_block(own, own, square.width);
    FOR_SQUARE(i, j, square) square(i, j) = own[i * square.width + j];
}

INLINE void cholesky_start_$F(Index piece, $T *factor, const $T *a, Index n) {
    const Index i = piece / squares_along(n), j = piece % squares_along(n);
    copy_square(row_major(factor, n, n).square(i, j), row_major(a, n, n, -1).square(i, j));
    if (piece == 0) cholesky_square(row_major(factor, n, n).square(0, 0));
}

/* Four of the rows below the diagonal's square. */
INLINE void cholesky_panel_$F(Index piece, Index step, $T *factor, Index n) {
    const auto whole = row_major(factor, n, n);
    const Index row = (step + 1) * SQUARE + 4 * piece;
    if (row < n) apply_triangle(whole.from(row, step * SQUARE, 4, SQUARE), whole.square(step, step), true, false, true);
}

INLINE void cholesky_update_$F(Index piece, Index step, $T *factor, Index n) {
    const auto whole = row_major(factor, n, n);
    const Index rest = squares_along(n) - step - 1, i = step + 1 + piece / rest, j = step + 1 + piece % rest;
    if (piece >= rest * rest || j > i) return;
    add_square_product(whole.square(i, j), whole.square(i, step), whole.square(j, step).transposed(), ($T)-1);
    if (piece == 0) cholesky_square(whole.square(i, j));
}

/* Any failure has made the last entry NaN. All read that one, so none writes it. */
INLINE void cholesky_finish_$F(Index piece, $T *factor, Index n) {
    const auto own = row_major(factor, n, n).square(piece / squares_along(n), piece % squares_along(n));
    const $T *last = factor + n * n - 1;
    if (*last != *last) FOR_SQUARE(i, j, own) if (&own(i, j) != last) own(i, j) = NAN;
}

/* The last piece has no square, so that even an empty matrix gets its sign. */
INLINE void lu_start_$F(Index piece, $T *factors, $S *order, $T *sign, const $T *a, Index n) {
    const Index squares = squares_along(n);
    if (piece == squares * squares) return start_order(order, sign, n);
    const Index i = piece / squares, j = piece % squares;
    copy_square(row_major(factors, n, n).square(i, j), row_major(a, n, n).square(i, j));
}

/* The panel is some rows. Each pivot depends on the one before, so one block finds them all. */
INLINE void lu_panel_$F(Index, Index step, $T *factors, $S *order, $T *sign, int64_t *pivots, Index n) {
    eliminate_rows(factors, order, sign, pivots, n, step * SQUARE, least((step + 1) * SQUARE, n));
}

/* Four of the other rows exchange their entries as the panel's did. Those below it get their part of L. */
INLINE void lu_exchange_$F(Index piece, Index step, $T *factors, const int64_t *pivots, Index n) {
    const auto whole = row_major(factors, n, n);
    const Index first = 4 * piece, row = first + threadIdx.x, start = step * SQUARE;
    if (first / SQUARE == step) return;
    if (row < least(first + 4, n))
        for (Index k = start; k < least(start + SQUARE, n); k++) exchange(whole(row, k), whole(row, pivots[k]));
    if (first > start)
        apply_triangle(whole.from(first, start, 4, SQUARE), whole.square(step, step).transposed(), true, true, true);
}

INLINE void lu_update_$F(Index piece, Index step, $T *factors, Index n) {
    const auto whole = row_major(factors, n, n);
    const Index rest = squares_along(n) - step - 1;
    if (piece >= rest * rest) return;
    const Index i = step + 1 + piece / rest, j = step + 1 + piece % rest;
    add_square_product(whole.square(i, j), whole.square(i, step), whole.square(step, j), ($T)-1);
}

/* A triangle that is applied to `count` rows, as for `triangular_block`. A piece has a square of those:
 * that in row `group` of their squares, and in the column that comes `nth` from the triangle's tip. */
template <class T> struct TrianglePiece {
    Submatrix<const T> a;
    bool is_lower;
    Index group, nth;
    INLINE TrianglePiece(Index piece, const T *entries, Index n, Index count, bool transposed, bool lower)
        : a(transposed ? row_major(entries, n, n).transposed() : row_major(entries, n, n)),
          is_lower(lower != transposed), group(piece % squares_along(count)), nth(piece / squares_along(count)) {}
    INLINE Index column(Index k) const { return is_lower ? k : squares_along(a.width) - 1 - k; }
    template <class U> INLINE Submatrix<U> of(Submatrix<U> x, Index k) const { return x.square(group, column(k)); }
    /* What takes the kth square of the rows to the piece's own. */
    INLINE Submatrix<const T> from(Index k) const { return a.square(column(nth), column(k)).transposed(); }
    INLINE void apply_diagonal(Submatrix<T> x, bool is_unit, bool inverts) const {
        apply_triangle(of(x, nth), a.square(column(nth), column(nth)), is_lower, is_unit, inverts);
    }
};

template <class T> INLINE void clear_outside_part(Submatrix<T> square) {
    FOR_SQUARE(i, j, square) if (!square.has(i, j)) square(i, j) = 0;
}

#define TRIANGLE_OPTIONS Index n, Index count, int transposed, int lower, int unit, int part

INLINE void triangular_product_$F(Index piece, $T *results, const $T *a, const $T *vectors, TRIANGLE_OPTIONS) {
    const TrianglePiece<$T> own(piece, a, n, count, transposed, lower);
    const auto x = row_major(results, count, n), kept = own.of(row_major(results, count, n, part), own.nth);
    const auto b = row_major(vectors, count, n, part);
    copy_square(kept, own.of(b, own.nth));
    own.apply_diagonal(x, unit, false);
    for (Index k = 0; k < own.nth; k++) add_square_product(kept, own.of(b, k), own.from(k), ($T)1);
    clear_outside_part(kept);
}

/* It solves for the first unknowns. If the matrix is singular they are NaN, which reaches all the others. */
INLINE void triangular_start_$F(Index piece, $T *results, const $T *a, const $T *vectors, TRIANGLE_OPTIONS) {
    const TrianglePiece<$T> own(piece, a, n, count, transposed, lower);
    const auto x = row_major(results, count, n), square = own.of(x, own.nth);
    copy_square(square, own.of(row_major(vectors, count, n, part), own.nth));
    if (own.nth > 0) return;
    own.apply_diagonal(x, unit, true);
    bool is_regular = true;
    if (!unit) ROLLED FOR_ELEMENTS(i, n) is_regular &= a[i * n + i] != 0;
    if (!holds_in_block(is_regular)) FOR_SQUARE(i, j, square) square(i, j) = NAN;
}

/* The unknowns that come next have then had all their terms, and are solved for. */
INLINE void triangular_update_$F(Index piece, Index step, $T *results, const $T *a, TRIANGLE_OPTIONS) {
    const TrianglePiece<$T> own(piece + (step + 1) * squares_along(count), a, n, count, transposed, lower);
    const auto x = row_major(results, count, n);
    if (own.nth >= squares_along(n)) return;
    add_square_product(own.of(x, own.nth), own.of(x, step), own.from(step), ($T)-1);
    if (own.nth == step + 1) own.apply_diagonal(x, unit, true);
}

INLINE void triangular_cut_$F(Index piece, $T *results, Index n, Index count, int part) {
    clear_outside_part(row_major(results, count, n, part).square(piece / squares_along(n), piece % squares_along(n)));
}
