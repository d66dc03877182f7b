// Builds the skip sampler's tables. On either side of the LeakyReLU a pair's weight is a row's factor times a key's
// (common/pair.h). With a graph's nodes sorted by value, a row's sum over them is therefore two prefix sums:
//
//   before[i] = the sum of the factors of the first i nodes,  split where value = -(the row's own value)
//
// The values are the keys in the forward pass and the queries in the backward pass.
#include "tables.cuh"

#include "../common/walk.h"
#include "launch.cuh"

namespace textssl::cuda {
namespace {

constexpr int kScanWarps = kScanBlock / 32;

TEXTSSL_INLINE int orders(const Call& call) { return call.is_forward ? kAllOrders : kSumOrders; }

TEXTSSL_DEVICE int64_t code_of(int64_t segment, float value) { return segment << 32 | ordered_bits(value); }

// Lines run by falling ceiling. The sort is stable, so ties stay in the order of their nodes.
TEXTSSL_DEVICE int64_t line_code(int64_t segment, float key) { return code_of(segment, -key_ceiling(key)); }

// The slot of the node's group, which is claimed if the group has none yet. At most half the slots are ever taken.
TEXTSSL_DEVICE uint32_t* group_slot(const Call& call, Graph graph, int64_t node) {
  const int64_t nodes = call.batch.nodes, own = call.batch.group[node];
  uint64_t hash = (own + graph.first * 0xBF58476D1CE4E5B9ull) * 0x9E3779B97F4A7C15ull;
  hash = (hash ^ hash >> 32) * 0x94D049BB133111EBull;
  for (int64_t at = (hash >> 32) * (2 * nodes) >> 32;; at = at + 1 < 2 * nodes ? at + 1 : 0) {
    uint32_t* slot = call.tables.slots + at;
    uint32_t held = *slot;  // a slot never changes its group, so only 0 can be out of date
    if (held == 0) held = atomicCAS(slot, 0u, static_cast<uint32_t>(nodes - node));
    const int64_t holder = held ? nodes - held : node;
    if (holder >= graph.first && holder < graph.first + graph.size && call.batch.group[holder] == own) return slot;
  }
}

// Raises a graph's entry of `maxima` to this node's key, where `counts`. All of a warp's lanes must call it.
// A warp within one graph sends one atomic, since a large graph's would all queue at one address.
TEXTSSL_DEVICE void raise_max(const Call& call, PackedKey* maxima, Graph graph, int64_t node, bool counts) {
  const Tile<32> warp;
  PackedKey packed = counts ? static_cast<PackedKey>(ordered_bits(call.batch.key[node])) << 32 | node : 0;
  if (!warp.any(graph.index != warp.last(graph.index))) {
    packed = warp.max(packed);
    if (warp.lane != 0) return;
  }
  if (packed != 0) atomicMax(maxima + graph.index, packed);
}

// A thread for each node. Whatever the threads' order, each group's slot ends up naming its first node.
//   reads   group [N], key [N]
//   writes  slots [2 N]; lead_max [B], each graph's largest key
__global__ void __launch_bounds__(kBlock) label_kernel(Call call) {
  if (is_refused(call)) return;
  const Batch& batch = call.batch;
  const int64_t node = thread_number();
  const Graph graph = graph_of(batch, node);
  const bool skips = uses_skip(call, graph);
  raise_max(call, call.tables.lead_max, graph, node, skips);
  if (!skips || (node > graph.first && batch.group[node - 1] == batch.group[node])) return;
  atomicMax(group_slot(call, graph, node), static_cast<uint32_t>(batch.nodes - node));
}

// A thread for each node: code = (its graph or its label, its value or its place in the line).
//   reads   slots [2 N], lead_max [B], group [N], key [N] or query [N]
//   writes  label [N]; code [orders, N], unsorted; rest_max [B], the largest key outside the leading group
__global__ void __launch_bounds__(kBlock) code_kernel(Call call) {
  if (is_refused(call)) return;
  const Batch& batch = call.batch;
  const int64_t node = thread_number(), nodes = batch.nodes;
  const Graph graph = graph_of(batch, node);
  const bool trails =
      uses_skip(call, graph) && batch.group[node] != batch.group[node_of(call.tables.lead_max[graph.index])];
  raise_max(call, call.tables.rest_max, graph, node, trails);
  if (node >= nodes) return;
  int64_t* code = call.tables.code;
  if (!uses_skip(call, graph)) {  // codes that keep the graph in its place, with nothing to sort
    for (int order = 0; order < orders(call); ++order) code[order * nodes + node] = graph.first << 32;
    return;
  }
  const int64_t label = nodes - *group_slot(call, graph, node);
  call.tables.label[node] = static_cast<int32_t>(label);
  const float value = call.is_forward ? batch.key[node] : batch.query[node];
  code[kByValue * nodes + node] = code_of(graph.first, value);
  code[kByGroupAndValue * nodes + node] = code_of(label, value);
  if (!call.is_forward) return;
  code[kLine * nodes + node] = line_code(graph.first, value);
  code[kByGroupAndLine * nodes + node] = line_code(label, value);
}

// What a node adds to other groups' sums.
TEXTSSL_DEVICE Sides<float> factors_of(const Call& call, Leader leader, int64_t node) {
  const bool leads = call.tables.label[node] == leader.lead;
  const float slope = call.settings.slope;
  if (call.is_forward) return key_factors(call.batch.key[node], leads ? leader.maxima.lead : leader.maxima.rest, slope);
  const Sides<float> factor =
      row_factors(call.batch.query[node], leads ? leader.maxima.rest : leader.maxima.lead, call.saved.top[node], slope);
  return {factor.upper * call.row_scale[node], factor.lower * call.row_scale[node]};
}

// The scan cuts each graph into segments of kScanBlock places, counted from its first node, and gives each segment
// a block in each of the two orders. So its additions have a fixed order, which a library's single-pass scan does not
// promise, and that order does not depend on the rest of the batch.
struct Segment {
  Graph graph;
  int order;
  int64_t index, at;      // the segment's number, and this thread's place, within the graph
  Sides<double>* totals;  // of the graph's segments

