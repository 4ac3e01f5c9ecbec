/* The order of one row: a merge sort, which is stable. Values move with their indices, so that
 * every pass reads memory in order. */

INLINE int sorts_before_$V($T a, $T b) {
    return (a < b) | ((b != b) & (a == a));
}

INLINE void merge_runs_$V($T *to, int64_t *to_order, const $T *from, const int64_t *from_order,
                          int64_t left, int64_t middle, int64_t end) {
    int64_t right = middle, next = left;
    for (; left < middle && right < end; next++) { /* with no branch, which could not be predicted */
        int64_t takes_right = sorts_before_$V(from[right], from[left]);
        int64_t taken = left + ((right - left) & -takes_right);
        to[next] = from[taken], to_order[next] = from_order[taken];
        right += takes_right, left += 1 - takes_right;
    }
    for (int64_t rest = left < middle ? left : right; next < end; next++, rest++)
        to[next] = from[rest], to_order[next] = from_order[rest];
}

ROUTINE void argsort_$V(Call *call, int64_t *order, const $T *x, $T *numbers, int64_t *indices,
                        int64_t n) {
    (void)call;
    int64_t *orders[2] = {order, indices};
    int side = 0;
    for (int64_t i = 0; i < n; i++) order[i] = i;
    for (int64_t run = 1; run < n; run *= 2, side = !side) {
        $T *merged = numbers + side * n;
        for (int64_t i = 0; i < n; i += 2 * run)
            merge_runs_$V(merged, orders[!side], x, orders[side], i, least(i + run, n),
                          least(i + 2 * run, n));
        x = merged;
    }
    if (side) memcpy(order, indices, n * sizeof(int64_t));
}
