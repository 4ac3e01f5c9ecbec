/* Matrix products: c[m, n] = sum over k of a[m, k] * b[k, n], or that added to c.
 *
 * Each routine forms `outputs` matrices, each a sum of `terms` products; a and b list the operands
 * of all terms of the first output, then of the second, and so on. The rows of c are contiguous.
 * A program calls them through functions of its own that fix all the sizes known to it. */

/* Beyond this many terms, a product is summed in pieces, for its accuracy and for the cache. */
#define DEPTH 256

/* Holds `block` rows by one or two vectors of c in registers. Rows past `height` repeat the last. */
INLINE void product_block_$F(int block, int vectors, int lanes, int64_t height, int terms, int64_t k,
                             const $T **a, int64_t a_start, int64_t a_row, int64_t a_column,
                             const $T **b, int64_t b_start, int64_t b_row,
                             $T *c, int64_t c_row, int accumulates) {
    $F sums[6][2];
    UNROLLED(i, block) UNROLLED(v, vectors) sums[i][v] = splat_$F(0);
    _Pragma("GCC unroll 1") for (int term = 0; term < terms; term++) {
        const $T *left = a[term] + a_start, *right = b[term] + b_start;
        _Pragma("GCC unroll 2") for (int64_t p = 0; p < k; p++, left += a_column, right += b_row)
            UNROLLED(i, block) {
                $T factor = left[least(i, height - 1) * a_row];
                UNROLLED(v, vectors) sums[i][v] += factor * load_$F(right + v * $LANES, $LANES);
            }
    }
    UNROLLED(i, block) if (i < height) UNROLLED(v, vectors) {
        $T *to = c + i * c_row + v * $LANES;
        store_$F(to, lanes, accumulates ? load_$F(to, lanes) + sums[i][v] : sums[i][v]);
    }
}

/* Lanes run along n. The rows of b are contiguous, and may be read up to a whole vector. */
INLINE void product_$F(int outputs, int terms, int64_t m, int64_t n, int64_t k,
                       const $T **a, int64_t a_row, int64_t a_column,
                       const $T **b, int64_t b_row, int64_t b_column,
                       const $T **c, int64_t c_row, int accumulates, int block) {
    int is_even = __builtin_constant_p(m) && m % block == 0;
    int is_shallow = __builtin_constant_p(k) && k <= DEPTH;
    for (int64_t p = 0; p == 0 || (!is_shallow && p < k); p += DEPTH)
        for (int64_t j = 0; j < n; j += n - j >= 2 * $LANES ? 2 * $LANES : $LANES)
            _Pragma("GCC unroll 1") for (int output = 0; output < outputs; output++)
                _Pragma("GCC unroll 1") for (int64_t i = 0; i < m; i += block) {
#define PRODUCT_BLOCK(vectors, lanes) product_block_$F( \
    block, vectors, lanes, is_even ? block : m - i, terms, is_shallow ? k : least(DEPTH, k - p), \
    a + output * terms, i * a_row + p * a_column, a_row, a_column, \
    b + output * terms, p * b_row + j * b_column, b_row, \
    ($T *)c[output] + i * c_row + j, c_row, accumulates || p > 0)
                    if (n - j >= 2 * $LANES) PRODUCT_BLOCK(2, $LANES);
                    else PRODUCT_BLOCK(1, (int)least($LANES, n - j));
#undef PRODUCT_BLOCK
                }
}

/* Adds neighbouring blocks of `distance` lanes: a's go to the even blocks, and b's to the odd. */
#define FOLD_$F(a, b, distance) { EXCHANGE_$F(a, b, distance) a += b; }

