/* The QR factorisation of a large m by n matrix by all blocks, with one launch for each reflection.
 *
 * A warp takes a chunk of a column, so that a tall matrix fills the device as a wide one does. As it
 * applies one reflection, it leaves its share of the sums that the next one needs. Each array that
 * passes from one step to the next has two halves, which the steps use in turn.
 *
 * The results are NaN unless the number at `probe` is finite. */

INLINE void qr_start_$F(Index piece, $T *columns, $T *largest, const $T *a, Index m, Index n) {
    const Index j = piece / squares_along(m), i = piece % squares_along(m);
    const auto given = row_major(a, m, n).square(i, j);
    note_largest(largest, copy_square(row_major(columns, n, m).square(j, i), given.transposed()));
}

/* 1 - weight v v', which takes a column to `diagonal` and then zeros. The first entry of v is 1, and
 * the others are the column's, divided by `scale` and by `divisor`. */
template <class T> struct Reflection {
    const T *scales; /* of each chunk of the column's tail: a power of two near its largest entry, or 0 */
    Index chunks;
    T diagonal, scale = 1, divisor = 1, weight = 0;
    INLINE Reflection(const T *scales, Index chunks) : scales(scales), chunks(chunks) {}
    /* From the column's first entry, and from each chunk's sum of squares at its own scale. */
    INLINE void find(T first, const T *squares) {
        const T tail = largest_magnitude(scales, 0, chunks);
        diagonal = first;
        if (!(tail > 0)) return;
        scale = binary_scale(joined(MAXIMUM, tail, (T)fabs(first)));
        const T head = first / scale, length = -copysign(sqrt(fma(head, head, total(squares, true))), head);
        diagonal = length * scale, divisor = head - length, weight = (length - head) / length;
    }
    INLINE T total(const T *sums, bool are_squares) const {
        T sum = 0;
        FOR_WARP_ELEMENTS(c, 0, chunks)
            sum = fma(sums[c], scales[c] / scale * (are_squares ? scales[c] / scale : 1), sum);
        return across_warp(ADD, sum);
    }
    /* The multiple of v that another column gains, from each chunk's product with it. */
    INLINE T gain(T first, const T *products) const { return -weight * (first + total(products, false) / divisor); }
};

/* Applies reflection k, which is step - 1, and leaves its v in column k and a row of R in `r`. Every warp
 * works out column k + 1 for itself, so that one is not changed in place, but passed on in `pivot`. */
INLINE void qr_reflect_$F(Index piece, Index step, $T *r, Index row_step, Index column_step, const $T *probe,
                          $T *columns, $T *weights, $T *pivot, $T *scales, $T *sums, Index m, Index n,
                          Index span, Index chunks) {
    const Index k = step - 1, j = warp_number(piece) / chunks, chunk = warp_number(piece) % chunks;
    if (j >= n) return;
    const Index old = step % 2, fresh = 1 - old, stop = least((chunk + 1) * span, m);
    auto from = [=](Index first) { return first > chunk * span ? first : chunk * span; };
    const bool is_leader = threadIdx.x % 32 == 0;
    const $T *tail = pivot + old * m, *old_sums = sums + old * n * chunks, *next = columns + step * m;
    $T *own = columns + j * m, gain = 0, next_gain = 0;
    Reflection<$T> h(scales + old * chunks, chunks);
    if (k >= 0 && j >= k) h.find(tail[k], old_sums + k * chunks);
    if (k >= 0 && j > k)
        gain = h.gain(own[k], old_sums + j * chunks), next_gain = h.gain(next[k], old_sums + step * chunks);
    if (k >= 0 && chunk == 0 && is_leader) {
        const $T entry = j < k ? 0 : j == k ? h.diagonal : own[k] + gain;
        r[k * row_step + j * column_step] = isfinite(*probe) ? entry : ($T)NAN;
        if (j == k) weights[k] = h.weight;
    }
    if (j == k) FOR_WARP_ELEMENTS(i, from(step), stop) own[i] = tail[i] / h.scale / h.divisor;
    if (j <= k) return;

    gain /= h.divisor, next_gain /= h.divisor;
    auto reflected = [=](const $T *x, $T factor, Index i) {
        return k < 0 ? x[i] : fma(tail[i] / h.scale, factor, x[i]);
    };
    $T largest = 0, sum = 0;
    FOR_WARP_ELEMENTS(i, from(step + 1), stop)
        largest = joined(MAXIMUM, largest, ($T)fabs(reflected(next, next_gain, i)));
    largest = across_warp(MAXIMUM, largest);
    const $T scale = binary_scale(largest);
    FOR_WARP_ELEMENTS(i, from(step), stop) {
        const $T x = reflected(own, gain, i), y = reflected(next, next_gain, i) / scale;
        (j == step ? pivot + fresh * m : own)[i] = x;
        if (i > step) sum = fma(y, j == step ? y : x, sum);
    }
    sum = across_warp(ADD, sum);
    if (is_leader) sums[(fresh * n + j) * chunks + chunk] = sum;
    if (is_leader && j == step) scales[fresh * chunks + chunk] = largest > 0 ? scale : 0;
}

/* Step 0 makes `count` columns of the identity. The others apply the reflections, from the last. */
INLINE void qr_basis_$F(Index piece, Index step, $T *basis, const $T *probe, const $T *columns, const $T *weights,
                        $T *sums, Index m, Index reflections, Index count, Index span, Index chunks) {
    const Index k = reflections - step, j = warp_number(piece) / chunks, chunk = warp_number(piece) % chunks;
    if (j >= count) return;
    const Index old = step % 2, fresh = 1 - old, stop = least((chunk + 1) * span, m);
    auto from = [=](Index first) { return first > chunk * span ? first : chunk * span; };
    auto v = [=](Index column, Index i) { return i == column ? 1 : columns[column * m + i]; };
    $T *own = basis + j * m, sum = 0;
    if (step == 0) {
        FOR_WARP_ELEMENTS(i, from(0), stop) own[i] = isfinite(*probe) ? ($T)(i == j) : ($T)NAN;
    } else if (j >= k) {
        $T product = 0;
        FOR_WARP_ELEMENTS(c, 0, chunks) product += sums[(old * count + j) * chunks + c];
        const $T gain = -weights[k] * across_warp(ADD, product);
        FOR_WARP_ELEMENTS(i, from(k), stop) own[i] = fma(v(k, i), gain, own[i]);
    }
    if (k == 0 || j < k - 1) return;
    FOR_WARP_ELEMENTS(i, from(k - 1), stop) sum = fma(v(k - 1, i), own[i], sum);
    sum = across_warp(ADD, sum);
    if (threadIdx.x % 32 == 0) sums[(fresh * count + j) * chunks + chunk] = sum;
}
