/* Lets Python handle signals, such as Ctrl-C, while its main thread is in a program's loops.
 *
 * A thread sets an alarm ten times a second, and ends once it finds no such call under way. At the
 * alarm the main thread takes the GIL and runs the handlers that are due. If one raises, the call
 * stops. So no handler is replaced, and a step of a loop pays only for reading a flag. */

enum { INTERRUPTED = -3, ALARM_NANOSECONDS = 100000000, HAS_THREAD = 1, ONE_CALL = 2 };

/* PyGILState_Ensure, PyGILState_Release, PyErr_CheckSignals, PyErr_Fetch and PyErr_Restore. */
typedef struct {
    int (*take_gil)(void);
    void (*release_gil)(int);
    int (*run_handlers)(void);
    void (*fetch_error)(void **, void **, void **);
    void (*restore_error)(void *, void *, void *);
} Python;

static struct {
    Python python;
    pthread_t main_thread;
    void *error[3];   /* what a handler raised */
    atomic_int state; /* HAS_THREAD, and ONE_CALL for each: a handler may make another */
    _Alignas(64) int alarm;
} watch;

static void *sound_alarms(void *unused) {
    for (;;) {
        nanosleep(&(struct timespec){0, ALARM_NANOSECONDS}, NULL);
        int idle = HAS_THREAD;
        if (atomic_compare_exchange_strong(&watch.state, &idle, 0)) return unused;
        __atomic_store_n(&watch.alarm, 1, __ATOMIC_RELAXED);
    }
}

static void handle_signals(Call *call) {
    if (!pthread_equal(pthread_self(), watch.main_thread)) return;
    __atomic_store_n(&watch.alarm, 0, __ATOMIC_RELAXED);
    if (__atomic_load_n(&call->failed_check, __ATOMIC_RELAXED)) return;
    int gil = watch.python.take_gil();
    if (watch.python.run_handlers() != 0) {
        watch.python.fetch_error(&watch.error[0], &watch.error[1], &watch.error[2]);
        __atomic_store_n(&call->failed_check, INTERRUPTED, __ATOMIC_RELAXED);
    }
    watch.python.release_gil(gil);
}

/* Python handles signals in its main thread alone, so other threads' calls just run. */
static int run_watched(int (*run)(Call *), Call *call) {
    if (!pthread_equal(pthread_self(), watch.main_thread)) return run(call);
    call->alarm = &watch.alarm, call->on_alarm = handle_signals;
    if (!(atomic_fetch_add(&watch.state, ONE_CALL) & HAS_THREAD) && start_thread(sound_alarms, NULL))
        watch.state += HAS_THREAD;
    int status = run(call);
    watch.state -= ONE_CALL;
    return status;
}

/* Must come before the first call of a program that has loops. */
void graphc_watch(const Python *python, uintptr_t main_thread) {
    watch.python = *python, watch.main_thread = (pthread_t)main_thread;
}

/* Raises what interrupted a call. The caller holds the GIL. */
void graphc_raise(void) {
    watch.python.restore_error(watch.error[0], watch.error[1], watch.error[2]);
}

/* The thread that forked is the child's main thread, and its only one. */
static void forget_watch(void) {
    watch.state = pthread_equal(pthread_self(), watch.main_thread) ? watch.state & ~HAS_THREAD : 0;
    watch.main_thread = pthread_self();
}

__attribute__((constructor)) static void prepare_watch_for_fork(void) {
    pthread_atfork(NULL, NULL, forget_watch);
}