/* Puts the sums of the lanes of four vectors in the first `count` elements at `to`. */
INLINE void store_sums_$F($T *to, int64_t count, $F x[4], int accumulates) {
    $T sums[4];
    FOLD_$F(x[0], x[1], 1) FOLD_$F(x[2], x[3], 1)
    if ($LANES == 2) {
        memcpy(sums, &x[0], 2 * sizeof($T)), memcpy(sums + 2, &x[2], 2 * sizeof($T));
    } else {
        FOLD_$F(x[0], x[2], 2)
        JOIN_PARTNERS_$F(ADD, x[0], 8) JOIN_PARTNERS_$F(ADD, x[0], 4)
        if (count >= 4) {
            typedef $T Four __attribute__((vector_size(4 * sizeof($T)), aligned(sizeof($T)), may_alias));
            Four four = {x[0][0], x[0][1], x[0][2 % $LANES], x[0][3 % $LANES]};
            if (accumulates) four += *(Four *)to;
            *(Four *)to = four;
            return;
        }
        UNROLLED(j, 4) sums[j] = x[0][j % $LANES];
    }
    for (int j = 0; j < least(4, count); j++) to[j] = accumulates ? to[j] + sums[j] : sums[j];
}

/* Lanes run along k, where a and b are contiguous. Holds 3 by 4 elements of c in registers. */
INLINE void dot_products_$F(int outputs, int terms, int64_t m, int64_t n, int64_t k,
                            const $T **a, int64_t a_row, int64_t a_column,
                            const $T **b, int64_t b_row, int64_t b_column,
                            const $T **c, int64_t c_row, int accumulates) {
    for (int64_t j = 0; j < n; j += 4)
        _Pragma("GCC unroll 1") for (int output = 0; output < outputs; output++)
            _Pragma("GCC unroll 1") for (int64_t i = 0; i < m; i += 3) {
                int64_t height = __builtin_constant_p(m) && m % 3 == 0 ? 3 : m - i;
                int64_t width = __builtin_constant_p(n) && n % 4 == 0 ? 4 : n - j;
                $F sums[3][4];
                UNROLLED(r, 3) UNROLLED(s, 4) sums[r][s] = splat_$F(0);
                _Pragma("GCC unroll 1") for (int term = output * terms; term < (output + 1) * terms; term++)
                    FOR_VECTORS(p, 0, k, $LANES, {
                        $F left[3];
                        UNROLLED(r, 3) left[r] = load_$F(
                            a[term] + (i + least(r, height - 1)) * a_row + p * a_column, lanes);
                        UNROLLED(s, 4) {
                            $F right = load_$F(
                                b[term] + (j + least(s, width - 1)) * b_column + p * b_row, lanes);
                            UNROLLED(r, 3) sums[r][s] += left[r] * right;
                        }
                    })
                UNROLLED(r, 3) if (r < height)
                    store_sums_$F(($T *)c[output] + (i + r) * c_row + j, width, sums[r], accumulates);
            }
}

/* Through cblas_sgemm or cblas_dgemm. One stride of each operand is 1. */
ROUTINE void blas_product_$F(Call *call, int outputs, int terms, int64_t m, int64_t n, int64_t k,
                             const $T **a, int64_t a_row, int64_t a_column,
                             const $T **b, int64_t b_row, int64_t b_column,
                             const $T **c, int64_t c_row, int accumulates) {
    enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112 };
    typedef void Gemm(int, int, int, int64_t, int64_t, int64_t, $T, const $T *, int64_t,
                      const $T *, int64_t, $T, $T *, int64_t);
    int a_as_is = a_column == 1 && a_row >= k, b_as_is = b_column == 1 && b_row >= n;
    int64_t a_step = a_as_is ? a_row : a_column, b_step = b_as_is ? b_row : b_column;
    for (int term = 0; m > 0 && n > 0 && term < outputs * terms; term++)
        ((Gemm *)call->blas[sizeof($T) == 8])(
            ROW_MAJOR, a_as_is ? AS_IS : TRANSPOSED, b_as_is ? AS_IS : TRANSPOSED, m, n, k,
            1, a[term], a_step + !a_step, b[term], b_step + !b_step,
            accumulates || term % terms, ($T *)c[term / terms], c_row);
}
