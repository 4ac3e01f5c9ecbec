/* Matrix products: c[m, n] = sum over k of a[m, k] * b[k, n], or that added to c.
 *
 * Each routine forms `outputs` matrices, each a sum of `terms` products; a and b list the operands
 * of all terms of the first output, then of the second, and so on. The rows of c are contiguous.
 * If `masked` has the bit 1, the zeros of a cancel even NaN and infinity; with the bit 2, b's do.
 * A program calls them through functions of its own that fix all the sizes known to it. */

/* Beyond this many terms, a product is summed in pieces, for its accuracy and for the cache. */
#define DEPTH 256

#define ROLLED _Pragma("GCC unroll 1")

#define IS_MULTIPLE(size, block) (__builtin_constant_p(size) && (size) % (block) == 0)

/* One product again, after the ordinary one gave NaN, leaving out the terms of masked zeros. */
ROUTINE void masked_product_$F(int masked, int terms, int64_t m, int64_t n, int64_t k,
                               const $T **a, int64_t a_start, int64_t a_row, int64_t a_column,
                               const $T **b, int64_t b_start, int64_t b_row, int64_t b_column,
                               $T *c, int64_t c_row, int accumulates) {
    for (int64_t i = 0; i < m; i += 4)
        for (int64_t j = 0; j < n; j += $LANES) {
            int lanes = (int)least($LANES, n - j);
            $F sums[4] = {0};
            for (int term = 0; term < terms; term++)
                for (int64_t p = 0; p < k; p++) {
                    const $T *from = b[term] + b_start + p * b_row + j * b_column;
                    $F right = b_column == 1 ? load_$F(from, lanes) : load_strided_$F(from, b_column, lanes);
                    $M is_live = masked & 2 ? ($M)(right != 0) : splat_$M(-1);
                    UNROLLED(r, 4) {
                        $T left = a[term][a_start + least(i + r, m - 1) * a_row + p * a_column];
                        sums[r] += ($F)(($M)(left * right) & is_live & -(left != 0 || !(masked & 1)));
                    }
                }
            for (int r = 0; r < least(4, m - i); r++) {
                $T *to = c + (i + r) * c_row + j;
                store_$F(to, lanes, accumulates ? load_$F(to, lanes) + sums[r] : sums[r]);
            }
        }
}

/* What lies past the live lanes is cleared: it may be anything, and subnormals are slow. */
INLINE $F load_padded_$F(const $T *from, int lanes) {
    if (__builtin_constant_p(lanes) && lanes == $LANES) return load_$F(from, $LANES);
    return ($F)(($M)load_$F(from, $LANES) & ($M)(lane_numbers_$M() < lanes));
}

#define LANES_OF_$F(v, vectors, lanes) (v + 1 < vectors ? $LANES : lanes)

/* Holds `block` rows by one or two vectors of c in registers, the last of which has `lanes` live.
 * Rows past `height` repeat the last. */
INLINE void product_block_$F(int block, int vectors, int lanes, int64_t height, int terms, int64_t k,
                             const $T **a, int64_t a_start, int64_t a_row, int64_t a_column,
                             const $T **b, int64_t b_start, int64_t b_row,
                             $T *c, int64_t c_row, int accumulates, int masked) {
    $F sums[6][2];
    UNROLLED(i, block) UNROLLED(v, vectors) sums[i][v] = splat_$F(0);
    ROLLED for (int term = 0; term < terms; term++) {
        const $T *left = a[term] + a_start, *right = b[term] + b_start;
        _Pragma("GCC unroll 2") for (int64_t p = 0; p < k; p++, left += a_column, right += b_row)
            UNROLLED(i, block) {
                $T factor = left[least(i, height - 1) * a_row];
                UNROLLED(v, vectors)
                    sums[i][v] = muladd_$F(
                        factor, load_padded_$F(right + v * $LANES, LANES_OF_$F(v, vectors, lanes)), sums[i][v]);
            }
    }
    if (masked) {
        $M is_nan = splat_$M(0);
        UNROLLED(i, block) UNROLLED(v, vectors) is_nan |= ($M)(sums[i][v] != sums[i][v]);
        if (any_$M(is_nan)) {
            masked_product_$F(masked, terms, least(block, height), (vectors - 1) * $LANES + lanes, k, a,
                              a_start, a_row, a_column, b, b_start, b_row, 1, c, c_row, accumulates);
            return;
        }
    }
    UNROLLED(i, block) if (i < height) UNROLLED(v, vectors) {
        $T *to = c + i * c_row + v * $LANES;
        const int live = LANES_OF_$F(v, vectors, lanes);
        store_$F(to, live, accumulates ? load_$F(to, live) + sums[i][v] : sums[i][v]);
    }
}

