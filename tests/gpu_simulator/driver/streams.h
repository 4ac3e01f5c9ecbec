// Work on a created stream runs as late as CUDA allows, so that a missing synchronisation shows.
// Work on the default stream runs at once.
#pragma once
#include <functional>

#include "calls.h"

namespace simulator {

inline bool is_default(CUstream stream) {
  return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

void submit(CUstream stream, std::function<void()> work);
void finish(CUstream stream);
void finish_context();

}  // namespace simulator
