// Launches, as both cuLaunchKernel and the nodes of a graph describe them.
#pragma once
#include "scheduler.h"

namespace simulator {

Launch checked_launch(const CUDA_KERNEL_NODE_PARAMS& given);  // with a copy of its parameters
void submit_launch(CUstream stream, const Launch& launch);

}  // namespace simulator
