// readout_forward of common/features.h: out[b] = [mean | max] over graph b's nodes of feat * gate.
#include "features.h"
#include "launch.cuh"

namespace textssl {
namespace {

constexpr int kWarps = 8;

// A block takes 32 columns of one graph, and its warps take the rows in turn. Of equal maxima the first wins.
__global__ void __launch_bounds__(32 * kWarps)
    readout_kernel(cuda::Queue, const float* feat, const float* gate, int64_t nodes, int64_t width,
                   const int64_t* graph_ptr, float* out, int32_t* winner) {
  __shared__ float sums[kWarps][32], highs[kWarps][32];
  __shared__ int32_t bests[kWarps][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int64_t strips = (width + 31) / 32, graph = blockIdx.x / strips, column = blockIdx.x % strips * 32 + lane;
  const int64_t first = graph_ptr[graph], end = graph_ptr[graph + 1];
  const bool usable = column < width && first >= 0 && end <= nodes;
  float sum = 0.0f, high = 0.0f;
  int32_t best = -1;
  for (int64_t row = first + warp; usable && row < end; row += kWarps) {
    const float value = feat[row * width + column] * (gate ? gate[row * width + column] : 1.0f);
    sum += value;
    if (best >= 0 && !(value > high)) continue;
    high = value;
    best = static_cast<int32_t>(row - first);
  }
  sums[warp][lane] = sum;
  highs[warp][lane] = high;
  bests[warp][lane] = best;
  __syncthreads();
  if (warp > 0 || column >= width) return;
  for (int other = 1; other < kWarps && bests[other][lane] >= 0; ++other) {
    sum += sums[other][lane];
    if (!(highs[other][lane] > high || (highs[other][lane] == high && bests[other][lane] < best))) continue;
    high = highs[other][lane];
    best = bests[other][lane];
  }
  if (!gate) {
    out[graph * width + column] = sum;
    return;
  }
  out[graph * 2 * width + column] = end > first ? sum / static_cast<float>(end - first) : 0.0f;
  out[(graph * 2 + 1) * width + column] = high;
  winner[graph * width + column] = best;
}

}  // namespace

void readout_forward(const float* feat, const float* gate, int64_t nodes, int64_t width, const int64_t* graph_ptr,
                     int64_t graphs, float* out, int32_t* winner, const Where& where) {
  cuda::begin_pass(where.place);
  cuda::launch_blocks(readout_kernel, graphs * ((width + 31) / 32), 32 * kWarps, where.place, feat, gate, nodes, width,
                      graph_ptr, out, winner);
}

}  // namespace textssl
