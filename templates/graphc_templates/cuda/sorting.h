/* The order of one row, by one block: a merge sort, in which each entry searches for its place. */

template <class T> INLINE bool sorts_before(T a, T b) {
    return a < b || (b != b && a == a);
}

template <class T>
__device__ void argsort_row(int64_t *order, const T *x, T *, int64_t *spare, int64_t n) {
    int64_t *from = order, *to = spare;
    FOR_ELEMENTS(i, n) from[i] = i;
    __syncthreads();
    for (int64_t run = 1; run < n; run *= 2) {
        FOR_ELEMENTS(i, n) {
            int64_t own = i / run * run, other = own ^ run;
            int64_t low = other, high = least(other + run, n);
            T value = x[from[i]];
            while (low < high) { /* ties go to the earlier run */
                int64_t middle = (low + high) / 2;
                T met = x[from[middle]];
                if (own < other ? sorts_before(met, value) : !sorts_before(value, met)) low = middle + 1;
                else high = middle;
            }
            to[least(own, other) + (i - own) + (low - other)] = from[i];
        }
        __syncthreads();
        int64_t *merged = to;
        to = from, from = merged;
    }
    if (from != order) FOR_ELEMENTS(i, n) order[i] = from[i];
    __syncthreads();
}

#define argsort_$V(call, ...) argsort_row<$T>(__VA_ARGS__)
