/* A pool of threads that run a kernel's tasks beside the thread that called, and a gate that limits
 * how many threads are in the BLAS.
 *
 * Tasks are claimed from a counter, and the caller claims too, so it never waits for a thread that
 * has yet to wake. One call at a time has the pool; another runs the same tasks by itself. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sched.h>
#include <time.h>

/* A thread sleeps once the pool has been idle this long: kernels come in quick succession. */
#define SPIN_NANOSECONDS 200000

static struct {
    pthread_mutex_t in_use, bed;
    pthread_cond_t alarm;
    int threads, tasks, front;
    Call *call;
    void (*kernel)(Call *, Task);
    atomic_int back, sleepers;
    _Alignas(64) atomic_int unclaimed;
    _Alignas(64) atomic_int unfinished;
} pool = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * (int64_t)1000000000 + time.tv_nsec;
}

/* Eases a busy wait, and now and then lets another thread have the processor. */
static void relax(unsigned spins) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
    if (spins % 1024 == 1023) sched_yield();
}

/* The caller takes tasks from the front and the others from the back, so that from one call to
 * the next the same rows tend to meet the same cache. */
static void run_claimed_tasks(int worker) {
    for (int left = pool.unclaimed; left > 0; left = pool.unclaimed)
        if (atomic_compare_exchange_weak(&pool.unclaimed, &left, left - 1)) {
            int number = worker == 0 ? pool.front++ : atomic_fetch_sub(&pool.back, 1) - 1;
            pool.kernel(pool.call, (Task){number, pool.tasks, worker});
            pool.unfinished--;
        }
}

static void wait_for_tasks(void) {
    int64_t deadline = now() + SPIN_NANOSECONDS;
    for (unsigned spins = 0; spins % 64 != 0 || now() < deadline; relax(spins++)) {
        if (pool.unclaimed > 0) return;
        if (spins % 64 == 63 && pool.unfinished > 0) deadline = now() + SPIN_NANOSECONDS;
    }
    pthread_mutex_lock(&pool.bed);
    pool.sleepers++;
    if (pool.unclaimed == 0) pthread_cond_wait(&pool.alarm, &pool.bed);
    pool.sleepers--;
    pthread_mutex_unlock(&pool.bed);
}

static void *work(void *worker) {
    for (;;) {
        wait_for_tasks();
        run_claimed_tasks((int)(intptr_t)worker);
    }
    return NULL;
}

/* Signals are for Python's threads. Returns whether the thread started. */
static int start_thread(void *(*function)(void *), void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int has_started = pthread_create(&thread, NULL, function, argument) == 0;
    if (has_started) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return has_started;
}

/* Every call of a process asks for the same number of threads. */
static void in_parallel(Call *call, void (*kernel)(Call *, Task), int tasks) {
    if (pthread_mutex_trylock(&pool.in_use) != 0) {
        for (int number = 0; number < tasks; number++) kernel(call, (Task){number, tasks, 0});
        return;
    }
    /* If a thread cannot start, the others do its share. */
    while (pool.threads < call->threads - 1) start_thread(work, (void *)(intptr_t)++pool.threads);
    pool.call = call, pool.kernel = kernel, pool.tasks = tasks, pool.front = 0, pool.back = tasks;
    pool.unfinished = tasks;
    pool.unclaimed = tasks;
    if (pool.sleepers > 0) {
        pthread_mutex_lock(&pool.bed);
        pthread_cond_broadcast(&pool.alarm);
        pthread_mutex_unlock(&pool.bed);
    }
    run_claimed_tasks(0);
    /* The others may be in an endless loop, and only this thread can answer an alarm. */
    for (unsigned spins = 0; pool.unfinished > 0; relax(spins++))
        if (call->alarm) must_stop(call);
    pthread_mutex_unlock(&pool.in_use);
}

/* OpenBLAS has buffers for a fixed number of threads. Programs reach it through a table, so the
 * functions below can stand in for its own, also for a program that has another bridge. */
typedef void (*Routine)(void);

enum { GATE_NANOSECONDS = 50000 };

static struct {
    const Routine *routines;
    int most;
    _Alignas(64) atomic_int inside;
} gate;

static __attribute__((noinline)) void enter_blas(void) {
    for (int inside = gate.inside;; inside = gate.inside)
        if (inside >= gate.most) nanosleep(&(struct timespec){0, GATE_NANOSECONDS}, NULL);
        else if (atomic_compare_exchange_weak(&gate.inside, &inside, inside + 1)) return;
}

#define GATED(number, parameters, arguments)                    \
    static void gated_##number parameters {                     \
        enter_blas();                                           \
        ((void (*) parameters)gate.routines[number]) arguments; \
        gate.inside--;                                          \
    }