/* Lanes run along n. The rows of b are contiguous, and may be read up to a whole vector. */
INLINE void product_$F(int outputs, int terms, int64_t m, int64_t n, int64_t k,
                       const $T **a, int64_t a_row, int64_t a_column,
                       const $T **b, int64_t b_row, int64_t b_column,
                       const $T **c, int64_t c_row, int accumulates, int masked, int block) {
    int is_shallow = __builtin_constant_p(k) && k <= DEPTH;
    /* A fixed width ends in one block of fixed lanes, which needs no masked stores: those are slow. */
    const int is_fixed = __builtin_constant_p(n), rest = n % (2 * $LANES);
    for (int64_t p = 0; p == 0 || (!is_shallow && p < k); p += DEPTH)
        for (int64_t j = 0; j < n; j += is_fixed || n - j >= 2 * $LANES ? 2 * $LANES : $LANES)
            ROLLED for (int output = 0; output < outputs; output++)
                ROLLED for (int64_t i = 0; i < m; i += block) {
#define PRODUCT_BLOCK(vectors, lanes) product_block_$F( \
    block, vectors, lanes, IS_MULTIPLE(m, block) ? block : m - i, terms, is_shallow ? k : least(DEPTH, k - p), \
    a + output * terms, i * a_row + p * a_column, a_row, a_column, \
    b + output * terms, p * b_row + j * b_column, b_row, \
    ($T *)c[output] + i * c_row + j, c_row, accumulates || p > 0, masked)
                    if (n - j >= 2 * $LANES) PRODUCT_BLOCK(2, $LANES);
                    else if (is_fixed && rest > $LANES) PRODUCT_BLOCK(2, rest - $LANES);
                    else PRODUCT_BLOCK(1, is_fixed ? rest : (int)least($LANES, n - j));
#undef PRODUCT_BLOCK
                }
}

/* Adds neighbouring blocks of `distance` lanes: a's go to the even blocks, and b's to the odd. */
#define FOLD_$F(a, b, distance) { \
    $F moving = SHUFFLE_$F(b, a, EACH_$LANES(ODD_FROM_SECOND, (distance) % $LANES, $LANES)); \
    a = SHUFFLE_$F(a, b, EACH_$LANES(ODD_FROM_SECOND, (distance) % $LANES, $LANES)) \
        + SHUFFLE_$F(moving, moving, EACH_$LANES(PARTNER, (distance) % $LANES)); \
}

#define ODD_FROM_SECOND(lane, distance, width) (lane & distance ? width + lane : lane)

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

/* Stops GCC from loading a value again for each instruction that uses it. */
#if X86_BITS
#define IN_REGISTER(x) __asm__("" : "+v"(x))
#else
#define IN_REGISTER(x)
#endif

INLINE void dot_step_$F($F sums[3][4], int lanes, const $T *a, int64_t a_row, int64_t height,
                        const $T *b, int64_t b_column, int64_t width) {
    $F left[3];
    UNROLLED(i, 3) {
        left[i] = load_$F(a + least(i, height - 1) * a_row, lanes);
        IN_REGISTER(left[i]);
    }
    UNROLLED(j, 4) {
        $F right = load_$F(b + least(j, width - 1) * b_column, lanes);
        IN_REGISTER(right);
        UNROLLED(i, 3) sums[i][j] = muladd_$F(left[i], right, sums[i][j]);
    }
}

/* The sums of `dot_block` again, leaving out the terms of masked zeros. */
ROUTINE void masked_dots_$F($F sums[3][4], int masked, int64_t height, int64_t width, int terms, int64_t k,
                            const $T **a, int64_t a_start, int64_t a_row,
                            const $T **b, int64_t b_start, int64_t b_column) {
    $M a_counts = splat_$M(masked & 1 ? 0 : -1), b_counts = splat_$M(masked & 2 ? 0 : -1);
    for (int i = 0; i < 3; i++) {
        $F row[4] = {0};
        for (int term = 0; term < terms; term++)
            FOR_VECTORS(p, 0, k, $LANES, {
                $F left = load_$F(a[term] + a_start + least(i, height - 1) * a_row + p, lanes);
                UNROLLED(j, 4) {
                    $F right = load_$F(b[term] + b_start + least(j, width - 1) * b_column + p, lanes);
                    $M is_live = (a_counts | ($M)(left != 0)) & (b_counts | ($M)(right != 0));
                    row[j] += ($F)(($M)(left * right) & is_live);
                }
            })
        UNROLLED(j, 4) sums[i][j] = row[j];
    }
}

