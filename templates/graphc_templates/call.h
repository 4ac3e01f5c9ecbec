/* How a program is called, and how its kernels share their rows among threads. */

/* Callers assume nothing about such a function. GCC 12 can rewrite a loop's addresses as offsets
 * from null, conclude that the function has no effect, and delete its calls. */
#ifdef __clang__
#define OPAQUE __attribute__((noinline))
#else
#define OPAQUE __attribute__((noipa))
#endif

#define ROUTINE static OPAQUE __attribute__((unused))

/* The program's own functions. A build in several parts shares them out, and so must link them. */
#ifdef GRAPHC_IN_PARTS
#define KERNEL __attribute__((visibility("hidden"))) OPAQUE void
#else
#define KERNEL static OPAQUE void
#endif

#define PART KERNEL

/* One of `count` shares of a kernel's rows. No two tasks run on one `worker` at the same time. */
typedef struct {
    int number, count, worker;
} Task;

/* All that a call is given. */
typedef struct Call {
    void *const *arrays;  /* the arguments, the results and the constants, each contiguous */
    const int64_t *sizes; /* the named sizes */
    char *workspace;      /* aligned to 64 bytes */
    int threads;
    void (*in_parallel)(struct Call *, void (*kernel)(struct Call *, Task), int tasks);
    /* cblas_?gemm, cblas_?trsm, cblas_?trmm, ?potrf, ?getrf, ?syevd, ?geqrf, ?orgqr and ?gesdd,
     * each for float and then for double, with 64-bit integers */
    void (*const *blas)(void);
    int failed_check;      /* set, with the next two, by the first index out of range */
    int64_t failed_index, failed_size;
    int64_t steps[8]; /* the step that each loop around a kernel has reached */
    /* Null, or a flag that loops read at each step. While it is set they call `on_alarm`, from any
     * thread of the call, which may stop them all by making `failed_check` negative. */
    const int *alarm;
    void (*on_alarm)(struct Call *);
} Call;

/* Whether the call has failed or been interrupted, so that its values mean nothing. */
INLINE int must_stop(Call *call) {
    if (__builtin_expect(call->alarm && __atomic_load_n(call->alarm, __ATOMIC_RELAXED), 0))
        call->on_alarm(call);
    return __atomic_load_n(&call->failed_check, __ATOMIC_RELAXED) != 0;
}

/* Whether a loop takes another step. */
INLINE int goes_on(const uint8_t *flags, int64_t count) {
    int any = 0;
    for (int64_t i = 0; i < count && !any; i++) any = flags[i];
    return any;
}

INLINE int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* Floor division. As in NumPy, dividing by zero gives zero. */
INLINE int64_t divide_down(int64_t a, int64_t b) {
    return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

typedef struct {
    int64_t first, end;
} Range;

/* A task's rows. They depend only on its number, so results do not depend on who runs it. */
INLINE Range share_of(int64_t rows, int64_t granule, Task task) {
    if (task.count == 1) return (Range){0, rows};
    int64_t granules = (rows + granule - 1) / granule;
    return (Range){granules * task.number / task.count * granule,
                   least(granules * (task.number + 1) / task.count * granule, rows)};
}

/* Runs a kernel as up to `wanted` tasks, and returns how many there were. */
INLINE int run_tasks(Call *call, void (*kernel)(Call *, Task), int64_t wanted, int per_thread) {
    if (wanted < 2 || call->threads == 1) {
        kernel(call, (Task){0, 1, 0});
        return 1;
    }
    int tasks = (int)least(wanted, (int64_t)call->threads * per_thread);
    if (tasks > call->threads) tasks -= tasks % call->threads;
    call->in_parallel(call, kernel, tasks);
    return tasks;
}

ROUTINE void fail_check(Call *call, int check, int64_t index, int64_t size) {
    int none = 0;
    if (__atomic_compare_exchange_n(&call->failed_check, &none, check, 0, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED))
        call->failed_index = index, call->failed_size = size;
}

/* Indices counted from the start. One out of range fails the call, and becomes 0 meanwhile. */
INLINE i64v checked_i64v(i64v index, int64_t low, int64_t size, int lanes, Call *call, int check) {
    if (__builtin_constant_p(lanes) && lanes == 1) { /* an address is soonest made of scalars */
        int64_t one = index[0];
        if (__builtin_expect(one < low || one >= size, 0)) fail_check(call, check, one, size), one = 0;
        return splat_i64v(one < 0 ? one + size : one);
    }
    index = live_i64v(index, lanes, 0);
    i64v wrapped = index + ((i64v)(index < 0) & size);
    i64v outside = (i64v)(index < low) | (i64v)(index >= size);
    if (__builtin_expect(any_i64v(outside), 0))
        for (int lane = 0; lane < lanes; lane++)
            if (outside[lane]) fail_check(call, check, index[lane], size);
    return wrapped & ~outside;
}

/* Fails the call in a lane where a solver has failed, with its figure's bits and its instance. */
INLINE i64v converged_i64v(i64v failed, f64v figure, i64v instance, int lanes, Call *call, int check) {
    failed = live_i64v(failed, lanes, 0);
    if (__builtin_expect(any_i64v((i64v)(failed != 0)), 0))
        for (int lane = 0; lane < lanes; lane++)
            if (failed[lane]) fail_check(call, check, ((i64v)figure)[lane], instance[lane]);
    return failed;
}
