/* How blocks share out tiles, and threads a loop's lanes. `lanes` of a thread's WIDTH are live. */

INLINE int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* Floor division. As in NumPy, dividing by zero gives zero. */
INLINE int64_t divide_down(int64_t a, int64_t b) {
    return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

INLINE int64_t block_number() {
    return blockIdx.x;
}

INLINE int thread_number() {
    return threadIdx.x;
}

#define FOR_TILES(first, rows, length, call, ...) \
    for (int64_t next_ = call->first_row + block_number() * length; next_ < call->end_row; \
         next_ += call->blocks * length) { \
        [[maybe_unused]] const Index first = next_, rows = least(length, call->end_row - next_); \
        __VA_ARGS__ \
    }

/* One block takes all of `count` rows from `start`. */
#define FOR_PARTS(first, rows, length, start, count, ...) \
    for (Index next_ = start, end_ = next_ + (count); next_ < end_; next_ += length) { \
        [[maybe_unused]] const Index first = next_, rows = least(length, end_ - next_); \
        __VA_ARGS__ \
    }

#define FOR_EACH_GROUP(i, stop) \
    for (Index i = threadIdx.x / GROUP; i < (stop); i += blockDim.x / GROUP)

/* Neighbouring threads take neighbouring elements, so that their accesses coalesce. */
#define FOR_VECTORS(i, start, stop, width, ...) \
    for (Index i = start + (Index)(threadIdx.x % GROUP) * width; i < (stop); i += GROUP * width) { \
        [[maybe_unused]] const int lanes = width == 1 ? 1 : least(width, (stop) - i), at_edge = 1; \
        __VA_ARGS__ \
    }

#define FOR_PADDED_VECTORS FOR_VECTORS

#define FOR_INNER_VECTORS(i, start, stop, width, inside, ...) \
    FOR_VECTORS(i, start, stop, width, __VA_ARGS__)

#define FOR_PADDED_INNER_VECTORS FOR_INNER_VECTORS

#define FOR_ELEMENTS(i, count) for (Index i = threadIdx.x; i < (count); i += blockDim.x)

/* Whether a loop takes another step. The whole block asks, and gets one answer. */
INLINE bool goes_on(const uint8_t *flags, int64_t count) {
    __shared__ int found;
    if (threadIdx.x == 0) found = 0;
    __syncthreads();
    FOR_ELEMENTS(i, count) if (flags[i]) atomicCAS(&found, 0, 1);
    __syncthreads();
    bool any = found;
    __syncthreads();
    return any;
}

/* A number that the whole block reads before any thread may change it. */
INLINE int64_t agreed(const int64_t *place) {
    int64_t number = *place;
    __syncthreads();
    return number;
}

/* Whether a check has failed, after which a loop might never end. The whole block asks; it looks
 * only now and then, since all blocks share the word. */
INLINE bool must_stop(const Call *call, int64_t step) {
    __shared__ bool failed;
    if (step % 256 != 255) return false;
    if (threadIdx.x == 0) failed = atomicCAS((unsigned long long *)call->failure, 0ull, 0ull) != 0;
    __syncthreads();
    bool answer = failed;
    __syncthreads();
    return answer;
}

/* The lanes that lie within some arrays. */
struct Span {
    int64_t first, end;
    INLINE bool has(int lane) const { return lane >= first && lane < end; }
};

INLINE Span all_lanes(int lanes, int) {
    return {0, lanes};
}

/* Those of the lanes for which 0 <= position + lane < length. */
INLINE Span lanes_within(Span span, int64_t position, int64_t length) {
    return {-least(-span.first, position), least(span.end, length - position)};
}

/* All of the lanes if 0 <= position < length, else none. */
INLINE Span if_within(Span span, int64_t position, int64_t length) {
    return position >= 0 && position < length ? span : Span{0, 0};
}

#define rarely(span) span

template <class V> INLINE V ramp(int64_t start, int64_t step) {
    V x;
    UNROLLED(i, sizeof(V) / 8) x[i] = start + i * step;
    return x;
}

#define ramp_i64v(start, step) ramp<i64v>(start, step)

/* `x` with `filler` in the lanes outside the span. */
template <class T, int N> INLINE Vector<T, N> within(Vector<T, N> x, Span span, T filler) {
    UNROLLED(i, N) if (!span.has(i)) x[i] = filler;
    return x;
}

#define live_$V(x, lanes, filler) within(x, Span{0, lanes}, ($T)(filler))

#define inside_$V(x, span) within(x, span, ($T)0)

/* Indices counted from the start. One out of range fails the call, and becomes 0 meanwhile. */
template <int N>
INLINE Vector<int64_t, N> checked_i64v(Vector<int64_t, N> index, int64_t low, int64_t size,
                                       int lanes, const Call *call, int check) {
    UNROLLED(i, N) {
        bool is_outside = i < lanes && (index[i] < low || index[i] >= size);
        if (is_outside && atomicCAS((unsigned long long *)call->failure, 0ull, (unsigned long long)check) == 0)
            call->failure[1] = index[i], call->failure[2] = size;
        index[i] = is_outside || i >= lanes ? 0 : index[i] < 0 ? index[i] + size : index[i];
    }
    return index;
}

/* Fails the call in a lane where a solver has failed, with its figure's bits and its instance. */
template <int N>
INLINE Vector<int64_t, N> converged_i64v(Vector<int64_t, N> failed, Vector<double, N> figure,
                                         Vector<int64_t, N> instance, int lanes, const Call *call,
                                         int check) {
    UNROLLED(i, N)
        if (i < lanes && failed[i] && atomicCAS((unsigned long long *)call->failure, 0ull, (unsigned long long)check) == 0)
            call->failure[1] = __double_as_longlong(figure[i]), call->failure[2] = instance[i];
    return failed;
}