  TEXTSSL_DEVICE explicit Segment(const Call& call) : order(blockIdx.x % kSumOrders) {
    // The host does not know the graphs' sizes. Numbering graph g's segments from here leaves room for them all.
    const auto first_of = [&](int64_t graph) { return call.batch.graph_ptr[graph] / kScanBlock + graph; };
    const int64_t number = blockIdx.x / kSumOrders;
    graph = graph_at(call.batch, count_while(call.batch.graphs, [&](int64_t g) { return first_of(g) <= number; }) - 1);
    index = number - first_of(graph.index);
    at = index * kScanBlock + threadIdx.x;
    totals = call.tables.segment_total + order * scan_segments(call.batch) + first_of(graph.index);
  }

  TEXTSSL_DEVICE bool has_work(const Call& call) const {
    return uses_skip(call, graph) && index * kScanBlock < graph.size;
  }
};

// before[i + 1] = the sum of the factors from the segment's start to place i.
//   reads   node [2, N], label [N], key [N]; in the backward pass also query, top and row_scale [N]
//   writes  value [2, N], before [2, N + B], segment_total [2, segments]
// Asked for two blocks on a multiprocessor, it would spill.
__global__ void __launch_bounds__(kScanBlock, 1) scan_segments_kernel(Call call) {
  __shared__ double upper_of_warp[kScanWarps], lower_of_warp[kScanWarps];
  if (is_refused(call)) return;
  const Segment segment(call);
  if (!segment.has_work(call)) return;
  const Graph graph = segment.graph;
  Sides<float> factor{0, 0};
  if (segment.at < graph.size) {
    const int64_t node = call.tables.node[segment.order * call.batch.nodes + graph.first + segment.at];
    factor = factors_of(call, leader_of(call, graph), node);
    sorted_values(call, graph, segment.order)[segment.at] = (call.is_forward ? call.batch.key : call.batch.query)[node];
  }

  const Tile<32> tile;
  const int warp = threadIdx.x / 32;
  Sides<double> sum{tile.running_sum<double>(factor.upper), tile.running_sum<double>(factor.lower)};
  if (tile.lane == 31) {
    upper_of_warp[warp] = sum.upper;
    lower_of_warp[warp] = sum.lower;
  }
  __syncthreads();
  for (int other = 0; other < warp; ++other) sum = {sum.upper + upper_of_warp[other], sum.lower + lower_of_warp[other]};
  Sides<double>* before = prefix_sums(call, graph, segment.order);
  if (segment.at == 0) before[0] = {0, 0};
  if (segment.at < graph.size) before[segment.at + 1] = sum;
  if (threadIdx.x == kScanBlock - 1) segment.totals[segment.index] = sum;
}

// For the node at a place of the order kByGroupAndLine: how many nodes of other groups stand before it in the line.
TEXTSSL_DEVICE int32_t count_outsiders(const Call& call, Graph graph, int64_t at) {
  const int64_t nodes = call.batch.nodes, node = call.tables.node[kByGroupAndLine * nodes + graph.first + at];
  const int64_t own = line_code(graph.first, call.batch.key[node]);
  const int64_t* code = call.tables.code + kLine * nodes + graph.first;
  const int64_t* line = call.tables.node + kLine * nodes + graph.first;
  const int32_t place = count_while(
      graph.size, [&](int32_t other) { return code[other] < own || (code[other] == own && line[other] < node); });
  return static_cast<int32_t>(place - (at - group_span(call, graph, call.tables.label[node]).begin));
}

// before[i + 1] += the totals of the graph's earlier segments. To save a launch, it also counts the outsiders.
//   reads   segment_total [2, segments]; in the forward pass also code and node [4, N]
//   writes  before [2, N + B]; in the forward pass also outsiders_before [N]
__global__ void __launch_bounds__(kScanBlock) join_segments_kernel(Call call) {
  if (is_refused(call)) return;
  const Segment segment(call);
  if (!segment.has_work(call)) return;
  const Tile<32> tile;
  Sides<double> earlier{0, 0};
  for (int64_t other = tile.lane; other < segment.index; other += 32) {
    earlier = {earlier.upper + segment.totals[other].upper, earlier.lower + segment.totals[other].lower};
  }
  if (segment.index > 0) earlier = {tile.sum(earlier.upper), tile.sum(earlier.lower)};
  if (segment.at >= segment.graph.size) return;
  Sides<double>& sum = prefix_sums(call, segment.graph, segment.order)[segment.at + 1];
  sum = {sum.upper + earlier.upper, sum.lower + earlier.lower};
  if (call.is_forward && segment.order == 0) {
    call.tables.outsiders_before[segment.graph.first + segment.at] = count_outsiders(call, segment.graph, segment.at);
  }
}

}  // namespace

void build_tables(const Call& call) {
  launch(label_kernel, call.batch.nodes, call);
  launch(code_kernel, call.batch.nodes, call);
  sort_rows(call, {call.tables.code, call.tables.node}, orders(call), call.batch.nodes);
  const int64_t blocks = call.batch.graphs > 0 ? kSumOrders * scan_segments(call.batch) : 0;
  launch_blocks(scan_segments_kernel, blocks, kScanBlock, call);
  launch_blocks(join_segments_kernel, blocks, kScanBlock, call);
}

}  // namespace textssl::cuda
