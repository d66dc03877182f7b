// Stands in for CUDA's header, so that a C++ compiler can build csrc/cuda unchanged and run it on the CPU.
// Each thread of a block is a fiber. See simt.cpp.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#include <functional>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one after another
#define CUDART_VERSION 13000

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;
extern char* launch_memory;  // the block's dynamic shared memory

struct alignas(16) float4 {
  float x, y, z, w;
};

struct alignas(8) float2 {
  float x, y;
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidConfiguration,
  cudaErrorNoKernelImageForDevice,
  cudaErrorLaunchFailure
};
enum cudaMemcpyKind { cudaMemcpyDeviceToHost };
enum cudaDeviceAttr { cudaDevAttrComputeCapabilityMajor, cudaDevAttrMaxSharedMemoryPerBlockOptin };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };
using cudaStream_t = struct Stream*;
struct cudaFuncAttributes {
  int ptxVersion;
};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace simt {

enum Collective { kBallot, kShuffle, kShuffleUp, kShuffleXor, kSum };

// Waits for the lanes of `mask`, and returns lane `from`'s value, the ballot or the sum.
uint64_t meet(Collective kind, unsigned mask, uint64_t value, int from);
cudaError_t launch(const cudaLaunchConfig_t& config, const std::function<void()>& kernel);
cudaError_t load_kernel(cudaFuncAttributes* attributes);

// The instructions of csrc/cuda/ampere.cuh.
uint32_t to_halves(float low, float high);
void mma(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1);
void start_copy(void* to, const void* from);
void commit_copies();
void await_copies(int pending);

inline int lane() { return threadIdx.x % 32; }

template <class T>
T shuffle(Collective kind, unsigned mask, T value, int from) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = meet(kind, mask, bits, from);
  memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace simt

void __syncthreads();
int __syncthreads_or(int flag);

// Fibers take turns, so these are atomic as they stand.
template <class T>
T atomicAdd(T* at, T value) {
  return std::exchange(*at, *at + value);
}

template <class T>
T atomicMax(T* at, T value) {
  return std::exchange(*at, *at > value ? *at : value);
}

template <class T>
T atomicOr(T* at, T value) {
  return std::exchange(*at, *at | value);
}

template <class T>
T atomicCAS(T* at, T expected, T value) {
  return std::exchange(*at, *at == expected ? value : *at);
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clz(int bits) { return bits == 0 ? 32 : __builtin_clz(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __popcll(uint64_t bits) { return __builtin_popcountll(bits); }
inline int __ffsll(uint64_t bits) { return __builtin_ffsll(bits); }
#define __expf expf
inline unsigned __ballot_sync(unsigned mask, int flag) {
  return simt::meet(simt::kBallot, mask, flag != 0, simt::lane());
}

inline int __reduce_add_sync(unsigned mask, int value) { return simt::meet(simt::kSum, mask, value, simt::lane()); }
inline unsigned __funnelshift_l(unsigned low, unsigned high, int by) {
  return (uint64_t{high} << 32 | low) << by >> 32;
}

inline void __syncwarp() { __ballot_sync(~0u, 0); }

template <class T>
T __shfl_sync(unsigned mask, T value, int from, int width) {
  return simt::shuffle(simt::kShuffle, mask, value, simt::lane() / width * width + from % width);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width) {
  return simt::shuffle(simt::kShuffleUp, mask, value, simt::lane() - (simt::lane() % width >= delta ? delta : 0));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int bits, int width) {
  const int from = simt::lane() ^ bits;
  return simt::shuffle(simt::kShuffleXor, mask, value, from / width > simt::lane() / width ? simt::lane() : from);
}

cudaError_t cudaSetDevice(int device);
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device);
cudaError_t cudaGetLastError();
const char* cudaGetErrorString(cudaError_t status);

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, Kernel*) {
  return simt::load_kernel(attributes);
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel*, cudaFuncAttribute, int) {
  return cudaSuccess;
}

template <class... Params, class... Args>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Params...), Args&&... args) {
  return simt::launch(*config, [=] { kernel(args...); });  // by value, as a CUDA graph keeps them
}
