// Runs a launch: one block after another, and in a block one fiber for each thread.
#pragma once
#include "modules.h"

namespace simulator {

struct Launch {
  CUfunction kernel;
  uint3 grid_size, block_size;
  size_t dynamic_shared_bytes;
  std::string parameters;
};

inline int running_thread;   // within its block
inline char* running_stack;  // none outside a kernel

void run_grid(const Launch& launch);

// Ends the running thread and its launch, and leaves the error for the next call to find.
[[noreturn]] void fault(CUresult code, const char* format, ...)
    __attribute__((format(printf, 2, 3)));

}  // namespace simulator
