/* The order of one row: a merge sort, which is stable. */

INLINE int sorts_before_$V($T a, $T b) {
    return (a < b) | ((b != b) & (a == a));
}

INLINE void merge_runs_$V(int64_t *to, const int64_t *from, const $T *x, int64_t start,
                          int64_t middle, int64_t end) {
    int64_t left = start, right = middle, next = start;
    while (left < middle && right < end) { /* without a branch, which could not be predicted */
        int takes_right = sorts_before_$V(x[from[right]], x[from[left]]);
        to[next++] = from[takes_right ? right : left];
        right += takes_right, left += !takes_right;
    }
    while (left < middle) to[next++] = from[left++];
    while (right < end) to[next++] = from[right++];
}

ROUTINE void argsort_$V(Call *call, int64_t *order, const $T *x, int64_t *spare, int64_t n) {
    (void)call;
    int64_t *from = order, *to = spare;
    for (int64_t i = 0; i < n; i++) from[i] = i;
    for (int64_t run = 1; run < n; run *= 2) {
        for (int64_t i = 0; i < n; i += 2 * run)
            merge_runs_$V(to, from, x, i, least(i + run, n), least(i + 2 * run, n));
        int64_t *merged = to;
        to = from, from = merged;
    }
    if (from != order) memcpy(order, from, n * sizeof(int64_t));
}