#define GATED_GEMM(number, T)                                                                    \
    GATED(number, (int order, int ta, int tb, int64_t m, int64_t n, int64_t k, T alpha, void *a, \
                   int64_t lda, void *b, int64_t ldb, T beta, void *c, int64_t ldc),             \
          (order, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc))
#define GATED_TRIANGULAR(number, T)                                                              \
    GATED(number, (int order, int side, int part, int ta, int unit, int64_t m, int64_t n,        \
                   T alpha, void *a, int64_t lda, void *b, int64_t ldb),                         \
          (order, side, part, ta, unit, m, n, alpha, a, lda, b, ldb))
#define GATED_POTRF(number)                                                                      \
    GATED(number, (void *part, void *n, void *a, void *lda, void *info, size_t part_length),     \
          (part, n, a, lda, info, part_length))
#define GATED_GETRF(number)                                                                      \
    GATED(number, (void *m, void *n, void *a, void *lda, void *pivots, void *info),              \
          (m, n, a, lda, pivots, info))
#define GATED_SYEVD(number)                                                                      \
    GATED(number, (void *job, void *part, void *n, void *a, void *lda, void *w, void *work,      \
                   void *lwork, void *iwork, void *liwork, void *info, size_t job_length,        \
                   size_t part_length),                                                          \
          (job, part, n, a, lda, w, work, lwork, iwork, liwork, info, job_length, part_length))
#define GATED_GEQRF(number)                                                                      \
    GATED(number, (void *m, void *n, void *a, void *lda, void *tau, void *work, void *lwork,     \
                   void *info),                                                                  \
          (m, n, a, lda, tau, work, lwork, info))
#define GATED_ORGQR(number)                                                                      \
    GATED(number, (void *m, void *n, void *k, void *a, void *lda, void *tau, void *work,         \
                   void *lwork, void *info),                                                     \
          (m, n, k, a, lda, tau, work, lwork, info))
#define GATED_GESDD(number)                                                                      \
    GATED(number, (void *job, void *m, void *n, void *a, void *lda, void *s, void *u, void *ldu, \
                   void *vt, void *ldvt, void *work, void *lwork, void *iwork, void *info,       \
                   size_t job_length),                                                           \
          (job, m, n, a, lda, s, u, ldu, vt, ldvt, work, lwork, iwork, info, job_length))

GATED_GEMM(0, float) GATED_GEMM(1, double)
GATED_TRIANGULAR(2, float) GATED_TRIANGULAR(3, double)
GATED_TRIANGULAR(4, float) GATED_TRIANGULAR(5, double)
GATED_POTRF(6) GATED_POTRF(7) GATED_GETRF(8) GATED_GETRF(9) GATED_SYEVD(10) GATED_SYEVD(11)
GATED_GEQRF(12) GATED_GEQRF(13) GATED_ORGQR(14) GATED_ORGQR(15) GATED_GESDD(16) GATED_GESDD(17)

/* Fills the table that `Call.blas` points to with gated forms of `length` routines, which must last.
 * It does nothing unless it can gate more than `gated_so_far`. Returns how many are gated now. */
int graphc_extend_gate(Routine *table, const Routine *routines, int most, int length, int gated_so_far) {
    void *const gated[] = {gated_0,  gated_1,  gated_2,  gated_3,  gated_4,  gated_5,
                           gated_6,  gated_7,  gated_8,  gated_9,  gated_10, gated_11,
                           gated_12, gated_13, gated_14, gated_15, gated_16, gated_17};
    int count = (int)least(length, sizeof gated / sizeof *gated);
    if (count <= gated_so_far) return gated_so_far;
    gate.routines = routines, gate.most = most;
    for (int i = 0; i < count; i++) __atomic_store_n(&table[i], (Routine)gated[i], __ATOMIC_RELEASE);
    return count;
}

/* What a release calls whose table has only the first 12 routines. */
void graphc_gate(Routine *table, const Routine *routines, int most) {
    graphc_extend_gate(table, routines, most, 12, 0);
}

/* A forked child has none of its parent's threads, and starts its own. */
static void forget_threads(void) {
    pthread_mutex_init(&pool.in_use, NULL);
    pthread_mutex_init(&pool.bed, NULL);
    pthread_cond_init(&pool.alarm, NULL);
    pool.threads = 0;
    pool.sleepers = 0;
    pool.unclaimed = 0;
    pool.unfinished = 0;
    gate.inside = 0;
}

__attribute__((constructor)) static void prepare_for_fork(void) {
    pthread_atfork(NULL, NULL, forget_threads);
}
