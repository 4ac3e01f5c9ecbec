/* Running a program with subnormal numbers flushed to zero, and noticing that it met some.
 *
 * The processor's mode belongs to a thread. It is set only while that thread runs the program's own
 * code: not while it runs a signal handler, nor while it starts threads, which would inherit it. */

#if defined(__SSE2__)
#define FLUSH_BITS 0x8040 /* flush to zero, and denormals are zero */
#elif defined(__aarch64__)
#define FLUSH_BITS 0x1000000
#else /* subnormals are kept */
#define FLUSH_BITS 0
#endif

/* Sets those bits of the mode alone, and gives what they were. */
ROUTINE uint64_t exchange_flush_bits(uint64_t bits) {
    uint64_t mode = 0;
#if defined(__SSE2__)
    mode = __builtin_ia32_stmxcsr();
    if ((mode & FLUSH_BITS) != bits) __builtin_ia32_ldmxcsr((unsigned)((mode & ~FLUSH_BITS) | bits));
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    if ((mode & FLUSH_BITS) != bits) __asm__ volatile("msr fpcr, %0" : : "r"((mode & ~FLUSH_BITS) | bits));
#endif
    return mode & FLUSH_BITS;
}

/* Whether this thread has read a subnormal, or underflowed, since it last asked. */
ROUTINE int has_met_subnormals(void) {
#if defined(__SSE2__)
    const unsigned flags = 0x12, status = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(status & ~flags);
    return (status & flags) != 0;
#elif defined(__aarch64__)
    uint64_t flags = 0x88, status;
    __asm__ volatile("mrs %0, fpsr" : "=r"(status));
    __asm__ volatile("msr fpsr, %0" : : "r"(status & ~flags));
    return (status & flags) != 0;
#else
    return 0;
#endif
}

/* A copy of a call whose functions leave the mode on their way out of the program. */
typedef struct {
    Call call;
    const Call *given;
    uint64_t callers_bits;
    void (*kernel)(Call *, Task);
} FlushedCall;

ROUTINE void run_flushed_task(Call *call, Task task) {
    uint64_t bits = exchange_flush_bits(FLUSH_BITS);
    ((FlushedCall *)call)->kernel(call, task);
    exchange_flush_bits(bits);
}

ROUTINE void flushed_in_parallel(Call *call, void (*kernel)(Call *, Task), int tasks) {
    FlushedCall *flushed = (FlushedCall *)call;
    flushed->kernel = kernel;
    exchange_flush_bits(flushed->callers_bits);
    flushed->given->in_parallel(call, run_flushed_task, tasks);
    exchange_flush_bits(FLUSH_BITS);
}

ROUTINE void flushed_on_alarm(Call *call) {
    const FlushedCall *flushed = (FlushedCall *)call;
    uint64_t bits = exchange_flush_bits(flushed->callers_bits);
    flushed->given->on_alarm(call);
    exchange_flush_bits(bits);
}

ROUTINE int run_flushed(int (*program)(Call *), Call *call) {
    FlushedCall flushed = {*call, call, exchange_flush_bits(FLUSH_BITS), NULL};
    flushed.call.in_parallel = flushed_in_parallel, flushed.call.on_alarm = flushed_on_alarm;
    int status = program(&flushed.call);
    exchange_flush_bits(flushed.callers_bits);
    call->failed_index = flushed.call.failed_index, call->failed_size = flushed.call.failed_size;
    return call->failed_check = status;
}
