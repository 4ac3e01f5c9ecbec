/* The eigenvalues and the singular values of a large matrix by all blocks, with Jacobi's rotations.
 *
 * A launch is a round, which turns pairs of indices that do not meet, and a sweep of rounds turns every
 * pair. The matrix's `flag` asked for this sweep, and `next_flag` asks for another. */

struct IndexPair {
    Index p, q;
};

/* The indices have one sum, modulo their number, which is rounded up to an even one. In an even round
 * two are left over, and make a pair too. */
INLINE IndexPair pair_in_round(Index pair, Index round, Index n) {
    const Index even = n + n % 2, p = (round / 2 + 1 + pair) % even, q = (round - p + even) % even;
    return {p, p == q ? round / 2 : q};
}

INLINE void eigh_start_$F(Index piece, int32_t *flag, int32_t *next_flag, $T *work, $T *vectors, $T *largest,
                          const $T *a, Index n) {
    const Index squares = squares_along(n);
    if (piece == squares * squares) { /* which even an empty matrix has */
        if (threadIdx.x == 0) *flag = n > 1, *next_flag = 0;
        return;
    }
    const Index row = piece / squares, column = piece % squares;
    const auto own = row_major(work, n, n).square(row, column), identity = row_major(vectors, n, n).square(row, column);
    const auto lower = row_major(a, n, n, -1);
    note_largest(largest, copy_square(own, (row < column ? lower.transposed() : lower).square(row, column)));
    FOR_SQUARE(i, j, own) {
        identity(i, j) = row == column && i == j;
        if (row == column && i < j) own(i, j) = own(j, i);
    }
}

/* A block takes the rows of 32 pairs and the columns of 32, from one half of `work` to the other. */
INLINE void eigh_round_$F(Index piece, Index round, int32_t *flag, int32_t *next_flag, $T *work, $T *vectors,
                          const $T *largest, Index n, int has_vectors) {
    __shared__ Rotation<$T> rotations[2][SQUARE];
    __shared__ IndexPair indices[2][SQUARE];
    if (piece == 0 && threadIdx.x == 0) *flag = 0;
    if (!isfinite(*largest)) return;
    const Index pairs = (n + 1) / 2, groups = squares_along(pairs);
    const Index first_row = piece / groups * SQUARE, first_column = piece % groups * SQUARE;
    const auto from = row_major(work + round % 2 * n * n, n, n), to = row_major(work + (1 - round % 2) * n * n, n, n);
    const auto basis = row_major(vectors, n, n);
    if (const int side = threadIdx.x / SQUARE, k = threadIdx.x % SQUARE; side < 2) {
        const Index pair = (side ? first_column : first_row) + k;
        const IndexPair at = indices[side][k] = pair_in_round(pair, round, n);
        const Crossing<$T> own(from, at, at);
        rotations[side][k] = jacobi_angle(own.pq, own.pp, own.qq);
        if (side == 0 && first_column == 0 && pair < pairs && rotations[0][k].is_needed) atomicOr(next_flag, 1);
    }
    __syncthreads();
    FOR_ELEMENTS(e, SQUARE * SQUARE) {
        const Index i = e / SQUARE, j = e % SQUARE, row = first_row + i, column = first_column + j;
        if (row >= pairs || column >= pairs) continue;
        const Rotation<$T> of_rows = rotations[0][i], of_columns = rotations[1][j];
        Crossing<$T> own(from, indices[0][i], indices[1][j]);
        /* The mirror image is rounded in the same order, so the matrix stays exactly symmetric. */
        if (row < column) own.turn_rows(of_rows), own.turn_columns(of_columns);
        else if (row > column) own.turn_columns(of_columns), own.turn_rows(of_rows);
        else if (of_rows.is_needed)
            own.pp -= of_rows.slope * own.pq, own.qq += of_rows.slope * own.pq, own.pq = own.qp = 0;
        own.store(to);
        if (!has_vectors || !of_rows.is_needed) continue;
        Crossing<$T> turned(basis, indices[0][i], indices[1][j]);
        turned.turn_rows(of_rows), turned.store(basis);
    }
}

/* The entries of a matrix in a pair of rows and a pair of columns. One index may lie outside it. */
template <class T> struct Crossing {
    IndexPair rows, columns;
    T pp, pq, qp, qq;
    INLINE Crossing(Submatrix<T> a, IndexPair rows, IndexPair columns) : rows(rows), columns(columns) {
        auto at = [=](Index i, Index j) { return a.has(i, j) ? a(i, j) : 0; };
        pp = at(rows.p, columns.p), pq = at(rows.p, columns.q), qp = at(rows.q, columns.p), qq = at(rows.q, columns.q);
    }
    INLINE void turn_rows(Rotation<T> rotation) { rotation.turn(pp, qp), rotation.turn(pq, qq); }
    INLINE void turn_columns(Rotation<T> rotation) { rotation.turn(pp, pq), rotation.turn(qp, qq); }
    INLINE void store(Submatrix<T> a) const {
        auto put = [=](Index i, Index j, T x) { if (a.has(i, j)) a(i, j) = x; };
        put(rows.p, columns.p, pp), put(rows.p, columns.q, pq), put(rows.q, columns.p, qp), put(rows.q, columns.q, qq);
    }
};

