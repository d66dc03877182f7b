// readout_forward of common/features.h: out[b] = [mean | max] over graph b's nodes of feat * sigmoid(logit).
#include "../common/features_sigmoid.h"
#include "features.h"
#include "launch.cuh"
#include "tile.cuh"

namespace textssl {
namespace {

// A block takes kColumns columns of one graph, which are one 32-byte sector of each row. The longest text of a batch
// decides the time, so many threads share its rows.
constexpr int kColumns = 8, kThreads = 512, kWarps = kThreads / 32;

struct Pool {
  float sum, sum_slope, peak, peak_slope;
  int32_t winner;  // -1 until there is a node

  // Of equal maxima the first wins.
  TEXTSSL_DEVICE void add(const Pool& other) {
    sum += other.sum;
    sum_slope += other.sum_slope;
    const bool higher = other.peak > peak || (other.peak == peak && other.winner < winner);
    if (other.winner < 0 || (winner >= 0 && !higher)) return;
    peak = other.peak;
    peak_slope = other.peak_slope;
    winner = other.winner;
  }

  // Over the lanes of the warp that have this lane's column.
  TEXTSSL_DEVICE void add_lanes() {
    for (int step = kColumns; step < 32; step *= 2) {
      const auto other = [=](auto value) { return __shfl_xor_sync(~0u, value, step, 32); };
      add({other(sum), other(sum_slope), other(peak), other(peak_slope), other(winner)});
    }
  }
};

__global__ void __launch_bounds__(kThreads)
    readout_kernel(cuda::Queue, const float* feat, const float* logit, int64_t nodes, int64_t width,
                   const int64_t* graph_ptr, int32_t* winner, float* slope, float* out) {
  __shared__ Pool of_warps[kWarps][kColumns];
  const int place = threadIdx.x % kColumns, turn = threadIdx.x / kColumns;
  const int64_t strips = (width + kColumns - 1) / kColumns, graph = blockIdx.x / strips;
  const int64_t column = blockIdx.x % strips * kColumns + place, first = graph_ptr[graph], end = graph_ptr[graph + 1];
  const bool usable = column < width && first >= 0 && end <= nodes;
  Pool pool{0.0f, 0.0f, 0.0f, 0.0f, -1};
  for (int64_t row = first + turn; usable && row < end; row += kThreads / kColumns) {
    const float gate = logit ? sigmoid(logit[row * width + column]) : 1.0f, value = feat[row * width + column] * gate;
    pool.add({value, value * (1.0f - gate), value, value * (1.0f - gate), static_cast<int32_t>(row - first)});
  }
  pool.add_lanes();
  if (threadIdx.x % 32 < kColumns) of_warps[threadIdx.x / 32][place] = pool;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  pool = of_warps[turn][place];
  for (int warp = turn + 32 / kColumns; warp < kWarps; warp += 32 / kColumns) pool.add(of_warps[warp][place]);
  pool.add_lanes();
  if (turn > 0 || column >= width) return;
  if (!logit) {
    out[graph * width + column] = pool.sum;
    return;
  }
  const int64_t at = graph * 2 * width + column;
  const float count = static_cast<float>(end > first ? end - first : 1);
  out[at] = pool.sum / count;
  slope[at] = pool.sum_slope / count;
  out[at + width] = pool.peak;
  slope[at + width] = pool.peak_slope;
  winner[graph * width + column] = pool.winner;
}

}  // namespace

void readout_forward(const float* feat, const float* logit, int64_t nodes, int64_t width, const int64_t* graph_ptr,
                     int64_t graphs, int32_t* winner, float* slope, float* out, const Where& where) {
  cuda::begin_pass(where.place);
  cuda::launch_blocks(readout_kernel, graphs * ((width + kColumns - 1) / kColumns), kThreads, where.place, feat, logit,
                      nodes, width, graph_ptr, winner, slope, out);
}

}  // namespace textssl
