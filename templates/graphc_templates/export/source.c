/* @mark@
 * @name@.h says how to call it. Build it with GCC or Clang, and link with -lm. -O2 -march=native is
 * the fastest, and -fopenmp gives @name@_threaded its threads. */
#include "@name@.h"

#if !defined(__GNUC__) && !defined(__clang__)
#error "This file needs the vector types of GCC or Clang."
#elif defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || __FINITE_MATH_ONLY__
#error "Build this file without -ffast-math, -Ofast or their parts: it relies on IEEE arithmetic."
#elif __FLT_EVAL_METHOD__ == 2
#error "Build this file with -msse2 -mfpmath=sse: it relies on IEEE arithmetic."
#endif

/* A product fuses with a sum only in `muladd`, vectors of integers wrap (in Clang they always do),
 * and a square root does not set errno. The loops are vector code already. Of all flags, only
 * Clang's -ffp-contract=fast overrides this, so leave that out. */
#ifdef __clang__
#pragma clang fp contract(off)
#else
#pragma GCC optimize("fp-contract=off", "wrapv", "no-math-errno", "no-tree-vectorize")
#endif
double __builtin_sqrt(double) __attribute__((const));
float __builtin_sqrtf(float) __attribute__((const));

/* All kernels open with the same declarations, and x == x tests for NaN in integers too. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wtautological-compare"

#ifdef _OPENMP
#include <omp.h>
#endif

@rename@struct Call;
static int graphc_run(struct Call *call);

@program@
/* ---- The interface ---- */

@constants@@sizes@

@overlaps@

/* Which tasks there are does not depend on who runs them, and so neither do the results. */
static void graphc_in_parallel(Call *call, void (*kernel)(Call *, Task), int tasks) {
#ifdef _OPENMP
#pragma omp parallel for schedule(dynamic) num_threads(call->threads)
    for (int number = 0; number < tasks; number++)
        kernel(call, (Task){number, tasks, omp_get_thread_num()});
#else
    for (int number = 0; number < tasks; number++)
        kernel(call, (Task){number, tasks, number % call->threads});
#endif
}

static @name@_status graphc_start(
    void *const *arrays, const int64_t *sizes, void *workspace, size_t workspace_bytes, int threads) {
    int64_t needed = graphc_workspace_bytes(sizes, threads);
    if (needed < 0) return @NAME@_BAD_SIZE;
    if (needed > 0 && (!workspace || workspace_bytes < (size_t)needed)) return @NAME@_SMALL_WORKSPACE;
    if (graphc_overlaps(arrays, sizes, workspace, needed)) return @NAME@_OVERLAP;
    Call call = {.arrays = arrays, .sizes = sizes, .threads = threads, .in_parallel = graphc_in_parallel};
    if (needed > 0) call.workspace = (char *)workspace + -(uintptr_t)workspace % @alignment@;
    int check = graphc_run(&call);
    if (check) return @failure@;
    return @NAME@_SUCCESS;
}

@restore@@definitions@
