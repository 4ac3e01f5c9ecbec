// Refuses the launches that a real driver would, and submits the rest.
#include "hardware.h"
#include "scheduler.h"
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

// PyCUDA packs the parameters into one buffer. The other way, a pointer to each, is not simulated.
static std::string packed_parameters(void** extra) {
  require(extra && extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER, CUDA_ERROR_NOT_SUPPORTED);
  return std::string(static_cast<char*>(extra[1]), *static_cast<size_t*>(extra[3]));
}

CUresult cuFuncSetBlockShape(CUfunction, int x, int y, int z) {
  return in_context([&] { require_block_shape({unsigned(x), unsigned(y), unsigned(z)}); });
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void**, void** extra) {
  return in_context([&] {
    uint3 grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
    Launch launch{kernel, grid, block, shared_bytes, packed_parameters(extra)};
    require_possible(launch);
    submit(stream, [launch] { run_grid(launch); });
  });
}
