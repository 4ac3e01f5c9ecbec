// Kernels that the simulator must pass. Each is launched as `child.launch` describes.
#include <stdint.h>

struct Call {
  const float* x;
  float* y;
  int64_t size;
};

struct __align__(16) Four {
  float lanes[4];
};

struct Pair {  // 16 bytes, but aligned to only 8
  double first, second;
};

__device__ __forceinline__ int64_t position() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ __noinline__ float element(const Call* call, int64_t index) { return call->x[index]; }

template <class T>
__device__ __forceinline__ T block_sum(T value) {
  __shared__ T partial[4];
#pragma unroll
  for (int bit = 16; bit; bit /= 2) value += __shfl_xor_sync(0xffffffff, value, bit);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  return partial[0] + partial[1] + partial[2] + partial[3];
}

extern "C" __global__ void __launch_bounds__(128) sums(const __grid_constant__ Call call) {
  __shared__ unsigned long long count;
  if (threadIdx.x == 0) count = 0;
  float value = element(&call, position());
  float total = block_sum(value) + block_sum<double>(value) + block_sum<int>(value);
  atomicAdd(&count, 1ull);
  total += block_sum<long long>(value);
  if (threadIdx.x == 0) atomicAdd(call.y, total), atomicAdd(call.y + 1, count);
}

extern "C" __global__ void reversed_blocks(const __grid_constant__ Call call) {
  extern __shared__ __align__(16) char shared[];
  ((float*)shared)[threadIdx.x] = __ldg(call.x + position());
  __syncthreads();
  call.y[position()] = ((float*)shared)[127 - threadIdx.x];
}

extern "C" __global__ void vectors(Call call) {
  if (position() >= call.size / 4) return;
  Four values = ((const Four*)call.x)[position()];
  ((float4*)call.y)[position()] =
      make_float4(values.lanes[3], values.lanes[2], values.lanes[1], values.lanes[0]);
}

extern "C" __global__ void loosely_aligned_pairs(Call call) {
  if (position() == 0) *(Pair*)(call.y + 2) = *(const Pair*)(call.x + 2);
}

extern "C" __global__ void neighbouring_bytes(Call call) {
  __shared__ __align__(4) unsigned char flags[128];
  flags[threadIdx.x] = threadIdx.x / 4;
  __syncthreads();
  call.y[position()] = ((unsigned*)flags)[threadIdx.x / 4] >> 24;
}

extern "C" __global__ void half_warps(Call call) {
  float value = call.x[position()];
  if (threadIdx.x % 32 < 16) {
    value = __shfl_sync(0x0000ffff, value, 3, 16);
  } else {
    for (int bit = 8; bit; bit /= 2) value += __shfl_xor_sync(0xffff0000, value, bit, 16);
  }
  call.y[position()] = value;
}

extern "C" __global__ void swapped_in_warps(Call call) {
  __shared__ float values[128];
  values[threadIdx.x] = call.x[position()];
  __syncwarp();
  call.y[position()] = values[threadIdx.x ^ 1];
}

extern "C" __global__ void maximum_by_exchange(Call call) {
  int *slot = (int*)call.y, seen = *slot, assumed;
  do {
    assumed = seen;
    float larger = max(__int_as_float(assumed), call.x[position()]);
    seen = atomicCAS(slot, assumed, __float_as_int(larger));
  } while (seen != assumed);
}

template <class T>
__device__ T every_function(T x) {
  return exp(x) + exp2(x) + expm1(x) + log(x) + log2(x) + log10(x) + log1p(x) + sin(x) + cos(x) +
         tan(x) + asin(x) + acos(x) + atan(x) + sinh(x) + cosh(x) + tanh(x) + asinh(x) +
         acosh(1 + x) + atanh(x) + cbrt(x) + sqrt(x) + floor(x) + ceil(x) + trunc(x) + rint(x) +
         fabs(x) + atan2(x, x) + hypot(x, x) + pow(x, x) + fmod(x, x) + copysign(x, x) + min(x, x) +
         fma(x, x, x) + isnan(x) + signbit(x);
}

extern "C" __global__ void maths(Call call) {
  if (position() == 0) call.y[0] = every_function(call.x[1] / 4);
  if (position() == 1) call.y[1] = every_function(call.x[1] / 4.0);
}
