// Allocating device memory, and saying whose a pointer is.
#include "allocations.h"

#include <cstring>
#include <map>

#include "hardware.h"
#include "streams.h"

namespace simulator {

constexpr size_t arena_size = 1ul << 44, allocation_gap = 16 << 20;
static char *arena, *arena_top;
static auto& allocations = *new std::map<const char*, Allocation>;  // outlives exit handlers
static auto& open_allocations = *new std::vector<Allocation*>;

bool is_device_address(const char* address) {
  return arena && uintptr_t(address) - uintptr_t(arena) < arena_size;
}

Allocation* allocation_at_or_below(const char* address) {
  auto above = allocations.upper_bound(address);
  return above == allocations.begin() ? nullptr : &std::prev(above)->second;
}

Allocation* allocation_holding(const char* address, size_t size) {
  Allocation* allocation = allocation_at_or_below(address);
  return allocation && allocation->holds(address, size) ? allocation : nullptr;
}

void open_pages(Allocation& allocation) {
  if (allocation.is_open) return;
  mprotect(allocation.start, allocation.size, PROT_READ | PROT_WRITE);
  allocation.is_open = true;
  open_allocations.push_back(&allocation);
}

void close_all_pages() {
  for (Allocation* allocation : open_allocations) {
    mprotect(allocation->start, allocation->size, PROT_NONE);
    allocation->is_open = false;
  }
  open_allocations.clear();
}

static size_t free_bytes() {
  size_t used = 0;
  for (auto& [start, allocation] : allocations)
    if (allocation.context == current_context()) used += allocation.size;
  return memory_bytes() - std::min(used, memory_bytes());
}

static char* fresh_addresses(size_t size) {
  if (!arena) arena_top = arena = reserve(arena_size, PROT_NONE);
  size_t span = (size / allocation_gap + 2) * allocation_gap;
  require(is_device_address(arena_top + span), CUDA_ERROR_OUT_OF_MEMORY);
  arena_top += span;
  return arena_top - span + allocation_gap;
}

static Allocation& owner_of(CUdeviceptr pointer, CUresult otherwise) {
  Allocation* allocation = allocation_holding((char*)pointer, 1);
  require(allocation, otherwise);
  return *allocation;
}

template <class T>
static void answer(void* out, T value) {
  *static_cast<T*>(out) = value;
}

}  // namespace simulator

using namespace simulator;

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return in_context([&] { *free = free_bytes(), *total = memory_bytes(); });
}

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t size) {
  return in_context([&] {
    require(size > 0);
    require(size <= free_bytes(), CUDA_ERROR_OUT_OF_MEMORY);
    char* start = fresh_addresses(size);
    Allocation allocation{Region::with_history(start, size), current_context(), false};
    open_pages(allocations[start] = allocation);
    memset(start, garbage, size);
    close_all_pages();
    *pointer = CUdeviceptr(start);
  });
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return in_context([&] {
    finish_context();
    require(allocations.count((char*)pointer));
    Allocation allocation = allocations.extract((char*)pointer).mapped();
    reserve(allocation.size, PROT_NONE, allocation.start);
    munmap(allocation.words, Region::history_size(allocation.size));
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* size, CUdeviceptr pointer) {
  return in_context([&] {
    Allocation& owner = owner_of(pointer, CUDA_ERROR_NOT_FOUND);
    if (start) *start = CUdeviceptr(owner.start);
    if (size) *size = owner.size;
  });
}

CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr pointer) {
  return in_driver([&] {
    Allocation& owner = owner_of(pointer, CUDA_ERROR_INVALID_VALUE);
    switch (attribute) {
      case CU_POINTER_ATTRIBUTE_CONTEXT: return answer(out, owner.context);
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return answer(out, owner.context->device);
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return answer(out, CU_MEMORYTYPE_DEVICE);
      case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return answer(out, pointer);
      case CU_POINTER_ATTRIBUTE_IS_MANAGED: return answer(out, 0u);
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return answer(out, owner.start);
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return answer(out, owner.size);
      default: throw CUDA_ERROR_NOT_SUPPORTED;
    }
  });
}
