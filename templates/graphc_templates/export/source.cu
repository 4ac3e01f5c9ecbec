/* @mark@
 * @name@.h says how to call it. Build it with nvcc -std=c++17, for sm_70 or later, and without
 * --use_fast_math: it relies on IEEE arithmetic. */
#include "@name@.h"

#include <cuda_runtime.h>
#include <string.h>

/* Every kernel of a kind opens with the same declarations, and a program uses only some helpers. */
#pragma nv_diag_suppress declared_but_not_referenced, set_but_not_used

@rename@namespace {

@program@
/* ---- The interface ---- */

@constants@/* Blocks that keep memory of their own are limited, so that the workspace suits any device. */
inline int64_t graphc_blocks(int64_t useful, int64_t bytes_each) {
    int64_t most = bytes_each > 0 ? @most_block_bytes@ / bytes_each : INT32_MAX;
    if (bytes_each > 0 && most > @most_blocks@) most = @most_blocks@;
    if (most > useful) most = useful;
    return most > 1 ? most : 1;
}

/* The blocks of a kernel that passes over so many bytes. */
[[maybe_unused]] inline int64_t graphc_cover(int64_t bytes, int64_t bytes_each) {
    return graphc_blocks((bytes + bytes_each - 1) / bytes_each, 1);
}

@sizes@

@overlaps@

/* Queues a call's work on a stream. After an error it does nothing more. */
struct graphc_queue {
    Call call;
    cudaStream_t stream;
    bool has_checks, is_broken;
    void *arrays[@every_array@];

    bool succeeds(cudaError_t error) {
        return !(is_broken |= error != cudaSuccess);
    }

    void clear(void *start, int64_t bytes) {
        if (!is_broken && bytes > 0) succeeds(cudaMemsetAsync(start, 0, bytes, stream));
    }

    /* Waits for all that has been queued. */
    bool read(void *to, const void *from, int64_t bytes) {
        return !is_broken && succeeds(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream))
               && succeeds(cudaStreamSynchronize(stream));
    }

    /* Each of `words` is an address or a 64-bit number. */
    template <class Kernel, class... Words>
    void launch(Kernel *kernel, int64_t blocks, int threads, int shared_bytes, Words... words) {
        void *parameters[] = {&words..., &call};
        if (!is_broken && blocks > 0)
            succeeds(cudaLaunchKernel((const void *)kernel, dim3((unsigned)blocks), dim3(threads),
                                      parameters, shared_bytes, stream));
    }

    /* Launches enough blocks to fill the device: once if each leaves results to join. */
    template <class Kernel, class... Words>
    void run(Kernel *kernel, int64_t rows, int64_t useful_blocks, int64_t bytes_each, int threads,
             int shared_bytes, Words... words) {
        const void *function = (const void *)kernel;
        int device = 0, processors = 0, resident = 0;
        if (is_broken) return;
        if (shared_bytes > 32 << 10) /* with its static memory, it may be over the usual limit */
            succeeds(cudaFuncSetAttribute(function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          shared_bytes));
        succeeds(cudaGetDevice(&device));
        succeeds(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
        succeeds(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, function, threads,
                                                               shared_bytes));
        int64_t full = (int64_t)processors * resident * (bytes_each > 0 ? 1 : @waves@);
        call.blocks = graphc_blocks(useful_blocks < full ? useful_blocks : full, bytes_each);
        call.end_row = rows;
        launch(kernel, call.blocks, threads, shared_bytes, words...);
    }

    bool any_flag(const char *flags, int64_t count) {
        char copy[1 << 14];
        for (int64_t first = 0; first < count; first += sizeof copy) {
            int64_t bytes = count - first < (int64_t)sizeof copy ? count - first : sizeof copy;
            if (!read(copy, flags + first, bytes)) return false;
            for (int64_t i = 0; i < bytes; i++)
                if (copy[i]) return true;
        }
        return false;
    }

    /* Whether a loop's gate has refused this step or an earlier one, or a check has failed. It
     * looks only now and then, since the kernels of a step that was refused do nothing. */
    bool has_ended(int64_t step) {
        long long status[4];
        bool is_due = step % @most_ahead@ == 0 || (step & (step - 1)) == 0;
        if (step < @fewest_ahead@ || !is_due) return false;
        return !read(status, call.failure, sizeof status) || status[0] || status[3] <= step;
    }

    /* The case that a switch takes, or -1 after an error. */
    long long index(const char *place) {
        long long number = 0;
        return read(&number, place, sizeof number) ? number : -1;
    }

    /* The number of the check that has failed, or 0. */
    long long failed_check() {
        long long check = 0;
        return has_checks && read(&check, call.failure, sizeof check) ? check : 0;
    }
};

@launches@

@name@_status graphc_start(
    void *const *arrays, const int64_t *sizes, void *workspace, size_t workspace_bytes,
    cudaStream_t stream) {
    int64_t needed = graphc_workspace_bytes(sizes);
    if (needed < 0) return @NAME@_BAD_SIZE;
    if (needed > 0 && (!workspace || workspace_bytes < (size_t)needed)) return @NAME@_SMALL_WORKSPACE;
    for (int i = 0; i < @array_count@; i++)
        if ((uintptr_t)arrays[i] % 16 != 0) return @NAME@_MISALIGNED;
    if (graphc_overlaps(arrays, sizes, workspace, needed)) return @NAME@_OVERLAP;
    graphc_queue queue = {{}, stream, @has_checks@, false, {}};
    if (needed > 0) queue.call.workspace = (char *)workspace + -(uintptr_t)workspace % @alignment@;
    if (@has_status@) {
        queue.call.failure = (long long *)queue.call.workspace;
        queue.call.workspace += @alignment@;
        queue.clear(queue.call.failure, 4 * sizeof(long long));
    }
    graphc_run(queue, arrays, sizes);
    if (long long check = queue.failed_check()) return @failure@;
    return queue.is_broken ? @NAME@_CUDA_ERROR : @NAME@_SUCCESS;
}

} /* namespace */

@restore@@definitions@
