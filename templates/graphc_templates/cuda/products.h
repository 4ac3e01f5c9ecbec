/* Matrix products: c[m, n] = sum over k of a[m, k] * b[k, n], or that added to c.
 *
 * Each routine forms as many matrices as c lists, each a sum of equally many terms; a and b list
 * the operands of all terms of the first, then of the second, and so on. Rows of c are contiguous.
 * If `masked` has the bit 1, the zeros of a cancel even NaN and infinity; with the bit 2, b's do. */

/* An entry of a short list. Indexing would send the list from registers to local memory. */
template <class T, int N> INLINE const T *entry(const T *const (&list)[N], int position) {
    const T *found = list[0];
    UNROLLED(i, N) if (i == position) found = list[i];
    return found;
}

template <class T> INLINE T add_term(T sum, T left, T right, int masked) {
    return (masked & 1 && left == 0) || (masked & 2 && right == 0) ? sum : fma(left, right, sum);
}

/* Within a tile. Each thread forms ROWS by COLUMNS elements, neighbours having neighbouring
 * columns; elements past an edge repeat the last. */
template <int ROWS, int COLUMNS, class T, int OPERANDS, int OUTPUTS>
INLINE void product_in_patches(Index m, Index n, Index k,
                               const T *const (&a)[OPERANDS], Index a_row, Index a_column,
                               const T *const (&b)[OPERANDS], Index b_row, Index b_column,
                               const T *const (&c)[OUTPUTS], Index c_row, int accumulates, int masked) {
    constexpr int TERMS = OPERANDS / OUTPUTS;
    Index down = (m + ROWS - 1) / ROWS, along = (n + COLUMNS - 1) / COLUMNS;
    FOR_ELEMENTS(patch, OUTPUTS * down * along) {
        Index output = patch / (down * along), i = patch / along % down * ROWS, j = patch % along;
        T sums[ROWS][COLUMNS] = {};
        UNROLLED(term, TERMS) {
            const T *left = entry(a, output * TERMS + term), *right = entry(b, output * TERMS + term);
            for (Index start = 0; start < k; start += 256) {
                T run[ROWS][COLUMNS] = {};
                _Pragma("unroll 4") for (Index p = start; p < least(start + 256, k); p++)
                    UNROLLED(r, ROWS) UNROLLED(s, COLUMNS)
                        run[r][s] = add_term(
                            run[r][s], left[minimum<Index>(i + r, m - 1) * a_row + p * a_column],
                            right[p * b_row + minimum<Index>(j + s * along, n - 1) * b_column], masked);
                UNROLLED(r, ROWS) UNROLLED(s, COLUMNS) sums[r][s] += run[r][s];
            }
        }
        UNROLLED(r, ROWS) UNROLLED(s, COLUMNS) if (i + r < m && j + s * along < n) {
            T *to = (T *)entry(c, output) + (i + r) * c_row + j + s * along;
            *to = accumulates ? *to + sums[r][s] : sums[r][s];
        }
    }
}

/* Large ones, in squares of 64 that pass through shared memory. The block takes every `step`-th
 * square from the `first`. */
template <class T, int OPERANDS, int OUTPUTS>
INLINE void product_in_squares(Index first, Index step, Index m, Index n, Index k,
                               const T *const (&a)[OPERANDS], Index a_row, Index a_column,
                               const T *const (&b)[OPERANDS], Index b_row, Index b_column,
                               const T *const (&c)[OUTPUTS], Index c_row, int accumulates, int masked) {
    constexpr int SIDE = 64, DEPTH = 16, TERMS = OPERANDS / OUTPUTS;
    __shared__ T left[DEPTH][SIDE + 1], right[DEPTH][SIDE + 1];
    Index down = (m + SIDE - 1) / SIDE, along = (n + SIDE - 1) / SIDE;
    int x = threadIdx.x % 16, y = threadIdx.x / 16;
    for (Index square = first; square < OUTPUTS * down * along; square += step) {
        Index output = square / (down * along), i = square / along % down * SIDE, j = square % along * SIDE;
        T sums[4][4] = {};
        for (int term = output * TERMS; term < (output + 1) * TERMS; term++)
            for (Index p = 0; p < k; p += DEPTH) {
                load_panel(left, entry(a, term) + i * a_row + p * a_column, m - i, a_row, k - p, a_column);
                load_panel(right, entry(b, term) + p * b_row + j * b_column, n - j, b_column, k - p, b_row);
                __syncthreads();
                T run[4][4] = {};
                UNROLLED(q, DEPTH) UNROLLED(r, 4) UNROLLED(s, 4)
                    run[r][s] = add_term(run[r][s], left[q][y + 16 * r], right[q][x + 16 * s], masked);
                UNROLLED(r, 4) UNROLLED(s, 4) sums[r][s] += run[r][s];
                __syncthreads();
            }
        UNROLLED(r, 4) UNROLLED(s, 4) if (i + y + 16 * r < m && j + x + 16 * s < n) {
            T *to = (T *)entry(c, output) + (i + y + 16 * r) * c_row + j + x + 16 * s;
            *to = accumulates ? *to + sums[r][s] : sums[r][s];
        }
    }
}

/* Threads run along whichever side is contiguous. What lies past an edge is zero. */
template <class T, int DEPTH, int PITCH>
INLINE void load_panel(T (&panel)[DEPTH][PITCH], const T *from, Index side, Index side_stride,
                       Index depth, Index depth_stride) {
    constexpr int SIDE = PITCH - 1;
    FOR_ELEMENTS(element, DEPTH * SIDE) {
        int p = depth_stride == 1 ? element % DEPTH : element / SIDE;
        int i = depth_stride == 1 ? element / DEPTH : element % SIDE;
        panel[p][i] = p < depth && i < side ? from[i * side_stride + p * depth_stride] : 0;
    }
}

#define product_$F(rows, columns, ...) product_in_patches<rows, columns, $T>(__VA_ARGS__)

#define tiled_product_$F(...) product_in_squares<$T>(0, 1, __VA_ARGS__)

#define grid_product_$F(...) product_in_squares<$T>(blockIdx.x, gridDim.x, __VA_ARGS__)
