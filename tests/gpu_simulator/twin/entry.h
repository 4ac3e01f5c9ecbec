// Calls a kernel on cuLaunchKernel's parameter buffer, unpacked by the kernel's own signature.

namespace simulator {

constexpr size_t round_up(size_t offset, size_t alignment) {
  return (offset + alignment - 1) & -alignment;
}

template <class... Parameters>
constexpr size_t parameter_bytes(void (*)(Parameters...)) {
  size_t offset = 0;
  ((offset = round_up(offset, alignof(Parameters)) + sizeof(Parameters)), ...);
  return offset;
}

template <class... Parameters>
constexpr Parameter parameter_list[] = {{sizeof(Parameters), alignof(Parameters)}..., {}};

template <class... Parameters>
constexpr const Parameter* parameters(void (*)(Parameters...)) {
  return parameter_list<Parameters...>;
}

template <class T>
SIMULATOR_UNCHECKED T next_parameter(const char* buffer, size_t& offset) {
  T value;
  offset = round_up(offset, alignof(T));
  __builtin_memcpy((void*)&value, buffer + offset, sizeof(T));
  offset += sizeof(T);
  return value;
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), const char* buffer) {
  struct InOrder {  // the arguments of a braced constructor are evaluated from left to right
    InOrder(void (*function)(Parameters...), Parameters... values) { function(values...); }
  };
  size_t offset = 0;
  InOrder{kernel, next_parameter<Parameters>(buffer, offset)...};
}

}  // namespace simulator

#define SIMULATOR_EXPORT(kernel)                                   \
  extern "C" __attribute__((visibility("default")))                \
  const simulator::Entry simulator_kernel_##kernel = {             \
      [](const char* buffer) { simulator::call(kernel, buffer); }, \
      simulator::parameter_bytes(kernel), simulator::parameters(kernel)};

// A thread's copy of a TLS segment exists only once the thread has touched it.
#define SIMULATOR_EXPORT_SHARED                                                      \
  extern "C" __attribute__((visibility("default"))) void* simulator_touch_shared() { \
    static thread_local char anchor;                                                 \
    return &anchor;                                                                  \
  }
