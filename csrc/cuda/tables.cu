// Builds the tables of tables.cuh, for both passes. A block takes one run of a graph in one order.
//
// A graph of one run is sorted and scanned in a single launch. A larger one has its sorted runs merged, by a binary
// search of each code in up to kWays runs, and is then scanned. This stands in for CUB, whose sorts queue more launches
// than both passes of the whole op.
#include "tables.cuh"

#include "../common/walk.h"

namespace textssl::cuda {
namespace {

constexpr int kWays = 32;

// Ties go by node, as the line of common/walk.h needs.
struct Item {
  uint64_t code;
  int32_t node;

  TEXTSSL_DEVICE bool precedes(Item other) const {
    return code < other.code || (code == other.code && node < other.node);
  }
};

TEXTSSL_DEVICE float value_in(const Call& call, int order, int64_t node) {
  if (order == kByQuery || order == kByGroupAndQuery) return call.batch.query[node];
  return order < kLine ? call.batch.key[node] : -key_ceiling(call.batch.key[node]);
}

TEXTSSL_DEVICE Item item_of(const Call& call, Piece run, int order, int64_t node) {
  const uint64_t label = order % 2 ? call.batch.nodes - *group_slot(call, run, node) : 0;
  return {label << 32 | ordered_bits(value_in(call, order, node)), static_cast<int32_t>(node)};
}

// A bitonic network over the first `size` threads' items. Short steps are shuffles, and long ones use two buffers in
// turn, which needs one barrier for each.
TEXTSSL_DEVICE Item sort_in_block(Item own, int size) {
  __shared__ uint64_t codes[2][kRun];
  __shared__ int32_t nodes[2][kRun];
  const int thread = threadIdx.x;
  int width = 1, turn = 0;
  while (width < size) width *= 2;
  for (int length = 2; length <= width; length *= 2) {
    for (int step = length / 2; step > 0; step /= 2) {
      Item other = own;
      if (step >= 32) {
        codes[turn][thread] = own.code;
        nodes[turn][thread] = own.node;
        __syncthreads();
        other = {codes[turn][thread ^ step], nodes[turn][thread ^ step]};
        turn ^= 1;
      } else if (thread / 32 * 32 < width) {
        other = {__shfl_xor_sync(~0u, own.code, step, 32), __shfl_xor_sync(~0u, own.node, step, 32)};
      }
      if (other.precedes(own) == (((thread & step) == 0) == ((thread & length) == 0))) own = other;
    }
  }
  return own;
}

// Fills a run's part of the tables, once its graph is sorted.
TEXTSSL_DEVICE void finish_run(const Call& call, Piece run, int order, Sorted sorted, Leader leader) {
  const Tables& tables = call.tables;
  const Seat seat(run, threadIdx.x);
  const int64_t at = start_in(call, run, order) + seat.index;
  const int32_t node = sorted.node[at];
  if (seat.real) {
    tables.node[at] = node;
    if (order < kLine) tables.value[at] = value_in(call, order, node);
    if (order == kLine) tables.place[node] = seat.index;
  }
  if (seat.real && order == kByGroupAndKey) {
    const uint64_t label = sorted.code[at] >> 32;
    tables.label[node] = static_cast<int32_t>(label);
    if (seat.index == 0 || sorted.code[at - 1] >> 32 != label) tables.span[label].begin = seat.index;
    if (seat.index == run.size - 1 || sorted.code[at + 1] >> 32 != label) tables.span[label].end = seat.index + 1;
  }
  if (order > kByGroupAndKey) return;
  const float shift = leader.leads(call, node) ? leader.maxima.lead : leader.maxima.rest;
  const Sides<float> factor = key_factors(call.batch.key[node], shift, call.settings.slope);
  PrefixSums(call, run, order).scan(run, seat.real ? factor : Sides<float>{0, 0});
}

// Adds an inner edge's weight to its row. The weight is rounded to a multiple of 2^-36, so that sums of up to 2^17 are
// exact and their order cannot show.
TEXTSSL_DEVICE void weigh_edge(const Call& call, int64_t edge) {
  if (edge >= call.batch.edges || !call.tables.inner[edge]) return;
  const int64_t dst = call.batch.dst[edge];
  const float query = call.batch.query[dst], key = call.batch.key[call.batch.src[edge]];
  const double weight = expf(shifted_logit(query, key, key_of(call.tables.inner_top[dst]), call.settings.slope));
  Sides<double>& sum = call.tables.inner_sum[dst];
  atomicAdd(is_upper(query, key) ? &sum.upper : &sum.lower, (weight + 0x1p16) - 0x1p16);
}

// The run of this block, which is empty where fewer were listed.
TEXTSSL_DEVICE Piece own_run(const Call& call) {
  return has_failed(call) ? Piece{} : call.tables.runs[blockIdx.x / kOrders];
}

// Sorts each run, and finishes the graphs of one run. To save a launch, further blocks weigh the inner edges.
//   reads   query, key, group [N]; runs, slots, lead_max, inner, inner_top
//   writes  sorted[0], rest_max, inner_sum, and what finish_kernel writes
__global__ void __launch_bounds__(kRun) sort_kernel(Call call, int64_t run_blocks) {
  if (blockIdx.x >= run_blocks) {
    if (!has_failed(call)) weigh_edge(call, thread_number() - run_blocks * blockDim.x);
    return;
  }
  const Piece run = own_run(call);
  if (run.size == 0) return;
  const int order = blockIdx.x % kOrders;
  const Seat seat(run, threadIdx.x);
  const PackedKey lead = call.tables.lead_max[run.graph];
  PackedKey rest = 0;
  if (order <= kByGroupAndKey) {
    rest = block_max(Leader(lead, 0).leads(call, seat.node) ? 0 : packed_key(call, seat.node));
    if (threadIdx.x == 0 && order == kByKey) atomicMax(call.tables.rest_max + run.graph, rest);
  }
  const int size = run.size - run.row < kRun ? run.size - run.row : kRun;
  const Item item = sort_in_block(seat.real ? item_of(call, run, order, seat.node) : Item{~0ull, 0}, size);
  const Sorted sorted = call.tables.sorted[0];
  if (seat.real) {
    sorted.code[start_in(call, run, order) + seat.index] = item.code;
    sorted.node[start_in(call, run, order) + seat.index] = item.node;
  }
  if (run.size > kRun) return;
  __syncthreads();
  finish_run(call, run, order, sorted, Leader(lead, rest));
}

// `in` is sorted in stretches of `length`, and `out` in stretches of `ways` times that. Equal codes keep their order.
__global__ void __launch_bounds__(kRun) merge_kernel(Call call, Sorted in, Sorted out, int64_t length, int ways) {
  const Piece run = own_run(call);
  const Seat seat(run, threadIdx.x);
  if (run.size <= kRun || !seat.real) return;
  const int64_t base = start_in(call, run, blockIdx.x % kOrders), own = run.row / length * length;
  const int64_t begin = run.row / (length * ways) * (length * ways);
  const uint64_t code = in.code[base + seat.index];
  int64_t target = begin + seat.index - own;
  for (int64_t first = begin; first < begin + length * ways && first < run.size; first += length) {
    if (first == own) continue;
    const uint64_t* other = in.code + base + first;
    const uint64_t limit = code + (first < own);
    const auto size = static_cast<int32_t>(run.size - first < length ? run.size - first : length);
    const auto precedes = [&](int32_t at) { return other[at] < limit; };
    target += precedes(size - 1) ? size : precedes(0) ? count_while(size, precedes) : 0;
  }
  out.code[base + target] = code;
  out.node[base + target] = in.node[base + seat.index];
}

// Finishes the graphs of several runs.
//   writes  node, value, place, label, span, and the prefix sums
__global__ void __launch_bounds__(kRun) finish_kernel(Call call, Sorted sorted) {
  const Piece run = own_run(call);
  if (run.size > kRun) finish_run(call, run, blockIdx.x % kOrders, sorted, Leader(call, run));
}

}  // namespace

void build_tables(const Call& call) {
  const int threads = run_threads(call);
  const int64_t blocks = kOrders * call.most_runs(), runs = blocks_for(call.batch.nodes, kRun);
  launch_blocks(sort_kernel, blocks + blocks_for(call.batch.edges, threads), threads, call, blocks);
  if (runs == 1) return;
  // As few merges as kWays allows, and then as few ways as those need.
  int merges = 1, ways = 2;
  while (pow(kWays, merges) < runs) ++merges;
  while (pow(ways, merges) < runs) ++ways;
  const Sorted* sorted = call.tables.sorted;
  int64_t length = kRun;
  for (int merge = 0; merge < merges; ++merge, length *= ways) {
    launch_blocks(merge_kernel, blocks, kRun, call, sorted[merge % 2], sorted[1 - merge % 2], length, ways);
  }
  launch_blocks(finish_kernel, blocks, kRun, call, sorted[merges % 2]);
}

}  // namespace textssl::cuda
