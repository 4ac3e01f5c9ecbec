/* What matrices.h offers, with a matrix in each lane: every entry is a vector.
 *
 * Entries of operands and results are `pitch` numbers apart, or adjacent if that is 0. Branches
 * only skip work that changes no lane, so a result does not depend on the other lanes. */

/* The distance between entries, in vectors. */
#define STEP_$F(pitch) ((pitch) ? (pitch) / $LANES : 1)

#define LIVE_LANE(lane, from, stride, last) (from)[least(lane, last) * stride]

/* Transposes a square. Rows of `from` after its last repeat that; those of `to` are not stored. */
INLINE void transpose_live_$V($T *to, int64_t to_row, int64_t to_last, const $T *from, int64_t from_row,
                              int64_t from_last) {
    $V x[$LANES];
    UNROLLED(i, $LANES) x[i] = load_$V(from + least(i, from_last) * from_row, $LANES);
    EXCHANGE_ALL_$V(x, 1) EXCHANGE_ALL_$V(x, 2) EXCHANGE_ALL_$V(x, 4) EXCHANGE_ALL_$V(x, 8)
    UNROLLED(i, $LANES) if (i <= to_last) store_$V(to + i * to_row, $LANES, x[i]);
}

/* Copies `count` entries into lanes. They lie `step` apart, and those of the next lane `stride`
 * further on. The lanes after the `live` ones repeat the last of those. */
