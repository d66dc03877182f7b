// The skip sampler's tables. On either side of the LeakyReLU a pair's weight is a row's factor times a key's
// (common/pair.h). With a graph's nodes sorted by value, a node's sum over them is therefore two prefix sums of
// factors, split where value = -(the node's own value). The values are the keys in the forward pass and the queries in
// the backward pass.
#pragma once

#include "edge_set.cuh"
#include "piece.cuh"

namespace textssl::cuda {

// The slot of the node's group, which is claimed if the group has none yet. At most half the slots are ever taken.
TEXTSSL_DEVICE uint32_t* group_slot(const Call& call, Piece graph, int64_t node) {
  const int64_t nodes = call.batch.nodes, own = call.batch.group[node];
  for (int64_t at = spread(own + graph.first * 0xBF58476D1CE4E5B9ull, 2 * nodes);;
       at = at + 1 < 2 * nodes ? at + 1 : 0) {
    uint32_t* slot = call.tables.slots + at;
    uint32_t held = *slot;  // a slot never changes its group, so only 0 can be out of date
    if (held == 0) held = atomicCAS(slot, 0u, static_cast<uint32_t>(nodes - node));
    const int64_t holder = held ? nodes - held : node;
    if (holder >= graph.first && holder < graph.first + graph.size && call.batch.group[holder] == own) return slot;
  }
}

// A graph's maxima, and a node of its leading group.
struct Leader {
  Maxima maxima;
  int64_t node;

  TEXTSSL_DEVICE Leader(PackedKey lead, PackedKey rest)
      : maxima{key_of(lead >> 32), key_of(rest >> 32)}, node(node_of(lead)) {}

  TEXTSSL_DEVICE Leader(const Call& call, Piece graph)
      : Leader(call.tables.lead_max[graph.graph], call.tables.rest_max[graph.graph]) {}

  TEXTSSL_DEVICE bool leads(const Call& call, int64_t other) const {
    return call.batch.group[other] == call.batch.group[node];
  }

  // The largest key outside a node's group.
  TEXTSSL_DEVICE float other_top(const Call& call, int64_t other) const {
    return leads(call, other) ? maxima.rest : maxima.lead;
  }
};

// Where a graph's part of one order begins, in an array [orders, N].
TEXTSSL_DEVICE int64_t start_in(const Call& call, Piece graph, int order) {
  return order * call.batch.nodes + graph.first;
}

TEXTSSL_DEVICE Span group_span(const Call& call, int64_t node) { return call.tables.span[call.tables.label[node]]; }

TEXTSSL_DEVICE Sides<double> operator+(Sides<double> a, Sides<double> b) {
  return {a.upper + b.upper, a.lower + b.lower};
}

TEXTSSL_DEVICE Sides<double> running_sum(const Tile<32>& warp, Sides<double> value) {
  return {warp.running_sum(value.upper), warp.running_sum(value.lower)};
}

// The prefix sums over one order of a graph. Runs are counted from the graph's first node, so the additions have a
// fixed order, which does not depend on the rest of the batch. A library's single-pass scan promises neither.
struct PrefixSums {
  Sides<double>*within, *run_offset;
  uint32_t* scanned;

  TEXTSSL_DEVICE PrefixSums(const Call& call, Piece graph, int order)
      : within(call.tables.within + start_in(call, graph, order % 2)),
        run_offset(call.tables.run_offset + order % 2 * call.run_slots() + graph.first / kRun + graph.graph),
        scanned(call.tables.scanned + order % 2 * call.batch.graphs + graph.graph) {}

  TEXTSSL_DEVICE Sides<double> before(int32_t at) const {
    if (at == 0) return {0, 0};
    return at <= kRun ? within[at - 1] : run_offset[(at - 1) / kRun] + within[at - 1];
  }

  // Each thread of the block brings the factors at its place in the run.
  TEXTSSL_DEVICE void scan(Piece run, Sides<float> factor) const {
    __shared__ double upper_of_warp[kRun / 32], lower_of_warp[kRun / 32];
    const Tile<32> warp;
    const int number = threadIdx.x / 32, size = run.size - run.row;
    Sides<double> sum{0, 0};
    if (32 * number < size) sum = running_sum(warp, {factor.upper, factor.lower});
    if (warp.lane == 31) {
      upper_of_warp[number] = sum.upper;
      lower_of_warp[number] = sum.lower;
    }
    __syncthreads();
    for (int other = 0; other < number; ++other) sum = sum + Sides<double>{upper_of_warp[other], lower_of_warp[other]};
    if (static_cast<int>(threadIdx.x) < size) within[run.row + threadIdx.x] = sum;
    if (run.size > kRun && number == kRun / 32 - 1) join(run, warp, sum);
  }

  // The last warp of a run reports its total. That of the graph's last run to finish turns the totals into offsets.
  TEXTSSL_DEVICE void join(Piece run, const Tile<32>& warp, Sides<double> total) const {
    const uint32_t runs = (run.size - 1) / kRun + 1;
    uint32_t done = 0;
    if (warp.lane == 31) {
      run_offset[run.row / kRun] = total;
      fence();
      done = atomicAdd(scanned, 1u) + 1;
    }
    if (warp.last(done) != runs) return;
    fence();
    Sides<double> earlier{0, 0};
    for (uint32_t at = warp.lane; at - warp.lane < runs; at += 32) {
      const volatile Sides<double>* slot = run_offset + at;
      const Sides<double> sum =
          running_sum(warp, at < runs ? Sides<double>{slot->upper, slot->lower} : Sides<double>{0, 0});
      const Sides<double> below{warp.below(sum.upper), warp.below(sum.lower)};
      if (at < runs) run_offset[at] = earlier + below;
      earlier = earlier + Sides<double>{warp.last(sum.upper), warp.last(sum.lower)};
    }
  }

  // Orders this thread's accesses to memory as other blocks see them. The emulator runs one block at a time.
  static TEXTSSL_DEVICE void fence() {
#ifdef __CUDACC__
    __threadfence();
#endif
  }
};

// The sums over a node's other groups. `order` is kByKey or kByQuery, and `bend` is minus the node's other value.
TEXTSSL_DEVICE GroupSums<float> group_sums(const Call& call, Piece graph, Leader leader, int order, int64_t node,
                                           float bend) {
  const Span spans[3] = {{0, graph.size}, group_span(call, node), group_span(call, leader.node)};
  // The three binary searches take their steps together, so that their loads overlap.
  int32_t split[3] = {spans[0].begin, spans[1].begin, spans[2].begin};
  for (int32_t step = 1 << (31 - __clz(graph.size)); step > 0; step /= 2) {
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const float* value = call.tables.value + start_in(call, graph, order + (i > 0));
      const bool fits = step <= spans[i].end - split[i];
      split[i] += fits & (value[fits ? split[i] + step - 1 : 0] <= bend) ? step : 0;
    }
  }
  Sides<double> sums[3];
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const PrefixSums prefix(call, graph, order + (i > 0));
    const Sides<double> middle = prefix.before(split[i]);
    sums[i] = {prefix.before(spans[i].end).upper - middle.upper, middle.lower - prefix.before(spans[i].begin).lower};
  }
  return without_own(sums[0], sums[1], sums[2], leader.leads(call, node));
}

// The threads of a block that takes a run: few where the whole batch is smaller than one.
inline int run_threads(const Call& call) {
  int threads = 32;
  while (threads < kRun && threads < call.batch.nodes) threads *= 2;
  return threads;
}

}  // namespace textssl::cuda
