/* Reductions: within a warp, then a block, then among blocks in a kernel of their own. Sums keep
 * what rounding loses (Neumaier 1974). */

typedef enum { ADD, MULTIPLY, MAXIMUM, MINIMUM } Join;

template <class T> INLINE T joined(Join join, T a, T b) {
    typedef typename Kind<T>::Wrapping Wrapping;
    if (join == ADD) return (T)((Wrapping)a + (Wrapping)b);
    if (join == MULTIPLY) return (T)((Wrapping)a * (Wrapping)b);
    return join == MAXIMUM ? maximum(a, b) : minimum(a, b);
}

/* The join of all lanes of a group, which is half a warp, a warp or the block, for its first thread. */
template <int GROUP, class T, int N> INLINE Vector<T, N> across(Join join, Vector<T, N> x) {
    constexpr int WARP = GROUP < 32 ? GROUP : 32;
    unsigned members = GROUP < 32 ? 0xffffu << (threadIdx.x & 16) : ~0u;
    T total = x[0];
    UNROLLED(i, N - 1) total = joined(join, total, x[i + 1]);
    _Pragma("unroll") for (int distance = WARP / 2; distance > 0; distance /= 2)
        total = joined(join, total, __shfl_xor_sync(members, total, distance, WARP));
    if constexpr (GROUP > 32) {
        __shared__ T of_warp[GROUP / 32];
        if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = total;
        __syncthreads();
        if (threadIdx.x == 0) UNROLLED(warp, GROUP / 32 - 1) total = joined(join, total, of_warp[warp + 1]);
        __syncthreads();
    }
    return splat<Vector<T, N>>(total);
}

#define across_$V across<GROUP>

template <class T> INLINE void add_exactly(T *total, T *error, T x) {
    T old = *total, sum = old + x, added = sum - old;
    *total = sum, *error += (old - (sum - added)) + (x - added);
}

#define add_exactly_$F add_exactly

template <class T, int N>
INLINE void add_lanes_exactly_$F(T *total, T *error, Index stride, int lanes, Vector<T, N> x) {
    UNROLLED(i, N) if (i < lanes) add_exactly(total + i * stride, error + i * stride, x[i]);
}

/* A sum with its error given back. The error of an infinite sum is NaN, and is left out. */
template <class T> INLINE T settled(T sum, T error) {
    return error == error ? sum + error : sum;
}

INLINE void add_run_$F($T *total, $T *error, const $T *run, Index count) {
    FOR_ELEMENTS(i, count) add_exactly(total + i, error + i, run[i]);
}

/* As `add_run`, for a run of each group of threads. */
INLINE void fold_runs_$F($T *total, $T *error, const $T *runs, Index count, int groups) {
    FOR_ELEMENTS(i, count)
        for (int group = 0; group < groups; group++) add_exactly(total + i, error + i, runs[group * count + i]);
}

INLINE void settle_$F($T *total, const $T *error, Index count) {
    FOR_ELEMENTS(i, count) total[i] = settled(total[i], error[i]);
}

/* What a reduction starts from. */
template <class T> INLINE T identity(Join join) {
    if (join == ADD || join == MULTIPLY) return join == MULTIPLY;
    if constexpr ((T)0.5 != 0) return join == MINIMUM ? __builtin_huge_val() : -__builtin_huge_val();
    else return (T)((1ull << (8 * sizeof(T) - 1)) - (join == MINIMUM));
}

template <class T> INLINE void start_all(Join join, T *array, Index count) {
    FOR_ELEMENTS(i, count) array[i] = identity<T>(join);
}

#define start_add_$V(array, count) start_all(ADD, array, count)

#define start_multiply_$V(array, count) start_all(MULTIPLY, array, count)

#define start_maximum_$V(array, count) start_all(MAXIMUM, array, count)

#define start_minimum_$V(array, count) start_all(MINIMUM, array, count)

/* A block's partial results start as zeros, or as an earlier launch saved them. */
INLINE void begin_partials(char *partials, const char *saved, int64_t bytes, const Call *call) {
    if (!call->resumes) FOR_ELEMENTS(i, bytes / 16) ((Vector<int32_t, 4> *)partials)[i] = {};
    else if (partials != saved) copy_bytes(partials, saved, bytes);
    __syncthreads();
}

/* Where the blocks have left their partial results, `stride` bytes apart. `block` is this joining
 * block's number, less the blocks that earlier results have taken. */
struct Partials {
    const char *start;
    int64_t stride, tasks, block;
};

/* A block joins 32 elements, with 32 threads for each. A sum's errors are at `errors`, unless 0. */
template <class T>
INLINE void join_tasks(Join join, T *result, int64_t count, Partials *partials, int64_t offset,
                       int64_t errors) {
    __shared__ T of_warp[32][33];
    int64_t block = partials->block, i = 32 * block + threadIdx.x % 32;
    partials->block -= (count + 31) / 32;
    if (block < 0 || partials->block >= 0) return;
    T total = identity<T>(join), lost = 0;
    for (int64_t task = threadIdx.x / 32; i < count && task < partials->tasks; task += 32) {
        const char *own = partials->start + task * partials->stride;
        T part = ((const T *)(own + offset))[i];
        if (errors) add_exactly(&total, &lost, settled(part, ((const T *)(own + errors))[i]));
        else total = joined(join, total, part);
    }
    of_warp[threadIdx.x / 32][threadIdx.x % 32] = errors ? settled(total, lost) : total;
    __syncthreads();
    total = across<32>(join, Vector<T, 1>{of_warp[threadIdx.x % 32][threadIdx.x / 32]})[0];
    i = 32 * block + threadIdx.x / 32;
    if (threadIdx.x % 32 == 0 && i < count) result[i] = total;
}

#define join_tasks_$V join_tasks

/* As `join_tasks`, for an array that every block has computed alike. */
template <class T> INLINE void take_first(T *result, int64_t count, Partials *partials, int64_t offset) {
    int64_t block = partials->block, i = 32 * block + threadIdx.x;
    partials->block -= (count + 31) / 32;
    if (block >= 0 && threadIdx.x < 32 && i < count) result[i] = ((const T *)(partials->start + offset))[i];
}
