// Checks every load and store of a kernel. Twins are compiled with GCC's thread and undefined
// behaviour sanitizers, but linked to these hooks in place of the sanitizers' libraries.
#include "accesses.h"

#include <cstring>

#include "allocations.h"
#include "fibers.h"
#include "races.h"

alignas(16) char simulator_dynamic_shared[simulator::max_shared_bytes];

namespace simulator {

constexpr size_t max_module_shared_bytes = 16 << 20;  // the static arrays of all its kernels
constexpr int recent_count = 61;

static const CUmod_st* running_module;
static Region static_shared, dynamic_shared;
static Region recent[recent_count];  // open allocations, by a hash of the address

// GCC does not instrument a struct that a call takes or returns, so its pages must be open already.
static void open_arguments(const std::string& parameters) {
  for (size_t offset = 0; offset + sizeof(char*) <= parameters.size(); offset += sizeof(char*)) {
    char* address;
    memcpy(&address, parameters.data() + offset, sizeof address);
    if (Allocation* allocation = allocation_holding(address, 1)) open_pages(*allocation);
  }
}

void prepare_memory(const Launch& launch) {
  if (!running_module) {
    static_shared = Region::with_history(nullptr, max_module_shared_bytes);
    dynamic_shared = Region::with_history(simulator_dynamic_shared, max_shared_bytes);
  }
  running_module = launch.kernel->module;
  static_shared.start = static_shared_memory(*running_module);
  static_shared.size = std::min(running_module->static_shared_bytes, max_module_shared_bytes);
  dynamic_shared.size = launch.dynamic_shared_bytes;
  std::fill_n(recent, recent_count, Region{});
  open_arguments(launch.parameters);
}

void spoil_shared_memory() {
  for (Region* region : {&static_shared, &dynamic_shared})
    memset(region->start, garbage, region->size);
}

[[noreturn]] static void report_overrun(const Region& region, const char* kind, const char* address,
                                        size_t size, Use use) {
  fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%zu-byte %s out of bounds, at offset %td of %zu bytes of %s",
        size, use == Use::read ? "read" : "write", address - region.start, region.size, kind);
}

[[noreturn]] static void report_stray(const char* address, size_t size, Use use) {
  constexpr ptrdiff_t nearby = 1 << 20;
  auto is_near = [&](const Region* region) {
    return region && address - region->start > -nearby &&
           address - region->start < ptrdiff_t(region->size) + nearby;
  };
  if (Region* region = allocation_at_or_below(address + nearby); is_near(region))
    report_overrun(*region, "global memory", address, size, use);
  if (is_device_address(address))
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%p is freed, or far out of bounds", address);
  // Shared memory lies among the host's own, so a host array may be just as near.
  const char* kind = "shared memory, or in a host array near it";
  for (Region* region : {&dynamic_shared, &static_shared})
    if (is_near(region)) report_overrun(*region, kind, address, size, use);
  fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%p is not device memory", address);
}

static Region open_global(const char* address, size_t size, Use use) {
  Allocation* allocation = allocation_holding(address, size);
  if (!allocation) report_stray(address, size, use);
  if (allocation->context != running_module->context)
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%p belongs to device %d", address,
          allocation->context->device);
  open_pages(*allocation);
  return *allocation;
}

__attribute__((always_inline)) inline void check(const void* pointer, size_t size, size_t alignment,
                                                 Use use) {
  auto address = static_cast<const char*>(pointer);
  if (uintptr_t(address) - uintptr_t(running_stack) < stack_size || !running_stack) return;
  if (uintptr_t(address) & (alignment - 1))
    fault(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned %zu-byte access", size);
  if (dynamic_shared.holds(address, size))
    return check_races<Space::shared>(dynamic_shared, address, size, use);
  if (static_shared.holds(address, size))
    return check_races<Space::shared>(static_shared, address, size, use);
  Region& region = recent[uint32_t(uintptr_t(address) >> 24) % recent_count];
  if (!region.holds(address, size)) {
    if (running_module->constants.holds(address, size) || size == 0) return;
    region = open_global(address, size, use);
  }
  check_races<Space::global>(region, address, size, use);
}

struct SourceLocation {  // how the data that GCC passes to each handler begins
  const char* file;
  unsigned line, column;
};

}  // namespace simulator

using namespace simulator;

void simulator_access(const void* address, size_t size, size_t alignment, Use use) {
  check(address, size, alignment, use);
}

#pragma GCC visibility push(default)
extern "C" {

// GCC calls the 16-byte hooks for structs aligned to 8 as well. A type that asks for more is
// checked by the alignment sanitizer.
#define ACCESS_HOOKS(size, alignment)                                                   \
  void __tsan_read##size(void* address) { check(address, size, alignment, Use::read); } \
  void __tsan_write##size(void* address) { check(address, size, alignment, Use::write); }
ACCESS_HOOKS(1, 1)
ACCESS_HOOKS(2, 2)
ACCESS_HOOKS(4, 4)
ACCESS_HOOKS(8, 8)
ACCESS_HOOKS(16, 8)

void __tsan_read_range(void* address, size_t size) { check(address, size, 1, Use::read); }
void __tsan_write_range(void* address, size_t size) { check(address, size, 1, Use::write); }
void __tsan_init() {}

void __ubsan_handle_type_mismatch_v1_abort(SourceLocation* place, void*) {
  fault(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned access at line %u", place->line);
}

void __ubsan_handle_out_of_bounds_abort(SourceLocation* place, long index) {
  fault(CUDA_ERROR_ILLEGAL_ADDRESS, "array index %ld out of bounds at line %u", index, place->line);
}

void __ubsan_handle_divrem_overflow_abort(SourceLocation* place, void*, void*) {
  fault(CUDA_ERROR_LAUNCH_FAILED, "integer division by zero at line %u", place->line);
}
}
#pragma GCC visibility pop
