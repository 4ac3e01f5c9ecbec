/* What matrices.h offers, with a matrix in each lane: every entry is a vector.
 *
 * Entries of operands and results are `pitch` numbers apart, or adjacent if that is 0. Branches
 * only skip work that changes no lane, so a result does not depend on the other lanes. */

/* The distance between entries, in vectors. */
#define STEP_$F(pitch) ((pitch) ? (pitch) / $LANES : 1)

#define LIVE_LANE(lane, from, stride, last) (from)[least(lane, last) * stride]

/* Copies `count` entries into lanes. They lie `step` apart, and those of the next lane `stride`
 * further on. The lanes after the `live` ones repeat the last of those. */
ROUTINE void to_lanes_$V($T *to, const $T *from, int64_t pitch, int64_t step, int64_t stride,
                         int64_t count, int64_t live) {
    pitch = pitch ? pitch : $LANES;
    if (live == 1 || stride == 0)
        for (int64_t i = 0; i < count; i++) store_$V(to + i * pitch, $LANES, splat_$V(from[i * step]));
    else if (live >= $LANES && stride == 1)
        for (int64_t i = 0; i < count; i++) store_$V(to + i * pitch, $LANES, load_$V(from + i * step, $LANES));
    else if (live >= $LANES && step == 1 && count >= $LANES)
        for (int64_t next = 0; next < count; next += $LANES) {
            int64_t i = least(next, count - $LANES);
            transpose_square_$V(to + i * pitch, pitch, from + i, stride);
        }
    else
        for (int64_t i = 0; i < count; i++)
            store_$V(to + i * pitch, $LANES, ($V){EACH_$LANES(LIVE_LANE, from + i * step, stride, live - 1)});
}

/* Copies the live lanes back. */
ROUTINE void from_lanes_$V($T *to, const $T *from, int64_t pitch, int64_t step, int64_t stride,
                           int64_t count, int64_t live) {
    pitch = pitch ? pitch : $LANES;
    if (live >= $LANES && stride == 1)
        for (int64_t i = 0; i < count; i++) store_$V(to + i * step, $LANES, load_$V(from + i * pitch, $LANES));
    else if (live >= $LANES && step == 1 && count >= $LANES)
        for (int64_t next = 0; next < count; next += $LANES) {
            int64_t i = least(next, count - $LANES);
            transpose_square_$V(to + i, stride, from + i * pitch, pitch);
        }
    else
        for (int64_t lane = 0; lane < least(live, $LANES); lane++)
            for (int64_t i = 0; i < count; i++) to[lane * stride + i * step] = from[i * pitch + lane];
}

/* Takes from each of four sums the product of `x` with a row of `m`. Rows after the `last` repeat it. */
INLINE void less_four_products_$F($F sums[4], const $F *x, int64_t x_step, const $F *m, int64_t next,
                                  int64_t step, int64_t last, int64_t depth) {
    for (int64_t p = 0; p < depth; p++, x += x_step, m += step) {
        $F factor = *x;
        UNROLLED(r, 4) sums[r] = muladd_$F(-factor, m[least(r, last) * next], sums[r]);
    }
}

/* y -= m x, for a matrix of `count` rows and `depth` columns. */
INLINE void less_product_$F($F *y, int64_t y_step, const $F *x, int64_t x_step, const $F *m,
                            int64_t next, int64_t step, int64_t count, int64_t depth) {
    for (int64_t last = count - 1; last >= 0; last -= 4, y += 4 * y_step, m += 4 * next) {
        $F sums[4];
        UNROLLED(r, 4) sums[r] = y[least(r, last) * y_step];
        less_four_products_$F(sums, x, x_step, m, next, step, last, depth);
        UNROLLED(r, 4) y[least(r, last) * y_step] = sums[r];
    }
}

ROUTINE void lanes_cholesky_$F($T *result, $T *operand, int64_t pitch, int64_t n) {
    const int64_t step = STEP_$F(pitch), next = n * step;
    $F *factor = ($F *)result, *a = ($F *)operand;
    $M is_definite = splat_$M(-1);
    for (int64_t k = 0; k < n; k++) {
        $F *row = factor + k * next, *column = row + k * step;
        for (int64_t i = 0; i < n - k; i++)
            column[i * step] = splat_$F(0), column[i * next] = a[(k + i) * next + k * step];
        less_product_$F(column, next, row, step, row, next, step, n - k, k);
        is_definite &= column[0] > 0;
        $F inverse = 1 / (column[0] = sqrt_$F(column[0]));
        for (int64_t i = 1; i < n - k; i++) column[i * next] *= inverse;
    }
    if (any_$M(~is_definite))
        for (int64_t i = 0; i < n * n; i++) factor[i * step] = nan_where_$F(~is_definite, factor[i * step]);
}

/* In each of `count` rows, and each lane, exchanges the first entry with the one `chosen`. */
INLINE void exchange_$F(unaligned_$F *row, int64_t next, int64_t step, int64_t count, $M chosen) {
    for (int64_t i = 0; i < count; i++, row += next) {
        $F first = row[0], found = first;
        UNROLLED(lane, $LANES) {
            $M is_own = lane_numbers_$M() == lane;
            $F other = row[chosen[lane] * step];
            found = select_$F(is_own, other, found);
            row[chosen[lane] * step] = select_$F(is_own, first, other);
        }
        row[0] = found;
    }
}

