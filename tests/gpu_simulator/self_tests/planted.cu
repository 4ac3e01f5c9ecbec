// Kernels with one bug each. Each is launched as `child.launch` describes.

struct Call {
  const float* x;
  float* y;
  long long size;
};

__device__ int position() { return blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" {

__global__ void global_overrun(Call call) { call.y[position() + 1] = 1; }

__global__ void global_underrun(Call call) { call.y[position()] = call.x[position() - 1]; }

__global__ void dynamic_shared_overrun(Call call) {
  extern __shared__ __align__(16) char shared[];
  ((float*)shared)[threadIdx.x + 1] = 1;
}

__global__ void static_shared_overrun(Call call) {
  __shared__ float values[127];
  values[threadIdx.x] = 1;
  call.y[position()] = values[threadIdx.x];
}

__global__ void misaligned_vector(Call call) {
  call.y[position()] = ((const float4*)(call.x + 2))->x;
}

__global__ void misaligned_struct(Call call) {
  struct __align__(16) Four {
    float lanes[4];
  };
  if (position() == 0) *(Four*)(call.y + 2) = *(const Four*)call.x;
}

__global__ void no_barrier_before_reading(Call call) {
  __shared__ float values[128];
  values[threadIdx.x] = call.x[position()];
  call.y[position()] = values[127 - threadIdx.x];
}

__global__ void no_barrier_before_rewriting(Call call) {
  __shared__ float values[128];
  float total = 0;
  for (int round = 0; round < 2; round++) {
    values[threadIdx.x] = round;
    __syncthreads();
    total += values[127 - threadIdx.x];
  }
  call.y[position()] = total;
}

__global__ void no_barrier_after_atomics(Call call) {
  __shared__ float total;
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, 1.0f);
  call.y[position()] = total;
}

__global__ void barrier_of_half_a_warp(Call call) {
  __shared__ float values[128];
  values[threadIdx.x] = 1;
  __syncwarp(threadIdx.x % 32 < 16 ? 0x0000ffff : 0xffff0000);
  call.y[position()] = values[threadIdx.x ^ 16];
}

__global__ void no_atomic(Call call) {
  if (threadIdx.x == 0) *call.y += 1;
}

__global__ void cleared_among_atomics(Call call) {
  if (position() == 0) *call.y = 0;
  if (threadIdx.x == 0) atomicAdd(call.y, 1.0f);
}

__global__ void byte_within_a_word(Call call) {
  if (position() == 0) call.y[0] = 1;
  if (position() == 1) ((char*)call.y)[2] = 1;
}

__global__ void divergent_barrier(Call call) {
  if (threadIdx.x < 64)
    __syncthreads();
  else
    __syncthreads();
}

__global__ void shuffle_without_its_lanes(Call call) {
  if (threadIdx.x < 16) call.y[position()] = __shfl_xor_sync(0xffffffff, 1.0f, 1);
  __syncthreads();
}

__global__ void unwritten_shared_memory(Call call) {
  extern __shared__ __align__(16) char shared[];
  if (blockIdx.x == 0) ((float*)shared)[threadIdx.x] = 1;
  call.y[position()] = ((float*)shared)[threadIdx.x];
}
}
