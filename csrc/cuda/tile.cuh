// The lanes of a warp that share one node, and where that node stands.
#pragma once

#include <cuda_runtime.h>

#include "call.h"

#define TEXTSSL_DEVICE __device__ __forceinline__

namespace textssl::cuda {

// Eight lanes take 32 columns a step, so a warp serves four nodes, of any graphs, and short texts leave few
// lanes idle. The width is fixed, which keeps a sum's order, and so its bits, the same in any batch.
constexpr int kRowLanes = 8;

TEXTSSL_DEVICE int64_t thread_number() { return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x; }

// The block's bytes from launch_sharing.
template <class T>
TEXTSSL_DEVICE T* shared_memory() {
#ifdef __CUDACC__
  extern __shared__ uint4 launch_memory[];
#endif
  return reinterpret_cast<T*>(launch_memory);
}

// Tiles of one warp diverge freely, so each names only its own lanes. All of a tile's lanes must make each call.
template <int kLanes>
struct Tile {
  int lane;
  unsigned mask;

  TEXTSSL_DEVICE Tile() : lane(threadIdx.x % kLanes), mask(~0u >> (32 - kLanes) << (threadIdx.x % 32 - lane)) {}

  TEXTSSL_DEVICE int64_t number() const { return thread_number() / kLanes; }

  TEXTSSL_DEVICE bool any(bool flag) const { return __ballot_sync(mask, flag) != 0; }

  template <class T>
  TEXTSSL_DEVICE T sum(T value) const {
    for (int step = kLanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(mask, value, step, kLanes);
    return value;
  }

  template <class T>
  TEXTSSL_DEVICE T max(T value) const {
    for (int step = kLanes / 2; step > 0; step /= 2) {
      const T other = __shfl_xor_sync(mask, value, step, kLanes);
      value = other > value ? other : value;
    }
    return value;
  }

  // The sum over this lane and those below it.
  template <class T>
  TEXTSSL_DEVICE T running_sum(T value) const {
    for (int step = 1; step < kLanes; step *= 2) {
      const T below = __shfl_up_sync(mask, value, step, kLanes);
      if (lane >= step) value += below;
    }
    return value;
  }

  // The value of the lane below, or 0.
  template <class T>
  TEXTSSL_DEVICE T below(T value) const {
    const T other = __shfl_up_sync(mask, value, 1, kLanes);
    return lane > 0 ? other : T{};
  }

  template <class T>
  TEXTSSL_DEVICE T last(T value) const {
    return __shfl_sync(mask, value, kLanes - 1, kLanes);
  }
};

// Kahan's summation, since one lane may add up a whole row.
struct Sum {
  float value = 0.0f, lost = 0.0f;

  TEXTSSL_DEVICE void add(float term) {
    const float owed = term - lost, next = value + owed;
    lost = (next - value) - owed;
    value = next;
  }
};

struct Graph {
  int64_t index, first;
  int32_t size;
};

TEXTSSL_DEVICE Graph graph_at(const Batch& batch, int64_t index) {
  return {index, batch.graph_ptr[index], static_cast<int32_t>(batch.graph_ptr[index + 1] - batch.graph_ptr[index])};
}

// A padding node, which follows the last graph, gets a graph of size 0.
TEXTSSL_DEVICE Graph graph_of(const Batch& batch, int64_t node) {
  const int64_t index = count_up_to(batch.graph_ptr, batch.graphs + 1, node) - 1;
  return index < batch.graphs ? graph_at(batch, index) : Graph{index, batch.graph_ptr[index], 0};
}

}  // namespace textssl::cuda
