// g[v, i]       = grad_score[v, i] + weight[v, i] (grad_weight[v, i] - sum over i' of weight[v, i'] grad_weight[v, i'])
// grad_query[v] = the sum over i of g[v, i] key[index[v, i]]
// grad_key[j]   = the sum of g[v, i] query[v] over index[v, i] = j
//   reads   query, key [N, d]; index, weight, grad_score, grad_weight [N, k]
//   writes  grad_query, grad_key [N, d]
//
// Many rows add to one key. Atomic sums of floats would vary with their order, and a sort by key would cost launches
// and leave a hub to one warp. So each key's terms are added as 64-bit integers, whose sum has no order, in a unit
// that follows from its own largest term and its number of terms. At least 30 bits of that term survive, and 52 up to
// a thousand terms, where a float has 24. A warp serves one node throughout.
#include "launch.cuh"
#include "tile.cuh"
#include "topk.h"

namespace textssl::cuda {
namespace {

struct Terms {
  unsigned count, largest;  // the bits of the largest magnitude: they order as integers do, with NaN last

  TEXTSSL_DEVICE bool finite() const { return largest < 0x7F800000u; }

  // Times 2^shift, the terms sum to less than 2^62.
  TEXTSSL_DEVICE int shift() const { return 62 - (32 - __clz(count)) - (static_cast<int>(largest >> 23) - 126); }
};

struct Work : topk::Backward {
  Terms* terms;             // [N] of each key
  unsigned long long* sum;  // [N, d]
  float* grad;              // [N, k] g
};

// Writes g and grad_query, measures each key's terms and clears the sums.
__global__ void __launch_bounds__(kBlock) rows_kernel(Queue, Work work) {
  __shared__ float grads[kBlock / 32][topk::kMaxK];
  const Tile<32> tile;
  const int64_t node = tile.number(), width = work.width, first = node * work.k;
  if (node >= work.nodes) return;
  float row_sum = 0.0f, largest = 0.0f, *grad = grads[threadIdx.x / 32];
  for (int place = tile.lane; place < work.k; place += 32) row_sum += work.weighted_grad(first + place);
  for (int64_t i = tile.lane; i < width; i += 32) largest = larger(largest, fabsf(work.query[node * width + i]));
  row_sum = tile.sum(row_sum);
  largest = tile.max(largest);
  for (int place = tile.lane; place < work.k; place += 32) {
    work.grad[first + place] = grad[place] = work.score_grad(first + place, row_sum);
    if (!work.has_source(first + place)) continue;
    Terms& terms = work.terms[work.index[first + place]];
    atomicAdd(&terms.count, 1u);
    atomicMax(&terms.largest, bit_cast<unsigned>(grad[place] * largest) & 0x7FFFFFFFu);
  }
  __syncwarp();
  for (int64_t i = tile.lane; i < width; i += 32) {
    float sum = 0.0f;
    for (int place = 0; place < work.k; ++place) {
      if (work.has_source(first + place)) sum = fmaf(grad[place], work.key[work.index[first + place] * width + i], sum);
    }
    work.grad_query[node * width + i] = sum;
    work.sum[node * width + i] = 0;
  }
}

__global__ void __launch_bounds__(kBlock) scatter_kernel(Queue, Work work) {
  const Tile<32> tile;
  const int64_t node = tile.number(), width = work.width;
  if (node >= work.nodes) return;
  for (int64_t slot = node * work.k; slot < (node + 1) * work.k; ++slot) {
    if (!work.has_source(slot)) continue;
    const int64_t source = work.index[slot];
    const Terms terms = work.terms[source];
    const float grad = work.grad[slot];
    for (int64_t i = tile.lane; i < width && terms.finite(); i += 32) {
      const auto term = static_cast<long long>(ldexpf(grad * work.query[node * width + i], terms.shift()));
      atomicAdd(work.sum + source * width + i, static_cast<unsigned long long>(term));
    }
  }
}

__global__ void __launch_bounds__(kBlock) keys_kernel(Queue, Work work) {
  const Tile<32> tile;
  const int64_t node = tile.number(), width = work.width;
  if (node >= work.nodes) return;
  const Terms terms = work.terms[node];
  for (int64_t at = node * width + tile.lane; at < (node + 1) * width; at += 32) {
    const auto sum = static_cast<float>(static_cast<long long>(work.sum[at]));
    work.grad_key[at] = terms.finite() ? ldexpf(sum, -terms.shift()) : NAN;
  }
}

}  // namespace

int64_t topk_backward_bytes(int64_t nodes, int64_t width, int k) {
  static_assert(sizeof(Terms) == 8);
  return 8 * nodes * (1 + width + (k + 1) / 2);
}

void topk_backward(const topk::Backward& call, char* memory, const Queue& queue) {
  Terms* terms = reinterpret_cast<Terms*>(memory);
  auto* sum = reinterpret_cast<unsigned long long*>(terms + call.nodes);
  const Work work{call, terms, sum, reinterpret_cast<float*>(sum + call.nodes * call.width)};
  begin_pass(queue, terms, call.nodes * sizeof(Terms));
  launch(rows_kernel, call.nodes * 32, queue, work);
  launch(scatter_kernel, call.nodes * 32, queue, work);
  launch(keys_kernel, call.nodes * 32, queue, work);
}

}  // namespace textssl::cuda
