/* The order of a row: a merge sort, in which each entry searches for its place. Ties go to the earlier
 * run. One block sorts a short row, or a tile of a long one; all blocks then merge the tiles. */

#define SORT_TILE 1024

template <class T> INLINE bool sorts_before(T a, T b) {
    return a < b || (b != b && a == a);
}

/* The first index from `low` at which `holds` is false, or `high`. */
template <class I, class Holds> INLINE I first_failing(I low, I high, Holds holds) {
    while (low < high) {
        I middle = low + (high - low) / 2;
        if (holds(middle)) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* Whether an entry of another run is merged before `value`. */
template <class T> INLINE bool merges_before(T other, T value, bool is_other_earlier) {
    return is_other_earlier ? !sorts_before(value, other) : sorts_before(other, value);
}

template <class T, class I> __device__ void argsort_row(I *order, const T *x, I *spare, int n) {
    I *from = order, *to = spare;
    FOR_ELEMENTS(i, n) from[i] = i;
    __syncthreads();
    for (int run = 1; run < n; run *= 2) {
        FOR_ELEMENTS(i, n) {
            const int own = i & -run, other = own ^ run;
            const T value = x[from[i]];
            const int end = first_failing<int>(other, least(other + run, n), [=](int j) {
                return merges_before(x[from[j]], value, other < own);
            });
            to[least(own, other) + (i - own) + (end - other)] = from[i];
        }
        __syncthreads();
        I *merged = to;
        to = from, from = merged;
    }
    if (from != order) FOR_ELEMENTS(i, n) order[i] = from[i];
    __syncthreads();
}

#define argsort_$V(call, order, x, numbers, spare, n) argsort_row(order, x, spare, n)

/* Merges go to and fro, and must end in `order` and the first half of `keys`. This says whether runs
 * of some length lie in `spare` and the second half. */
INLINE bool lie_in_spare(int64_t run, int64_t n) {
    bool is_odd = false;
    for (; run < n; run *= 2) is_odd = !is_odd;
    return is_odd;
}

INLINE void sort_tiles_$V(Index piece, int64_t *order, int64_t *spare, $T *keys, const $T *x, Index n) {
    __shared__ $T tile[SORT_TILE];
    __shared__ short places[2][SORT_TILE];
    const Index start = piece * SORT_TILE, count = least(SORT_TILE, n - start);
    if (lie_in_spare(SORT_TILE, n)) order = spare, keys += n;
    FOR_ELEMENTS(i, count) tile[i] = x[start + i];
    argsort_row(places[0], tile, places[1], count);
    FOR_ELEMENTS(i, count) keys[start + i] = tile[places[0][i]], order[start + i] = start + places[0][i];
}

/* A block makes one tile of the merge of two runs, from the part of each that belongs there. This is
 * the merge path of Odeh and others (2012). */
INLINE void sort_merge_$V(Index piece, int step, int64_t *order, int64_t *spare, $T *keys, Index n) {
    __shared__ $T tile[SORT_TILE];
    __shared__ short sources[SORT_TILE];
    __shared__ Index taken[2]; /* from the left run, before the tile and by its end */
    const Index run = (Index)SORT_TILE << step, start = piece * SORT_TILE, count = least(SORT_TILE, n - start);
    const Index left = start / run / 2 * 2 * run, right = least(left + run, n), end = least(right + run, n);
    const bool is_in_spare = lie_in_spare(run, n);
    const $T *from = keys + is_in_spare * n;
    if (threadIdx.x < 2) {
        const Index merged = start - left + threadIdx.x * count;
        const Index fewest = merged - least(merged, end - right), most = least(merged, right - left);
        taken[threadIdx.x] = first_failing(fewest, most, [=](Index i) {
            return merges_before(from[left + i], from[right + merged - 1 - i], true);
        });
    }
    __syncthreads();
    const int split = taken[1] - taken[0];
    const Index of_left = left + taken[0], of_right = right + (start - of_left) - split;
    auto source = [=](int i) { return (i < split ? of_left : of_right) + i; };
    FOR_ELEMENTS(i, count) tile[i] = from[source(i)];
    __syncthreads();
    FOR_ELEMENTS(i, count) {
        const bool is_left = i < split;
        const int passed = first_failing<int>(is_left ? split : 0, is_left ? count : split, [&](int j) {
            return merges_before(tile[j], tile[i], !is_left);
        });
        sources[i + passed - split] = i;
    }
    __syncthreads();
    FOR_ELEMENTS(i, count) {
        keys[!is_in_spare * n + start + i] = tile[sources[i]];
        (is_in_spare ? order : spare)[start + i] = (is_in_spare ? spare : order)[source(sources[i])];
    }
}
