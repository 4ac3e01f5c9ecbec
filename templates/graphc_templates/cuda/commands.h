/* What kernels need for the host to queue them without waiting, and without copying arguments. */

/* An argument without axes. One from the host comes by value, and then has no address. */
template <class T> struct Scalar {
    const T *address;
    T value;
    INLINE T get() const { return address ? *address : value; }
};

/* Whether the host queued this step of a loop ahead, and the loop has ended before it. */
INLINE bool is_in_vain(const Call *call) {
    return call->turn && *call->admitted < call->turn;
}

/* Admits a step if the one before was admitted and one of its `count` flags is set. */
INLINE void admit_step(const Call *call, const char *slots, int64_t count) {
    const int64_t step = call->turn - 1, share = (count + gridDim.x - 1) / gridDim.x;
    const uint8_t *flags = (const uint8_t *)slots + step % 2 * count;
    const int64_t first = least(blockIdx.x * share, count);
    if (goes_on(flags + first, least(share, count - first)) && threadIdx.x == 0)
        atomicCAS((unsigned long long *)call->admitted, (unsigned long long)step, step + 1ull);
}

/* The whole grid takes part. Between the ends, each thread writes 16 bytes at a time. */
INLINE void clear_bytes(char *start, int64_t bytes) {
    const int64_t thread = block_number() * blockDim.x + threadIdx.x;
    const int64_t head = least(-(uintptr_t)start % 16, bytes), vectors = (bytes - head) / 16;
    for (int64_t i = thread; i < vectors; i += (int64_t)gridDim.x * blockDim.x)
        ((Vector<int32_t, 4> *)(start + head))[i] = {};
    if (thread < head) start[thread] = 0;
    if (thread < (bytes - head) % 16) start[head + 16 * vectors + thread] = 0;
}
