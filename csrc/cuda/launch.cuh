// Launching a kernel on the call's device and stream.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>

#include "call.h"

namespace textssl::cuda {

constexpr int kBlock = 256;
constexpr int kPlainShared = 48 << 10;  // the bytes of shared memory that a kernel gets without asking

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next call does not inherit it
  throw std::runtime_error(std::string("CUDA error in dgl_textssl: ") + cudaGetErrorString(status));
}

inline int attribute(const Queue& queue, cudaDeviceAttr which) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, queue.device));
  return value;
}

inline cudaStream_t stream_of(const Queue& queue) { return reinterpret_cast<cudaStream_t>(queue.stream); }
inline cudaStream_t stream_of(const Call& call) { return stream_of(call.queue); }

// This module has a CUDA runtime of its own. torch's device guard, which the caller holds, restores the device.
inline void begin_pass(const Queue& queue, void* to_clear = nullptr, int64_t bytes = 0) {
  check(cudaSetDevice(queue.device));
  if (bytes > 0) check(cudaMemsetAsync(to_clear, 0, bytes, stream_of(queue)));
}

// `Where` is a Call or a Queue. Each block gets `bytes` of shared_memory(), which the card must have.
template <class Where, class... Params, class... Args>
void launch_sharing(void (*kernel)(Where, Params...), int64_t blocks, int threads, int bytes, const Where& where,
                    Args... args) {
  if (blocks == 0) return;
  if (blocks > INT32_MAX) throw std::length_error("the batch is too large for one CUDA launch; split it");
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(threads);
  config.stream = stream_of(where);
  config.dynamicSmemBytes = bytes;
  if (bytes > kPlainShared) check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  check(cudaLaunchKernelEx(&config, kernel, where, args...));
}

template <class Where, class... Params, class... Args>
void launch_blocks(void (*kernel)(Where, Params...), int64_t blocks, int threads, const Where& where, Args... args) {
  launch_sharing(kernel, blocks, threads, 0, where, args...);
}

template <class Where, class... Params, class... Args>
void launch(void (*kernel)(Where, Params...), int64_t threads, const Where& where, Args... args) {
  launch_blocks(kernel, (threads + kBlock - 1) / kBlock, kBlock, where, args...);
}

}  // namespace textssl::cuda
