// Runs common/elementwise.h on a GPU: a warp for each row, or a thread for each index.
#include "features.h"
#include "launch.cuh"
#include "tile.cuh"

#define TEXTSSL_COLUMNS

namespace textssl {
namespace {

TEXTSSL_INLINE void add_to(float* address, float value) {
#if defined(__CUDA_ARCH__) || !defined(__CUDACC__)  // nvcc's host pass has no atomicAdd, and never calls this
  atomicAdd(address, value);
#endif
}

void clear(const Where& where, float* address, int64_t count) {
  cuda::begin_pass(where.place, address, count * sizeof(float));
}

template <class Body>
__global__ void __launch_bounds__(cuda::kBlock) row_kernel(cuda::Queue, int64_t rows, Body body) {
  const cuda::Tile<32> tile;
  if (tile.number() < rows) body(tile.number(), tile.lane, 32);
}

template <class Body>
__global__ void __launch_bounds__(cuda::kBlock) index_kernel(cuda::Queue, int64_t count, Body body) {
  if (cuda::thread_number() < count) body(cuda::thread_number());
}

template <class Body>
void for_each_row(const Where& where, int64_t rows, int64_t, Body body) {
  cuda::begin_pass(where.place);
  cuda::launch(row_kernel<Body>, 32 * rows, where.place, rows, body);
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
