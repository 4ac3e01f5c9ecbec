// Atomics, loads and stores with cache hints, and copies. One thread runs at a time, so an atomic
// is a plain update that the race detector is told about.

namespace simulator {

template <class T, class Update>
SIMULATOR_UNCHECKED T atomically(T* address, Update update) {
  simulator_access(address, sizeof(T), sizeof(T), Use::atomic);
  T old = *address;
  *address = update(old);
  return old;
}

// The compiler does not instrument memcpy and memset.
__forceinline__ void* checked_copy(void* to, const void* from, size_t size) {
  simulator_access(from, size, 1, Use::read);
  simulator_access(to, size, 1, Use::write);
  return __builtin_memcpy(to, from, size);
}
__forceinline__ void* checked_fill(void* to, int byte, size_t size) {
  simulator_access(to, size, 1, Use::write);
  return __builtin_memset(to, byte, size);
}

}  // namespace simulator

#define memcpy simulator::checked_copy
#define memset simulator::checked_fill

#define SIMULATOR_ATOMIC(name, result)                                                   \
  template <class T, class Value>                                                        \
  T name(T* address, Value given) {                                                      \
    return simulator::atomically(address, [value = T(given)](T old) { return result; }); \
  }
SIMULATOR_ATOMIC(atomicAdd, old + value)
SIMULATOR_ATOMIC(atomicExch, value)
SIMULATOR_ATOMIC(atomicMin, min(old, value))
SIMULATOR_ATOMIC(atomicMax, max(old, value))
SIMULATOR_ATOMIC(atomicAnd, old& value)
SIMULATOR_ATOMIC(atomicOr, old | value)

template <class T, class Expected, class Value>
T atomicCAS(T* address, Expected expected, Value value) {
  return simulator::atomically(address, [=](T old) { return old == T(expected) ? T(value) : old; });
}

template <class T>
__forceinline__ T __ldg(const T* address) {
  return *address;
}
template <class T>
__forceinline__ T __ldcs(const T* address) {
  return *address;
}
template <class T>
__forceinline__ void __stcs(T* address, T value) {
  *address = value;
}
