// All that a kernel's twin and the simulated driver know of each other.
#pragma once
#include <stddef.h>
#include <stdint.h>

struct uint3 {
  unsigned x, y, z;
};

namespace simulator {

struct Position {
  uint3 thread, block, block_size, grid_size;
};

struct Parameter {
  size_t size, alignment;
};

// A twin exports one of these for each kernel, as `simulator_kernel_<name>`.
struct Entry {
  void (*run)(const char* parameters);
  size_t parameter_bytes;
  const Parameter* parameters;  // up to one of size 0
};

enum class Use : uint8_t { read, write, atomic };

}  // namespace simulator

#pragma GCC visibility push(default)
extern "C" {
extern char simulator_dynamic_shared[];
void simulator_block_barrier(int line);
void simulator_warp_barrier(unsigned mask);
uint64_t simulator_shuffle(unsigned mask, uint64_t value, int source_lane);
void simulator_access(const void* address, size_t size, size_t alignment, simulator::Use use);
[[noreturn]] void simulator_trap(int line);
}
#pragma GCC visibility pop
