// Copies and fills, and the page-locked host memory that lets a copy be asynchronous.
#include <algorithm>
#include <cstring>
#include <map>

#include "allocations.h"
#include "counts.h"
#include "streams.h"

using namespace simulator;

static auto& page_locked = *new std::map<const char*, Region>;  // outlives exit handlers

static bool is_page_locked(const void* host) {
  auto address = static_cast<const char*>(host);
  auto above = page_locked.upper_bound(address);
  return above != page_locked.begin() && std::prev(above)->second.holds(address, 1);
}

static void count_copy(const void* host, size_t size) {
  Counts& counts = simulator_counts;
  (is_page_locked(host) ? counts.pinned_bytes : counts.pageable_bytes) += size;
  counts.overlaps += is_page_locked(host) && counts.pending_kernels > 1;
}

static void require_device_memory(CUdeviceptr pointer, size_t size) {
  require(size == 0 || allocation_holding((char*)pointer, size));
}

static char* opened(CUdeviceptr pointer) {
  if (Allocation* allocation = allocation_holding((char*)pointer, 1)) open_pages(*allocation);
  return (char*)pointer;
}

template <class T>
static CUresult fill(CUdeviceptr to, T value, size_t count, CUstream stream) {
  return in_context([&] {
    require(to % sizeof(T) == 0);
    require_device_memory(to, count * sizeof(T));
    submit(stream, [=] { std::fill_n(reinterpret_cast<T*>(opened(to)), count, value); });
  });
}

CUresult cuMemHostAlloc(void** host, size_t size, unsigned) {
  return in_context([&] {
    char* start = reserve(std::max<size_t>(size, 1));
    page_locked[start] = {start, std::max<size_t>(size, 1)};
    *host = start;
  });
}

CUresult cuMemFreeHost(void* host) {
  return in_context([&] {
    finish_context();
    require(page_locked.count((char*)host));
    munmap(host, page_locked.extract((char*)host).mapped().size);
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
  return in_context([&] {
    require_device_memory(to, size);
    count_copy(from, size);
    if (is_page_locked(from) || is_default(stream))
      return submit(stream, [=] { memcpy(opened(to), from, size); });
    std::string staged(static_cast<const char*>(from), size);
    submit(stream, [=] { memcpy(opened(to), staged.data(), size); });
  });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
  return in_context([&] {
    require_device_memory(from, size);
    count_copy(to, size);
    submit(stream, [=] { memcpy(to, opened(from), size); });
    if (!is_page_locked(to)) finish(stream);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return in_context([&] {
    require_device_memory(to, size);
    require_device_memory(from, size);
    submit(stream, [=] { memmove(opened(to), opened(from), size); });
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return fill(to, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return fill(to, value, count, stream);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  return cuMemcpyHtoDAsync(to, from, size, nullptr) ?: fault_code;
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  return cuMemcpyDtoHAsync(to, from, size, nullptr) ?: fault_code;
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return cuMemcpyDtoDAsync(to, from, size, nullptr);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return fill(to, value, count, nullptr);
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  return fill(to, value, count, nullptr);
}
