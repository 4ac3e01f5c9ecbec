/* A pool of threads that run a kernel's tasks beside the thread that called.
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

/* A forked child has none of its parent's threads, and starts its own. */
static void forget_threads(void) {
    pthread_mutex_init(&pool.in_use, NULL);
    pthread_mutex_init(&pool.bed, NULL);
    pthread_cond_init(&pool.alarm, NULL);
    pool.threads = 0;
    pool.sleepers = 0;
    pool.unclaimed = 0;
    pool.unfinished = 0;
}

__attribute__((constructor)) static void prepare_for_fork(void) {
    pthread_atfork(NULL, NULL, forget_threads);
}
