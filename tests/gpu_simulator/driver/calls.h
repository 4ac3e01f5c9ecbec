// What every call into the driver shares: one lock, the current context, and how it fails.
#pragma once
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <mutex>
#include <string>
#include <vector>

struct CUctx_st {
  CUdevice device;
  int references;
};

namespace simulator {

inline std::recursive_mutex driver_lock;
inline bool initialised, forked;
inline thread_local std::vector<CUcontext> context_stack;

// A kernel's fault. As on a GPU, every later call fails with it until the process ends.
inline CUresult fault_code;
inline std::string fault_message;

inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw otherwise;
}

inline void require_no_fault() { require(!fault_code, fault_code); }

inline CUcontext current_context() { return context_stack.back(); }

template <class Body>
CUresult in_driver(Body body) {
  if (!initialised || forked) return CUDA_ERROR_NOT_INITIALIZED;
  std::lock_guard guard(driver_lock);
  try {
    body();
    return CUDA_SUCCESS;
  } catch (CUresult error) {
    return error;
  }
}

template <class Body>
CUresult in_context(Body body) {
  return in_driver([&] {
    require(!context_stack.empty(), CUDA_ERROR_INVALID_CONTEXT);
    require(current_context()->references > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    require_no_fault();
    body();
  });
}

}  // namespace simulator