/* Holds 3 by 4 elements of c in registers, a vector for each. */
INLINE void dot_block_$F(int64_t height, int64_t width, int terms, int64_t k,
                         const $T **a, int64_t a_start, int64_t a_row,
                         const $T **b, int64_t b_start, int64_t b_column,
                         $T *c, int64_t c_row, int accumulates, int masked) {
    $F sums[3][4];
    UNROLLED(i, 3) UNROLLED(j, 4) sums[i][j] = splat_$F(0);
    int64_t whole = k & -$LANES;
    ROLLED for (int term = 0; term < terms; term++) {
        const $T *left = a[term] + a_start, *right = b[term] + b_start, *end = left + whole;
        for (; left != end; left += $LANES, right += $LANES)
            dot_step_$F(sums, $LANES, left, a_row, height, right, b_column, width);
    }
    if (__builtin_expect(whole < k, 0))
        ROLLED for (int term = 0; term < terms; term++)
            dot_step_$F(sums, k % $LANES, a[term] + a_start + whole, a_row, height,
                        b[term] + b_start + whole, b_column, width);
    if (masked) {
        $M is_nan = splat_$M(0);
        UNROLLED(i, 3) UNROLLED(j, 4) is_nan |= ($M)(sums[i][j] != sums[i][j]);
        if (any_$M(is_nan)) {
            $F again[3][4];
            masked_dots_$F(again, masked, height, width, terms, k, a, a_start, a_row, b, b_start, b_column);
            UNROLLED(i, 3) UNROLLED(j, 4) sums[i][j] = again[i][j];
        }
    }
    UNROLLED(i, 3) if (i < height) store_sums_$F(c + i * c_row, width, sums[i], accumulates);
}

/* Lanes run along k, where a and b are contiguous. */
INLINE void dot_products_$F(int outputs, int terms, int64_t m, int64_t n, int64_t k,
                            const $T **a, int64_t a_row, int64_t a_column,
                            const $T **b, int64_t b_row, int64_t b_column,
                            const $T **c, int64_t c_row, int accumulates, int masked) {
    (void)a_column, (void)b_row;
    ROLLED for (int64_t j = 0; j < n; j += 4)
        ROLLED for (int output = 0; output < outputs; output++)
            ROLLED for (int64_t i = 0; i < m; i += 3) {
                int64_t height = IS_MULTIPLE(m, 3) ? 3 : m - i, width = IS_MULTIPLE(n, 4) ? 4 : n - j;
#define DOT_BLOCK(height, width) dot_block_$F( \
    height, width, terms, k, a + output * terms, i * a_row, a_row, \
    b + output * terms, j * b_column, b_column, ($T *)c[output] + i * c_row + j, c_row, accumulates, masked)
                if (height >= 3 && width >= 4) DOT_BLOCK(3, 4);
                else DOT_BLOCK(height, width);
#undef DOT_BLOCK
            }
}

/* Whether `lines` runs of `length` elements, which start `step` apart, are all finite. */
ROUTINE int is_finite_matrix_$F(const $T *x, int64_t lines, int64_t length, int64_t step) {
    $M is_not = splat_$M(0);
    for (int64_t i = 0; i < lines; i++)
        for (int64_t j = 0; j < length; j += $LANES) {
            $F part = load_$F(x + i * step + j, (int)least($LANES, length - j));
            is_not |= ($M)(part - part != 0);
        }
    return !any_$M(is_not);
}

/* One product through cblas_sgemm or cblas_dgemm, whose operands have these steps between lines. */
ROUTINE void gemm_$F(Call *call, int64_t m, int64_t n, int64_t k, const $T *a, int a_as_is, int64_t a_step,
                     const $T *b, int b_as_is, int64_t b_step, $T *c, int64_t c_row, int adds) {
    enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112 };
    typedef void Gemm(int, int, int, int64_t, int64_t, int64_t, $T, const $T *, int64_t,
                      const $T *, int64_t, $T, $T *, int64_t);
    ((Gemm *)call->blas[sizeof($T) == 8])(
        ROW_MAJOR, a_as_is ? AS_IS : TRANSPOSED, b_as_is ? AS_IS : TRANSPOSED, m, n, k,
        1, a, a_step + !a_step, b, b_step + !b_step, adds, c, c_row);
}

/* Through the BLAS. One stride of each operand is 1. */
INLINE void blas_product_$F(Call *call, int outputs, int terms, int64_t m, int64_t n, int64_t k,
                            const $T **a, int64_t a_row, int64_t a_column,
                            const $T **b, int64_t b_row, int64_t b_column,
                            const $T **c, int64_t c_row, int accumulates, int masked) {
    int a_as_is = a_column == 1 && a_row >= k, b_as_is = b_column == 1 && b_row >= n;
    int64_t a_step = a_as_is ? a_row : a_column, b_step = b_as_is ? b_row : b_column;
    ROLLED for (int term = 0; m > 0 && n > 0 && term < outputs * terms; term++) {
        $T *to = ($T *)c[term / terms];
        int adds = accumulates || term % terms;
        if ((masked & 1 && !is_finite_matrix_$F(b[term], b_as_is ? k : n, b_as_is ? n : k, b_step))
            || (masked & 2 && !is_finite_matrix_$F(a[term], a_as_is ? m : k, a_as_is ? k : m, a_step)))
            masked_product_$F(masked, 1, m, n, k, a + term, 0, a_row, a_column,
                              b + term, 0, b_row, b_column, to, c_row, adds);
        else
            gemm_$F(call, m, n, k, a[term], a_as_is, a_step, b[term], b_as_is, b_step, to, c_row, adds);
    }
}
