/* The one function that Python calls: it checks NumPy arrays in place and runs a program on them.
 *
 * Reading the arrays' fields here costs nanoseconds, where asking Python for them would cost more
 * than a small program takes to run. Python checks this view of their layout when it loads us. */
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

/* The fields of a NumPy array that follow its Python header. */
typedef struct {
    void *data;
    int rank;
    const intptr_t *shape, *strides;
    const void *base, *dtype;
    int flags;
} ArrayFields;

enum { CONTIGUOUS = 0x1, ALIGNED = 0x100 };
enum { DONE = 0, MISMATCH = -1, NO_MEMORY = -2 };

/* A program bound to one value of each named size. All fields are words, so Python can fill it.
 * Saved functions carry this file as it was, so new fields go at the end. */
typedef struct {
    int (*run)(Call *);
    intptr_t header_bytes, items_offset, array_type, threads, workspace_bytes, has_loops;
    void (*const *blas)(void);
    intptr_t arguments, results, constants;
    const int64_t *sizes;
    void *const *constant_data;
    const intptr_t *expected; /* for each argument: its dtype, its rank, its shape */
} Plan;

typedef struct {
    size_t capacity;
    _Alignas(64) char bytes[];
} Workspace;

/* Fresh pages cost more than most programs, so one workspace is kept, unless it is very large. */
static _Atomic(Workspace *) spare;
enum { SMALL_WORKSPACE = 16 << 10, LARGEST_KEPT = 256 << 20, HUGE_PAGE = 2 << 20 };

static _Thread_local int64_t failure[2];

static Workspace *take_workspace(size_t bytes) {
    Workspace *workspace = atomic_exchange(&spare, NULL);
    if (workspace && workspace->capacity >= bytes) return workspace;
    free(workspace);
    size_t total = sizeof(Workspace) + bytes, alignment = total < HUGE_PAGE ? 64 : HUGE_PAGE;
    if (posix_memalign((void **)&workspace, alignment, total) != 0) return NULL;
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE) madvise(workspace, total, MADV_HUGEPAGE);
#endif
    workspace->capacity = bytes;
    return workspace;
}

static void return_workspace(Workspace *workspace) {
    free(workspace->capacity > LARGEST_KEPT ? workspace : atomic_exchange(&spare, workspace));
}

static int run(const Plan *plan, Call *call) {
    return plan->has_loops ? run_watched(plan->run, call) : plan->run(call);
}

static int run_with_workspace(const Plan *plan, Call *call) {
    if (plan->workspace_bytes <= SMALL_WORKSPACE) {
        _Alignas(64) char bytes[SMALL_WORKSPACE];
        call->workspace = bytes;
        return run(plan, call);
    }
    Workspace *workspace = take_workspace(plan->workspace_bytes);
    if (!workspace) return NO_MEMORY;
    call->workspace = workspace->bytes;
    int status = run(plan, call);
    return_workspace(workspace);
    return status;
}

static int is_as_expected(const ArrayFields *array, const intptr_t *expected) {
    if ((intptr_t)array->dtype != expected[0] || array->rank != expected[1]) return 0;
    for (int axis = 0; axis < array->rank; axis++)
        if (array->shape[axis] != expected[2 + axis]) return 0;
    return (array->flags & (CONTIGUOUS | ALIGNED)) == (CONTIGUOUS | ALIGNED);
}

/* `tuple` is a Python tuple of the arguments and then the results, which the caller has just made.
 * Returns DONE, MISMATCH, NO_MEMORY, INTERRUPTED, or the number of an index check that failed. */
int graphc_call(const Plan *plan, const char *tuple) {
    const char *const *objects = (const char *const *)(tuple + plan->items_offset);
    const intptr_t *expected = plan->expected, given = plan->arguments + plan->results;
    void *arrays[given + plan->constants + 1];
    for (intptr_t i = 0; i < given; i++) {
        const ArrayFields *array = (const ArrayFields *)(objects[i] + plan->header_bytes);
        if (i < plan->arguments) {
            intptr_t type = ((const intptr_t *)array)[-1]; /* the header's last word */
            if (type != plan->array_type || !is_as_expected(array, expected)) return MISMATCH;
            expected += 2 + expected[1];
        }
        arrays[i] = array->data;
    }
    for (intptr_t i = 0; i < plan->constants; i++) arrays[given + i] = plan->constant_data[i];
    Call call = {arrays, plan->sizes, NULL, (int)plan->threads, in_parallel, plan->blas, 0, 0, 0};
    int status = run_with_workspace(plan, &call);
    if (status > 0) failure[0] = call.failed_index, failure[1] = call.failed_size;
    return status;
}

/* The index and the size of the last check that failed in this thread. */
const int64_t *graphc_failure(void) {
    return failure;
}

/* Words of memory that stand for a test in Python: see graphc/api/witnesses.py. */
typedef struct {
    void *(*new_bool)(long), *(*call)(void *function, void *argument);
    intptr_t count;
    struct {
        const intptr_t *address;
        intptr_t value;
    } words[];
} Witnesses;

/* A built-in method of a Python list, which holds the test and then the witnesses as `bytes`. */
void *graphc_unchanged(void *list, void *nothing) {
    (void)nothing;
    void **items = ((void ***)list)[3];
    const Witnesses *all = (const Witnesses *)((char *)items[1] + 32);
    for (intptr_t i = 0; i < all->count; i++)
        if (*all->words[i].address != all->words[i].value) return all->call(items[0], list);
    return all->new_bool(1);
}
