// index[v] = the k candidates j with the largest score[v, j] + noise * gumbel(v, j); weight = softmax(score).
//   reads   query [N, d]; key [M, d]; their offsets [B + 1] and groups [N], [M]; src, dst [E]; seed [B]
//   writes  index, score, weight [N, k]
// This file checks the batch and queues the routes that topk_work.cuh describes.
#include <algorithm>

#include "launch.cuh"
#include "topk_work.cuh"

namespace textssl::cuda {
namespace {

// How many of the `count` queries or keys lie in graphs.
TEXTSSL_DEVICE int64_t in_graphs(const Work& work, const int64_t* ptr, int64_t count) {
  const int64_t end = ptr[work.batch.graphs];
  return end < 0 ? 0 : end < count ? end : count;
}

// Checks this thread's share of the queries or the keys, and measures their graphs. 8 lanes take a row.
TEXTSSL_DEVICE bool check_side(const Work& work, const float* values, const int64_t* ptr, int64_t count) {
  const Tile<kRowLanes> tile;
  const int64_t at = thread_number(), row = tile.number(), graphs = work.batch.graphs;
  const bool real = graphs > 0 && row < in_graphs(work, ptr, count);
  uint32_t largest = 0;
#pragma unroll 8
  for (int64_t i = real ? tile.lane : work.width; i < work.width; i += kRowLanes) {
    const uint32_t bits = topk::magnitude_bits(values[row * work.width + i]);
    largest = bits > largest ? bits : largest;
  }
  bool good = largest <= topk::magnitude_bits(topk::kMaxValue);
  if (at == 0) good &= ptr[0] == 0 && (work.padded ? ptr[graphs] <= count : ptr[graphs] == count);
  if (at < graphs) good &= ptr[at] <= ptr[at + 1];
  if (!work.zooms()) return good;

  // A warp whose rows are of one graph makes a single atomic.
  const Tile<32> warp;
  const int64_t graph = real ? count_up_to(ptr + 1, graphs - 1, row) : 0;
  const bool mixed = warp.any(graph != warp.last(graph));
  largest = (mixed ? tile.max(largest) : warp.max(largest)) & 0x7F800000u;
  if (real && (mixed ? tile.lane : warp.lane) == 0) atomicMax(work.largest + graph, largest);
  return good;
}

// Near 0.618 count, which spreads any run of points evenly, and with no factor in common with count.
TEXTSSL_DEVICE uint32_t stride_for(uint32_t count) {
  for (uint32_t stride = static_cast<uint32_t>(0.618f * count) | 1;; ++stride) {
    uint32_t divisor = count;
    for (uint32_t other = stride; other != 0;) {
      const uint32_t rest = divisor % other;
      divisor = other;
      other = rest;
    }
    if (divisor == 1) return stride;
  }
}

// Checks every input value, trusting none, and enters the edges in their table.
__global__ void __launch_bounds__(kBlock) check_kernel(Queue, Work work) {
  const Batch& batch = work.batch;
  const int64_t at = thread_number(), *key_ptr = work.keys.ptr;
  if (work.plan.filters && at < batch.graphs) {
    work.stride[at] = stride_for(static_cast<uint32_t>(key_ptr[at + 1]) - static_cast<uint32_t>(key_ptr[at]));
  }
  bool good = check_side(work, batch.query, batch.graph_ptr, batch.nodes);
  if (!work.keys_are_queries()) good &= check_side(work, batch.key, key_ptr, work.keys.count);
  if (at < batch.edges && !batch.is_padding(at)) {
    const int64_t src = batch.src[at], dst = batch.dst[at];
    good &= src >= 0 && src < in_graphs(work, key_ptr, work.keys.count) && dst >= 0 &&
            dst < in_graphs(work, batch.graph_ptr, batch.nodes) &&
            count_up_to(key_ptr, batch.graphs, src) == count_up_to(batch.graph_ptr, batch.graphs, dst);
    if (good && work.existing().insert(src, dst) && work.plan.filters) atomicAdd(work.degree + dst, 1u);
  }
  if (!good) *work.refused = 1;
}

Work planned(const topk::Forward& call, int64_t turn_bytes, const Queue& queue) {
  Work work{};
  static_cast<topk::Forward&>(work) = call;
  work.plan = plan_for(call, turn_bytes, queue);
  return work;
}

}  // namespace

int64_t topk_forward_bytes(const topk::Forward& call, int64_t turn_bytes, int device) {
  Work work = planned(call, turn_bytes, {device, 0});
  return lay_out(work, 0).bytes;
}

void topk_forward(const topk::Forward& call, int64_t turn_bytes, char* memory, const Queue& queue) {
  const Batch& batch = call.batch;
  Work work = planned(call, turn_bytes, queue);
  Plan& plan = work.plan;
  begin_pass(queue, memory, lay_out(work, reinterpret_cast<uintptr_t>(memory)).zeroed);
  plan.filters = plan.filters && filter_is_built();
  const int64_t rows = std::max(batch.nodes, call.keys.count);
  launch(check_kernel, std::max({rows * kRowLanes, batch.edges, batch.graphs + 1}), queue, work);
  if (plan.direct_keys >= 0) rank_all(work, queue);
  if (plan.filters) pack_points(work, queue);
  for (int64_t first = 0; plan.filters && first < plan.query_tiles; first += plan.turn_tiles) {
    const int64_t count = std::min(plan.turn_tiles, plan.query_tiles - first);
    note_keys(work, first, count, queue);
    rank_noted(work, first, count, queue);
  }
  stream_keys(work, queue);
}

}  // namespace textssl::cuda
