// Runs common/elementwise.h on a GPU: a warp for each row, or a thread for each index.
#include <algorithm>

#include "features.h"
#include "launch.cuh"
#include "tile.cuh"

#ifdef __CUDA_ARCH__  // a lane has few columns, so unrolling would only cost registers
#define TEXTSSL_COLUMNS _Pragma("unroll 1")
#else
#define TEXTSSL_COLUMNS
#endif

namespace textssl {
namespace {

constexpr int kRowLanes = 32, kSpan = 64, kStrip = 8;
constexpr int kPartThreads = 1024;  // one block then takes a warp for each of a usual batch's 32 texts

#if defined(__CUDA_ARCH__) || !defined(__CUDACC__)
TEXTSSL_INLINE void add_to(float* address, float value) { atomicAdd(address, value); }
TEXTSSL_INLINE float row_sum(float value) { return cuda::Tile<kRowLanes>().sum(value); }
TEXTSSL_INLINE float row_max(float value) { return cuda::Tile<kRowLanes>().max(value); }
#else  // nvcc's host pass has no intrinsics, and never calls these
TEXTSSL_INLINE void add_to(float*, float) {}
TEXTSSL_INLINE float row_sum(float value) { return value; }
TEXTSSL_INLINE float row_max(float value) { return value; }
#endif

void clear(const Where& where, float* address, int64_t count) {
  cuda::begin_pass(where.place, address, count * sizeof(float));
}

template <class Body>
__global__ void __launch_bounds__(cuda::kBlock) row_kernel(cuda::Queue, int64_t rows, Body body) {
  const cuda::Tile<kRowLanes> tile;
  if (tile.number() < rows) body(tile.number(), tile.lane, kRowLanes);
}

template <class Body>
__global__ void __launch_bounds__(cuda::kBlock) index_kernel(cuda::Queue, int64_t count, Body body) {
  if (cuda::thread_number() < count) body(cuda::thread_number());
}

// A block is a part. Its sum has a fixed order.
template <int kLanes, class Body>
__global__ void __launch_bounds__(kPartThreads)
    sum_kernel(cuda::Queue, int64_t count, Body body, float* sums, float* counts) {
  static_assert(kPartThreads == kRowLanes * kRowLanes, "one warp adds up the warps' sums");
  __shared__ Tally of_warps[kRowLanes];
  Tally own{0.0f, 0.0f};
  for (int64_t item = cuda::thread_number() / kLanes; item < count; item += gridDim.x * (kPartThreads / kLanes)) {
    const Tally tally = body(item, threadIdx.x % kLanes, kLanes);
    own = {own.sum + tally.sum, own.count + tally.count};
  }
  own = {row_sum(own.sum), row_sum(own.count)};
  if (threadIdx.x % kRowLanes == 0) of_warps[threadIdx.x / kRowLanes] = own;
  __syncthreads();
  if (threadIdx.x >= kRowLanes) return;
  own = {row_sum(of_warps[threadIdx.x].sum), row_sum(of_warps[threadIdx.x].count)};
  if (threadIdx.x > 0) return;
  sums[blockIdx.x] = own.sum;
  counts[blockIdx.x] = own.count;
}

int64_t parts_for(int64_t count, int lanes) {
  return std::clamp<int64_t>((count * lanes + kPartThreads - 1) / kPartThreads, 1, kMostParts);
}

template <int kLanes, class Body>
void sum_in_parts(const Where& where, int64_t count, int64_t parts, Body body, float* sums, float* counts) {
  cuda::begin_pass(where.place);
  cuda::launch_blocks(sum_kernel<kLanes, Body>, parts, kPartThreads, where.place, count, body, sums, counts);
}

template <class Body>
void for_each_row(const Where& where, int64_t rows, int64_t, Body body) {
  cuda::begin_pass(where.place);
  cuda::launch(row_kernel<Body>, kRowLanes * rows, where.place, rows, body);
}

template <class Body>
void for_each_row_adding(const Where& where, int64_t rows, int64_t width, Body body) {
  for_each_row(where, rows, width, body);
}

template <class Body>
void for_each_index(const Where& where, int64_t count, Body body) {
  cuda::begin_pass(where.place);
  cuda::launch(index_kernel<Body>, count, where.place, count, body);
}

}  // namespace
}  // namespace textssl

#include "../common/elementwise.h"