ROUTINE void to_lanes_$V($T *to, const $T *from, int64_t pitch, int64_t step, int64_t stride,
                         int64_t count, int64_t live) {
    pitch = pitch ? pitch : $LANES;
    if (live == 1 || stride == 0)
        for (int64_t i = 0; i < count; i++) store_$V(to + i * pitch, $LANES, splat_$V(from[i * step]));
    else if (live >= $LANES && stride == 1)
        for (int64_t i = 0; i < count; i++) store_$V(to + i * pitch, $LANES, load_$V(from + i * step, $LANES));
    else if (step == 1 && count >= $LANES)
        for (int64_t next = 0; next < count; next += $LANES) {
            int64_t i = least(next, count - $LANES);
            transpose_live_$V(to + i * pitch, pitch, $LANES, from + i, stride, live - 1);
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
    else if (live > 1 && step == 1 && count >= $LANES)
        for (int64_t next = 0; next < count; next += $LANES) {
            int64_t i = least(next, count - $LANES);
            transpose_live_$V(to + i, stride, live - 1, from + i * pitch, pitch, $LANES);
        }
    else
        for (int64_t lane = 0; lane < least(live, $LANES); lane++)
            for (int64_t i = 0; i < count; i++) to[lane * stride + i * step] = from[i * pitch + lane];
}

/* Entry i of a matrix. If that is `shared` by all the lanes, its entries are single numbers. */
INLINE $F entry_of_$F(const void *m, int64_t i, int64_t shared) {
    return shared ? splat_$F(((const $T *)m)[i]) : ((const $F *)m)[i];
}

/* Takes from each of four sums the product of `x` with a row of `m`, whose first entry is `at`. Rows
 * after the `last` repeat it. */
INLINE void less_four_products_$F($F sums[4], const $F *x, int64_t x_step, const void *m, int64_t at,
                                  int64_t next, int64_t step, int64_t shared, int64_t last, int64_t depth) {
    for (int64_t p = 0; p < depth; p++, at += step) {
        $F factor = x[p * x_step];
        UNROLLED(r, 4) sums[r] = muladd_$F(-factor, entry_of_$F(m, at + least(r, last) * next, shared), sums[r]);
    }
}

/* y -= m x, for a matrix of `count` rows and `depth` columns. */
INLINE void less_product_$F($F *y, int64_t y_step, const $F *x, int64_t x_step, const $F *m,
                            int64_t next, int64_t step, int64_t count, int64_t depth) {
    for (int64_t last = count - 1; last >= 0; last -= 4, y += 4 * y_step, m += 4 * next) {
        $F sums[4];
        UNROLLED(r, 4) sums[r] = y[least(r, last) * y_step];
        less_four_products_$F(sums, x, x_step, m, 0, next, step, 0, last, depth);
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

/* In each of `count` rows, and each lane, exchanges the first entry with the one `chosen` among so
 * many `others`. It goes through those, or through the lanes if they are fewer. */
INLINE void exchange_$F(unaligned_$F *row, int64_t next, int64_t step, int64_t count, $M chosen,
                        int64_t others) {
    for (int64_t j = 1; others < $LANES && j <= others; j++) {
        $M is_chosen = chosen == ($S)j;
        for (int64_t i = 0; i < count; i++) {
            $M first = ($M)row[i * next], other = ($M)row[i * next + j * step], change = (first ^ other) & is_chosen;
            row[i * next] = ($F)(first ^ change), row[i * next + j * step] = ($F)(other ^ change);
        }
    }
    for (int64_t i = 0; others >= $LANES && i < count; i++, row += next) {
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
            exchange_$F(column, next, step, n, best, n - k - 1);
            exchange_$F((unaligned_$F *)order + k * step, 0, step, 1, best, n - k - 1);
            parity = flip_sign_$F(parity, ($F)(best != 0));
        }
        $F divisor = select_$F(*pivot == 0, splat_$F(1), *pivot);
        for (int64_t j = 1; j < n - k; j++) pivot[j * step] /= divisor;
        less_product_$F(pivot + next, next, column, next, row + next, next, step, n - k - 1, k);
    }
    *($F *)sign = parity;
}

/* The next `last` + 1 entries, four at most, of x = L b or of L x = b, after `known` others. The
 * pointers are to the first of those entries, and `at` is its place on the diagonal of L. */
INLINE void substitute_$F($F *x, const $F *b, int64_t along, const $T *l, int64_t at, int64_t next,
                          int64_t step, int64_t shared, int64_t known, int64_t last, int unit, int inverts) {
    $F sums[4], found[4];
    UNROLLED(r, 4) found[r] = b[least(r, last) * along], sums[r] = inverts ? found[r] : splat_$F(0);
    less_four_products_$F(sums, (inverts ? x : b) - known * along, along, l, at - known * step, next, step,
                          shared, last, known);
    UNROLLED(r, 4) if (r <= last) {
        UNROLLED(q, r) sums[r] = muladd_$F(-found[q], entry_of_$F(l, at + r * next + q * step, shared), sums[r]);
        $F diagonal = unit ? splat_$F(1) : entry_of_$F(l, at + r * (next + step), shared);
        /* A shared matrix meets one vector in each lane, which would wait for every division. */
        if (!inverts) x[r * along] = muladd_$F(diagonal, found[r], -sums[r]);
        else x[r * along] = found[r] = unit ? sums[r] : shared ? sums[r] * (1 / diagonal) : sums[r] / diagonal;
    }
}

/* Copies `count` rows, with zeros outside a part of a square. `first` is the first row's number. */
INLINE void copy_part_$F($F *to, const $F *from, int64_t step, int64_t n, $M first, int64_t count, int part) {
    for (int64_t v = 0; v < count; v++, first += 1) {
        $M ahead = first;
        for (int64_t i = v * n; i < (v + 1) * n; i++, ahead -= 1)
            to[i * step] = ($F)(($M)from[i * step] & (part < 0 ? ahead >= 0 : ahead <= 0));
    }
}

/* Unless `shared` is 0, the lanes hold consecutive vectors and `a` is one matrix for them all, whose
 * entries are that far apart. With `part` the work is in place, so a product starts from its end. */
INLINE void lanes_triangular_$F($T *to, const $T *a, const $T *from, int64_t pitch, int64_t n,
                                int64_t first, int64_t count, int transposed, int lower, int unit,
                                int inverts, int part, int64_t shared) {
    const int64_t step = STEP_$F(pitch), apart = shared ? shared : step, way = lower != transposed ? 1 : -1;
    const int64_t next = way * apart * (transposed ? 1 : n), beside = way * apart * (transposed ? n : 1);
    $F *x = ($F *)to;
    const $F *b = part ? x : (const $F *)from;
    $M is_singular = splat_$M(0), numbers = lane_numbers_$M() * (shared > 0) + ($S)first;
    for (int64_t i = 0; inverts && !unit && i < n; i++)
        is_singular |= entry_of_$F(a, i * (n + 1) * apart, shared) == 0;
    if (part) copy_part_$F(x, (const $F *)from, step, n, numbers, count, part);
    /* Vectors are the inner loop, so that the divisions of one overlap those of the next. */
    for (int64_t turn = 0; turn < n; turn += 4)
        for (int64_t v = 0, known = inverts ? turn : (n - 1) / 4 * 4 - turn; v < count; v++) {
            int64_t start = part > 0 ? first + v : 0;
            int64_t end = part < 0 ? least(n, first + v + (shared ? $LANES : 1)) : n;
            int64_t i = way > 0 ? start + known : end - 1 - known, at = (v * n + i) * step;
            if (start + known < end)
                substitute_$F(x + at, b + at, way * step, a, i * (n + 1) * apart, next, beside, shared, known,
                              end - start - known - 1, unit, inverts);
        }
    if (any_$M(is_singular))
        for (int64_t i = 0; i < count * n; i++) x[i * step] = nan_where_$F(is_singular, x[i * step]);
    if (part && (shared || any_$M(is_singular))) copy_part_$F(x, x, step, n, numbers, count, part);
}
