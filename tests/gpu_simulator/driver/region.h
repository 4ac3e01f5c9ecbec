// A stretch of global or shared memory, with the race detector's record of who last used it.
#pragma once
#include <sys/mman.h>

#include "../twin/interface.h"
#include "calls.h"

namespace simulator {

struct Access {
  uint32_t time;
  uint16_t thread;
  Use use;
  bool by_bytes;  // on a word's `write`: in the launch of `time`, its bytes have a history each
};

struct History {
  Access write, reads[2];  // atomics count among the reads
};

// Pages that cost nothing until they are touched.
inline char* reserve(size_t size, int protection = PROT_READ | PROT_WRITE, char* at = nullptr) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
  void* pages = mmap(at, size, protection, flags, -1, 0);
  require(pages != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return static_cast<char*>(pages);
}

struct Region {
  char* start = nullptr;
  size_t size = 0;
  History *words = nullptr, *bytes = nullptr;

  bool holds(const char* address, size_t length) const {
    size_t offset = uintptr_t(address) - uintptr_t(start);
    return offset < size && length <= size - offset;
  }

  static size_t word_count(size_t capacity) { return capacity / 4 + 1; }
  static size_t history_size(size_t capacity) { return 5 * word_count(capacity) * sizeof(History); }

  static Region with_history(char* start, size_t capacity) {
    auto words = reinterpret_cast<History*>(reserve(history_size(capacity)));
    return {start, capacity, words, words + word_count(capacity)};
  }
};

}  // namespace simulator