/* Crout's order, in which each entry is finished by one sum of products. */
ROUTINE void lanes_lu_$F($T *result, $S *order, $T *sign, $T *operand, int64_t pitch, int64_t n) {
    const int64_t step = STEP_$F(pitch), next = n * step;
    $F *factors = ($F *)result, *a = ($F *)operand, parity = splat_$F(1);
    for (int64_t i = 0; i < n * n; i++) factors[i * step] = a[i * step];
    for (int64_t i = 0; i < n; i++) (($M *)order)[i * step] = splat_$M(($S)i);
    for (int64_t k = 0; k < n; k++) {
        $F *row = factors + k * next, *column = factors + k * step, *pivot = row + k * step;
        less_product_$F(pivot, step, row, step, column, step, next, n - k, k);
        $F largest = absolute_$F(*pivot);
        $M best = splat_$M(0), place = best;
        for (int64_t j = 1; j < n - k; j++) {
            $F size = absolute_$F(pivot[j * step]);
            best = select_$M(size > largest, place += 1, best), largest = larger_$F(size, largest);
        }
        if (any_$M(best != 0)) {
            exchange_$F(column, next, step, n, best);
            exchange_$F((unaligned_$F *)order + k * step, 0, step, 1, best);
            parity = flip_sign_$F(parity, ($F)(best != 0));
        }
        $F divisor = select_$F(*pivot == 0, splat_$F(1), *pivot);
        for (int64_t j = 1; j < n - k; j++) pivot[j * step] /= divisor;
        less_product_$F(pivot + next, next, column, next, row + next, next, step, n - k - 1, k);
    }
    *($F *)sign = parity;
}

/* The next `last` + 1 entries, four at most, of x = L b or of L x = b, after `known` others. Each
 * pointer is to the first of those entries; that of L is on its diagonal. */
INLINE void substitute_$F($F *x, const $F *b, int64_t along, const $F *l, int64_t next, int64_t step,
                          int64_t known, int64_t last, int unit, int inverts) {
    $F sums[4], found[4];
    UNROLLED(r, 4) found[r] = b[least(r, last) * along], sums[r] = inverts ? found[r] : splat_$F(0);
    less_four_products_$F(sums, (inverts ? x : b) - known * along, along, l - known * step, next, step,
                          last, known);
    UNROLLED(r, 4) if (r <= last) {
        UNROLLED(q, r) sums[r] = muladd_$F(-found[q], l[r * next + q * step], sums[r]);
        $F diagonal = unit ? splat_$F(1) : l[r * (next + step)];
        if (inverts) x[r * along] = found[r] = unit ? sums[r] : sums[r] / diagonal;
        else x[r * along] = muladd_$F(diagonal, found[r], -sums[r]);
    }
}

/* Zeroes the entries of a row that are outside a part of a square. `place` is the row's number. */
INLINE void copy_part_$F($F *to, const $F *from, int64_t step, int64_t n, $M place, int part) {
    for (int64_t i = 0; i < n; i++, place -= 1)
        to[i * step] = ($F)(($M)from[i * step] & (part < 0 ? place >= 0 : place <= 0));
}

/* Each lane's vectors are numbered from `first`, plus the lane's number if `spread` is 1. With
 * `part`, the work is done in place: so a product must take its rows last to first. */
ROUTINE void lanes_triangular_$F($T *result, $T *matrix, $T *vectors, int64_t pitch, int64_t n,
                                 int64_t first, int64_t count, int transposed, int lower, int unit,
                                 int inverts, int part, int spread) {
    const int64_t step = STEP_$F(pitch), along = lower != transposed ? step : -step;
    const int64_t next = transposed ? along : n * along, beside = transposed ? n * along : along;
    $F *x = ($F *)result, *a = ($F *)matrix, *b = ($F *)vectors;
    $M is_singular = splat_$M(0), places = lane_numbers_$M() * spread + ($S)first;
    for (int64_t i = 0; inverts && !unit && i < n; i++) is_singular |= a[i * (n + 1) * step] == 0;
    for (int64_t v = 0; part && v < count; v++)
        copy_part_$F(x + v * n * step, b + v * n * step, step, n, places + ($S)v, part);
    /* Rows are the outer loop so that one vector's divisions overlap the next's. */
    for (int64_t turn = 0; turn < n; turn += 4) {
        int64_t done = inverts ? turn : (n - 1) / 4 * 4 - turn;
        for (int64_t v = 0; v < count; v++) {
            int64_t start = part > 0 ? first + v : 0;
            int64_t length = (part < 0 ? least(n, first + v + 1 + spread * ($LANES - 1)) : n) - start;
            int64_t i = along > 0 ? start + done : start + length - 1 - done, at = (v * n + i) * step;
            if (done < length)
                substitute_$F(x + at, (part ? x : b) + at, along, a + i * (n + 1) * step, next, beside,
                              done, length - done - 1, unit, inverts);
        }
    }
    if (any_$M(is_singular))
        for (int64_t i = 0; i < count * n; i++) x[i * step] = nan_where_$F(is_singular, x[i * step]);
    for (int64_t v = 0; part && v < count; v++)
        copy_part_$F(x + v * n * step, x + v * n * step, step, n, places + ($S)v, part);
}
