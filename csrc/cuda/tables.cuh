// Reading the skip sampler's tables.
#pragma once

#include "tile.cuh"

namespace textssl::cuda {

TEXTSSL_DEVICE int64_t node_of(PackedKey packed) { return packed & 0xFFFFFFFF; }

struct Leader {
  Maxima maxima;
  int32_t lead;  // the leading group's label
};

TEXTSSL_DEVICE Leader leader_of(const Call& call, Graph graph) {
  const int64_t node = node_of(call.tables.lead_max[graph.index]);
  const PackedKey rest = call.tables.rest_max[graph.index];
  return {{call.batch.key[node], rest ? call.batch.key[node_of(rest)] : kNoKey}, call.tables.label[node]};
}

// Where a group stands within its graph, in either order by group.
TEXTSSL_DEVICE Span group_span(const Call& call, Graph graph, int32_t label) {
  const int64_t* code = call.tables.code + kByGroupAndValue * call.batch.nodes + graph.first;
  const int64_t lowest = static_cast<int64_t>(label) << 32;
  return {count_up_to(code, graph.size, lowest - 1), count_up_to(code, graph.size, lowest | 0xFFFFFFFF)};
}

TEXTSSL_DEVICE float* sorted_values(const Call& call, Graph graph, int order) {
  return call.tables.value + order * call.batch.nodes + graph.first;
}

// A graph has one more prefix sum than nodes.
TEXTSSL_DEVICE Sides<double>* prefix_sums(const Call& call, Graph graph, int order) {
  return call.tables.before + order * (call.batch.nodes + call.batch.graphs) + graph.first + graph.index;
}

// The sums over a node's other groups. `bend` is minus its own value.
TEXTSSL_DEVICE GroupSums<float> group_sums(const Call& call, Graph graph, int64_t node, float bend) {
  const auto split = [&](int order, Span span) {
    const float* value = sorted_values(call, graph, order) + span.begin;
    const Sides<double>* before = prefix_sums(call, graph, order) + span.begin;
    const int32_t size = span.end - span.begin, at = count_up_to(value, size, bend);
    return Sides<double>{before[size].upper - before[at].upper, before[at].lower - before[0].lower};
  };
  const int32_t own = call.tables.label[node], lead = leader_of(call, graph).lead;
  return without_own(split(kByValue, {0, graph.size}), split(kByGroupAndValue, group_span(call, graph, own)),
                     split(kByGroupAndValue, group_span(call, graph, lead)), own == lead);
}

}  // namespace textssl::cuda