/* A warp puts an eigenvalue and its vector in their place. */
INLINE void eigh_finish_$F(Index piece, $T *sorted, $T *values, const $T *work, const $T *vectors, const $T *largest,
                           Index n, int has_vectors) {
    const Index i = warp_number(piece);
    if (i >= n) return;
    const $T value = work[i * n + i];
    const bool is_finite = isfinite(*largest);
    int32_t place = 0;
    FOR_WARP_ELEMENTS(j, 0, n) place += merges_before(work[j * n + j], value, j < i);
    place = across_warp(ADD, place);
    if (threadIdx.x % 32 == 0) values[place] = is_finite ? value : ($T)NAN;
    if (has_vectors) FOR_WARP_ELEMENTS(j, 0, n) sorted[place * n + j] = is_finite ? vectors[i * n + j] : ($T)NAN;
}

/* Scales the matrix so that no square overflows, and starts `turns` as the identity. */
INLINE void svd_start_$F(Index piece, int32_t *flag, int32_t *next_flag, $T *columns, $T *turns, const $T *largest,
                         Index m, Index n, Index count) {
    const Index start = piece * SQUARE * SQUARE;
    const $T scale = binary_scale(*largest);
    if (piece == 0 && threadIdx.x == 0) *flag = isfinite(*largest), *next_flag = 0;
    FOR_ELEMENTS(i, least(SQUARE * SQUARE, m * n - start)) {
        const Index e = start + i;
        columns[e] /= scale;
        if (e < count * n) turns[e] = e / n == e % n;
    }
}

/* A warp makes a pair of columns orthogonal. A matrix that is not finite gets no further sweep. */
INLINE void svd_round_$F(Index piece, Index round, int32_t *flag, int32_t *next_flag, $T *columns, $T *turns,
                         const $T *largest, Index n, Index count) {
    if (piece == 0 && threadIdx.x == 0) *flag = 0;
    const IndexPair at = pair_in_round(warp_number(piece), round, n);
    if (2 * warp_number(piece) >= n || at.p == n || at.q == n || !isfinite(*largest)) return;
    if (!orthogonalise_pair(columns, turns, at.p, at.q, n, count) && threadIdx.x % 32 == 0) atomicOr(next_flag, 1);
}

INLINE void svd_lengths_$F(Index piece, $T *lengths, const $T *columns, Index n) {
    const Index j = warp_number(piece);
    if (j < n) measure_column(lengths + j, columns + j * n, n);
}

/* If a flag is still set, the sweeps ran out. */
INLINE void svd_order_$F(Index piece, const int32_t *flag, const int32_t *next_flag, $T *values, $T *right,
                         const $T *lengths, const $T *turns, const $T *largest, Index n, Index count) {
    const Index j = warp_number(piece);
    if (j >= n) return;
    if (isfinite(*largest) && !*flag && !*next_flag) {
        place_singular_value(values, right, lengths, turns, binary_scale(*largest), j, n, count);
    } else {
        if (threadIdx.x % 32 == 0) values[j] = NAN;
        FOR_WARP_ELEMENTS(i, 0, count) right[j * n + i] = NAN;
    }
}

/* The scaled matrix times each right vector. */
INLINE void svd_images_$F(Index piece, $T *columns, const $T *right, const $T *a, const $T *largest, Index m, Index n) {
    const Index row = piece % squares_along(m), column = piece / squares_along(m);
    const auto own = row_major(columns, n, m).square(column, row);
    FOR_SQUARE(i, j, own) own(i, j) = 0;
    __syncthreads();
    for (Index k = 0; k < squares_along(n); k++)
        add_square_product(own.transposed(), row_major(a, m, n).square(row, k),
                           row_major(right, n, n).square(column, k).transposed(), binary_scale(*largest));
}

/* Where a reflection has turned a left vector round, the right one follows. */
INLINE void svd_signs_$F(Index piece, $T *right, const $T *r, Index n) {
    const Index j = warp_number(piece);
    if (j < n && r[j * n + j] < 0) FOR_WARP_ELEMENTS(i, 0, n) right[j * n + i] = -right[j * n + i];
}
