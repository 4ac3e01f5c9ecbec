// The simulated card: fixed limits like an sm_90's, and the switches in the environment. A switch
// is read whenever it is needed, so a test can change it within a process.
#pragma once
#include <cstdlib>
#include <string>

namespace simulator {

constexpr int architecture = 90;
constexpr int warp_size = 32;
constexpr int max_block_threads = 1024;
constexpr int max_block_depth = 64;
constexpr int max_grid_width = 2147483647;
constexpr int max_grid_height = 65535;  // and depth
constexpr int default_shared_bytes = 48 << 10;
constexpr int max_shared_bytes = 227 << 10;
constexpr int multiprocessor_threads = 2048;
constexpr int multiprocessor_blocks = 32;
constexpr int multiprocessor_registers = 65536;
constexpr int multiprocessor_shared_bytes = 228 << 10;
constexpr int garbage = 0xFF;  // as floats of either width, these bytes are NaN

inline std::string setting(const char* name, const char* otherwise) {
  const char* value = getenv(name);
  return value && *value ? value : otherwise;
}

inline long long number(const char* name, const char* otherwise) {
  return atoll(setting(name, otherwise).c_str());
}

inline int device_count() { return number("GPU_SIMULATOR_DEVICES", "1"); }
inline size_t memory_bytes() { return number("GPU_SIMULATOR_MEMORY", "2147483648"); }
inline int multiprocessors() { return number("GPU_SIMULATOR_MULTIPROCESSORS", "2"); }
inline bool races_are_checked() { return setting("GPU_SIMULATOR_RACES", "1") != "0"; }
inline bool kernels_run() { return setting("GPU_SIMULATOR_KERNELS", "1") != "0"; }
inline std::string running_order() { return setting("GPU_SIMULATOR_ORDER", "forward"); }

}  // namespace simulator
