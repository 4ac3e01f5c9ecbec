// CUDA's qualifiers, thread indices and vector types.

// Constant within one thread, and declared so: the compiler then leaves reads of it unchecked.
extern "C" const simulator::Position simulator_position;
#define threadIdx simulator_position.thread
#define blockIdx simulator_position.block
#define blockDim simulator_position.block_size
#define gridDim simulator_position.grid_size
constexpr int warpSize = 32;

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ thread_local  // a module's TLS segment is then exactly its static shared memory
#define __syncthreads() simulator_block_barrier(__LINE__)
#define __trap() simulator_trap(__LINE__)

#define SIMULATOR_UNCHECKED __attribute__((no_sanitize("thread", "alignment"), noinline))

#define SIMULATOR_PAIR(name, T)        \
  struct alignas(2 * sizeof(T)) name { \
    T x, y;                            \
  };                                   \
  __forceinline__ name make_##name(T x, T y) { return {x, y}; }
#define SIMULATOR_QUADRUPLE(name, T)   \
  struct alignas(4 * sizeof(T)) name { \
    T x, y, z, w;                      \
  };                                   \
  __forceinline__ name make_##name(T x, T y, T z, T w) { return {x, y, z, w}; }

SIMULATOR_PAIR(float2, float)
SIMULATOR_PAIR(double2, double)
SIMULATOR_PAIR(int2, int)
SIMULATOR_PAIR(uint2, unsigned)
SIMULATOR_PAIR(longlong2, long long)
SIMULATOR_PAIR(ulonglong2, unsigned long long)
SIMULATOR_PAIR(uchar2, unsigned char)
SIMULATOR_QUADRUPLE(float4, float)
SIMULATOR_QUADRUPLE(int4, int)
SIMULATOR_QUADRUPLE(uint4, unsigned)
SIMULATOR_QUADRUPLE(char4, signed char)
SIMULATOR_QUADRUPLE(uchar4, unsigned char)
