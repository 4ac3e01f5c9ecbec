// Refuses the launches that a real driver would, and submits the rest.
#include "launches.h"

#include "counts.h"
#include "hardware.h"
#include "streams.h"

using namespace simulator;

static uint64_t volume(uint3 size) { return uint64_t(size.x) * size.y * size.z; }

static void require_block_shape(uint3 block) {
  require(volume(block) > 0 && volume(block) <= max_block_threads && block.z <= max_block_depth);
}

static void require_possible(const Launch& launch) {
  const CUfunc_st& kernel = *launch.kernel;
  uint3 grid = launch.grid_size;
  require(kernel.module->twin, CUDA_ERROR_INVALID_HANDLE);
  require(kernel.module->context == current_context(), CUDA_ERROR_INVALID_HANDLE);
  require(volume(grid) > 0 && grid.x <= max_grid_width);
  require(grid.y <= max_grid_height && grid.z <= max_grid_height);
  require_block_shape(launch.block_size);
  require(launch.dynamic_shared_bytes <= size_t(kernel.max_dynamic_shared_bytes));
  require(int(volume(launch.block_size)) <= kernel.max_threads, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
  require(launch.parameters.size() == kernel.entry.parameter_bytes,
          CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
}

// They come either packed into one buffer, or as a pointer to each.
static std::string packed_parameters(const Entry& entry, void** pointers, void** extra) {
  require(!pointers || !extra);
  if (extra) {
    require(extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER && extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE);
    require(extra[4] == CU_LAUNCH_PARAM_END);
    return std::string(static_cast<char*>(extra[1]), *static_cast<size_t*>(extra[3]));
  }
  std::string packed;
  for (const Parameter* each = entry.parameters; each->size; each++) {
    require(pointers);
    packed.resize((packed.size() + each->alignment - 1) & -each->alignment);
    packed.append(static_cast<char*>(*pointers++), each->size);
  }
  return packed;
}

Launch simulator::checked_launch(const CUDA_KERNEL_NODE_PARAMS& given) {
  require(given.func && given.func->module->twin, CUDA_ERROR_INVALID_HANDLE);
  Launch launch{given.func,
                {given.gridDimX, given.gridDimY, given.gridDimZ},
                {given.blockDimX, given.blockDimY, given.blockDimZ},
                given.sharedMemBytes,
                packed_parameters(given.func->entry, given.kernelParams, given.extra)};
  require_possible(launch);
  return launch;
}

void simulator::submit_launch(CUstream stream, const Launch& launch) {
  require_possible(launch);
  simulator_counts.kernels++;
  if (!kernels_run()) return;
  simulator_counts.pending_kernels++;
  submit(stream, [launch] { run_grid(launch), simulator_counts.pending_kernels--; });
}

CUresult cuFuncSetBlockShape(CUfunction, int x, int y, int z) {
  return in_context([&] { require_block_shape({unsigned(x), unsigned(y), unsigned(z)}); });
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** pointers, void** extra) {
  return in_context([&] {
    submit_launch(stream, checked_launch({kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                          shared_bytes, pointers, extra}));
  });
}
