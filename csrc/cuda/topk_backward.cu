// g[v, i]       = grad_score[v, i] + weight[v, i] (grad_weight[v, i] - sum over i' of weight[v, i'] grad_weight[v, i'])
// grad_query[v] = the sum over i of g[v, i] key[index[v, i]]
// grad_key[j]   = the sum of g[v, i] query[v] over index[v, i] = j
// With `distance`, twice the difference from the node's own row stands for the other end's row.
//   reads   query [N, d]; key [M, d]; index, weight, grad_score, grad_weight [N, k]
//   writes  grad_query [N, d]; grad_key [M, d]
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
  Terms* terms;             // [M] of each key
  unsigned long long* sum;  // [M, d]
  float* grad;              // [N, k] g
};

// Writes g and grad_query, and measures each key's terms.
__global__ void __launch_bounds__(kBlock) rows_kernel(Queue, Work work) {
  __shared__ float grads[kBlock / 32][topk::kMaxK];
  const Tile<32> tile;
  const int64_t node = tile.number(), width = work.width, first = node * work.k;
  if (node >= work.nodes) return;
  const float* query = work.query + node * width;
  float row_sum = 0.0f, *grad = grads[threadIdx.x / 32];
  for (int place = tile.lane; place < work.k; place += 32) row_sum += work.weighted_grad(first + place);
  row_sum = tile.sum(row_sum);
  // The largest magnitude that a key's gradient gets from this query, before g. A product's is the same for all keys.
  const auto largest_slope = [&](int64_t source) {
    float largest = 0.0f;
    for (int64_t i = tile.lane; i < width; i += 32) {
      largest = larger(largest, fabsf(work.slope(work.distance ? work.key[source * width + i] : 0.0f, query[i])));
    }
    return tile.max(largest);
  };
  const float shared = work.distance ? 0.0f : largest_slope(0);
  for (int place = 0; work.distance && place < work.k; ++place) {
    const float largest = work.has_source(first + place) ? largest_slope(work.index[first + place]) : 0.0f;
    if (tile.lane == place % 32) grad[place] = largest;  // the same lane reads it below
  }
  for (int place = tile.lane; place < work.k; place += 32) {
    const float largest = work.distance ? grad[place] : shared;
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
      if (!work.has_source(first + place)) continue;
      sum = fmaf(grad[place], work.slope(query[i], work.key[work.index[first + place] * width + i]), sum);
    }
    work.grad_query[node * width + i] = sum;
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
      const float slope = work.slope(work.distance ? work.key[source * width + i] : 0.0f, work.query[node * width + i]);
      const auto term = static_cast<long long>(ldexpf(grad * slope, terms.shift()));
      atomicAdd(work.sum + source * width + i, static_cast<unsigned long long>(term));
    }
  }
}

__global__ void __launch_bounds__(kBlock) keys_kernel(Queue, Work work) {
  const Tile<32> tile;
  const int64_t node = tile.number(), width = work.width;
  if (node >= work.keys) return;
  const Terms terms = work.terms[node];
  for (int64_t at = node * width + tile.lane; at < (node + 1) * width; at += 32) {
    const auto sum = static_cast<float>(static_cast<long long>(work.sum[at]));
    work.grad_key[at] = terms.finite() ? ldexpf(sum, -terms.shift()) : NAN;
  }
}

}  // namespace

int64_t topk_backward_bytes(int64_t nodes, int64_t keys, int64_t width, int k) {
  static_assert(sizeof(Terms) == 8);
  return 8 * (keys * (1 + width) + nodes * ((k + 1) / 2));
}

void topk_backward(const topk::Backward& call, char* memory, const Queue& queue) {
  Terms* terms = reinterpret_cast<Terms*>(memory);
  auto* sum = reinterpret_cast<unsigned long long*>(terms + call.keys);
  const Work work{call, terms, sum, reinterpret_cast<float*>(sum + call.keys * call.width)};
  begin_pass(queue, terms, 8 * call.keys * (1 + call.width));
  launch(rows_kernel, call.nodes * 32, queue, work);
  launch(scatter_kernel, call.nodes * 32, queue, work);
  launch(keys_kernel, call.keys * 32, queue, work);
}

}  // namespace textssl::cuda
