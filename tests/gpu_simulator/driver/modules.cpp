// Loads the images that nvcc_wrapper.py writes, and answers for their kernels.
#include "modules.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <sstream>

#include "counts.h"
#include "hardware.h"
#include "streams.h"

namespace simulator {

struct ImageHeader {  // followed by the table of kernels, the twin and the cubin
  char magic[8];
  uint64_t table_bytes, twin_bytes;
};

char* static_shared_memory(const CUmod_st& module) {
  char* start = nullptr;
  reinterpret_cast<void* (*)()>(dlsym(module.twin, "simulator_touch_shared"))();
  dlinfo(module.twin, RTLD_DI_TLS_DATA, &start);
  return start;
}

// dlopen tells libraries apart by path, so the descriptor stays open while the twin is loaded.
static void load_twin(CUmod_st& module, const char* library, size_t size) {
  module.descriptor = memfd_create("twin", MFD_CLOEXEC);
  require(write(module.descriptor, library, size) == ssize_t(size), CUDA_ERROR_OUT_OF_MEMORY);
  module.twin = dlopen(("/proc/self/fd/" + std::to_string(module.descriptor)).c_str(), RTLD_NOW);
  if (!module.twin) fprintf(stderr, "GPU simulator: %s\n", dlerror());
  require(module.twin, CUDA_ERROR_INVALID_IMAGE);
}

static void find_segments(CUmod_st& module) {
  link_map* mapping;
  dlinfo(module.twin, RTLD_DI_LINKMAP, &mapping);
  char* start = module.constants.start = reinterpret_cast<char*>(mapping->l_addr);
  auto header = reinterpret_cast<Elf64_Ehdr*>(start);
  auto segments = reinterpret_cast<Elf64_Phdr*>(start + header->e_phoff);
  for (auto segment = segments; segment < segments + header->e_phnum; segment++) {
    if (segment->p_type == PT_TLS) module.static_shared_bytes = segment->p_memsz;
    if (segment->p_type == PT_LOAD) module.constants.size = segment->p_vaddr + segment->p_memsz;
  }
}

// Registers go to whole warps, in eights for each thread, from a quarter of the multiprocessor's.
static int threads_that_fit(int registers) {
  int per_warp = warp_size * ((std::max(registers, 1) + 7) & -8);
  return multiprocessor_registers / 4 / per_warp * 4 * warp_size;
}

static void read_kernels(CUmod_st& module, const std::string& text) {
  std::istringstream table(text);
  CUfunc_st kernel{};
  int built_for;
  while (table >> kernel.name >> built_for >> kernel.registers >> kernel.static_shared_bytes >>
         kernel.local_bytes >> kernel.max_threads) {
    require(built_for == architecture, CUDA_ERROR_NO_BINARY_FOR_GPU);
    void* entry = dlsym(module.twin, ("simulator_kernel_" + kernel.name).c_str());
    if (!entry) continue;
    kernel.module = &module;
    kernel.entry = *static_cast<Entry*>(entry);
    kernel.max_threads = std::min(kernel.max_threads, threads_that_fit(kernel.registers));
    kernel.max_dynamic_shared_bytes = default_shared_bytes - kernel.static_shared_bytes;
    module.functions[kernel.name] = kernel;
  }
}

static int function_attribute(const CUfunc_st& kernel, CUfunction_attribute attribute) {
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return kernel.max_threads;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return kernel.static_shared_bytes;
    case CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES: return 0;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return kernel.local_bytes;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return kernel.registers;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: return architecture;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return kernel.max_dynamic_shared_bytes;
    default: throw CUDA_ERROR_NOT_SUPPORTED;
  }
}

}  // namespace simulator

using namespace simulator;

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return in_context([&] {
    require(!strncmp(static_cast<const char*>(image), "GPUTWIN1", 8), CUDA_ERROR_INVALID_IMAGE);
    ImageHeader header;
    memcpy(&header, image, sizeof header);
    const char* table = static_cast<const char*>(image) + sizeof header;
    *module = new CUmod_st{};
    (*module)->context = current_context();
    load_twin(**module, table + header.table_bytes, header.twin_bytes);
    find_segments(**module);
    read_kernels(**module, std::string(table, header.table_bytes));
    simulator_counts.modules_alive++;
  });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count,
                            CUjit_option* options, void** values) {
  for (unsigned index = 0; index < count; index++)
    if (options[index] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES ||
        options[index] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
      values[index] = nullptr;  // the logs are empty
  return cuModuleLoadData(module, image);
}

CUresult cuModuleUnload(CUmodule module) {  // its functions stay, so that a late launch is refused
  return in_context([&] {
    finish_context();
    require(module->twin, CUDA_ERROR_INVALID_HANDLE);
    dlclose(module->twin);
    close(module->descriptor);
    module->twin = nullptr;
    simulator_counts.modules_alive--;
  });
}

CUresult cuModuleGetFunction(CUfunction* kernel, CUmodule module, const char* name) {
  return in_context([&] {
    require(module->functions.count(name), CUDA_ERROR_NOT_FOUND);
    *kernel = &module->functions[name];
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction kernel) {
  return in_context([&] { *value = function_attribute(*kernel, attribute); });
}

CUresult cuFuncSetAttribute(CUfunction kernel, CUfunction_attribute attribute, int value) {
  return in_context([&] {
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return;
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    require(value >= 0 && value <= max_shared_bytes - kernel->static_shared_bytes);
    kernel->max_dynamic_shared_bytes = value;
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction kernel, int threads,
                                                     size_t dynamic_shared_bytes) {
  return in_context([&] {
    require(threads > 0);
    int resident = std::min(multiprocessor_threads, threads_that_fit(kernel->registers));
    int shared_bytes = kernel->static_shared_bytes + dynamic_shared_bytes + 1024;  // 1 KB is CUDA's
    *blocks = std::min({multiprocessor_blocks, resident / ((threads + warp_size - 1) & -warp_size),
                        multiprocessor_shared_bytes / shared_bytes});
  });
}
