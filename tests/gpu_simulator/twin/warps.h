// Shuffles and the warp's barrier.

namespace simulator {

__forceinline__ int lane() {
  return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize;
}

template <class T>
__forceinline__ T shuffle(unsigned mask, T value, int source_lane) {
  return same_bits<T>(simulator_shuffle(mask, same_bits<uint64_t>(value), source_lane));
}

}  // namespace simulator

inline void __syncwarp(unsigned mask = ~0u) { simulator_warp_barrier(mask); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return simulator::shuffle(mask, value, (simulator::lane() & -width) | (source & (width - 1)));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width = warpSize) {
  int lane = simulator::lane(), source = lane ^ bits;
  return simulator::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance, int width = warpSize) {
  int lane = simulator::lane(), source = lane + distance;
  return simulator::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance, int width = warpSize) {
  int lane = simulator::lane(), source = lane - distance;
  return simulator::shuffle(mask, value, source >= (lane & -width) ? source : lane);
}
