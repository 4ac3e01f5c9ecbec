// Starting the driver, and what it says of its devices.
#include <pthread.h>

#include <cstdio>
#include <map>

#include "calls.h"
#include "hardware.h"

using namespace simulator;

template <class Body>
static CUresult on_device(CUdevice device, Body body) {
  return in_driver([&] {
    require(device >= 0 && device < device_count(), CUDA_ERROR_INVALID_DEVICE);
    body();
  });
}

static std::map<CUdevice_attribute, int> device_attributes() {
  return {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, architecture / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, architecture % 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, CU_COMPUTEMODE_DEFAULT},
      {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 1 << 20},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, warp_size},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, multiprocessors()},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, max_block_threads},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, max_block_threads},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, max_block_threads},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, max_block_depth},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, max_grid_width},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, max_grid_height},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, max_grid_height},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, multiprocessor_registers},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, default_shared_bytes},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, max_shared_bytes},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, multiprocessor_threads},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, multiprocessor_blocks},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, multiprocessor_registers},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, multiprocessor_shared_bytes},
  };
}

CUresult cuInit(unsigned) {
  if (forked) return CUDA_ERROR_NOT_INITIALIZED;
  if (device_count() <= 0) return CUDA_ERROR_NO_DEVICE;
  std::lock_guard guard(driver_lock);
  if (!initialised) pthread_atfork(nullptr, nullptr, [] { forked = true; });
  initialised = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  return in_driver([&] { *count = device_count(); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return on_device(ordinal, [&] { *device = ordinal; });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return on_device(device, [&] { snprintf(name, size, "GPU simulator"); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return on_device(device, [&] { *bytes = memory_bytes(); });
}

CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice device) {
  return on_device(device, [&] { *major = architecture / 10, *minor = architecture % 10; });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return on_device(device, [&] {
    auto attributes = device_attributes();
    require(attributes.count(attribute), CUDA_ERROR_NOT_SUPPORTED);
    *value = attributes[attribute];
  });
}
