// A pass's working memory is one allocation, since each one costs the host about as much as a launch.
#include <algorithm>

#include "call.h"

namespace textssl::cuda {
namespace {

struct Cutter {
  uintptr_t memory;
  int64_t used = 0;

  template <class T>
  void cut(T*& array, int64_t count) {
    array = reinterpret_cast<T*>(memory + used);
    used += (count * sizeof(T) + 127) / 128 * 128;
  }
};

// The first arrays here are the last that must start as zeros.
void cut_tables(Call& call, Cutter& cutter, int64_t orders, int64_t edges_to_sort) {
  const int64_t nodes = call.any_skip ? call.batch.nodes : 0, graphs = call.any_skip ? call.batch.graphs : 0;
  Tables& tables = call.tables;
  cutter.cut(tables.slots, 2 * nodes);
  cutter.cut(tables.lead_max, graphs);
  cutter.cut(tables.rest_max, graphs);
  call.zeroed = cutter.used;
  cutter.cut(tables.label, nodes);
  cutter.cut(tables.code, orders * nodes);
  cutter.cut(tables.node, orders * nodes);
  cutter.cut(tables.value, kSumOrders * nodes);
  cutter.cut(tables.before, kSumOrders * (nodes + graphs));
  cutter.cut(tables.segment_total, call.any_skip ? kSumOrders * scan_segments(call.batch) : 0);
  cutter.cut(tables.outsiders_before, orders == kAllOrders ? nodes : 0);
  cutter.cut(call.spare.code, std::max(orders * nodes, edges_to_sort));
  cutter.cut(call.spare.place, std::max(orders * nodes, edges_to_sort));
}

}  // namespace

int64_t lay_out_forward(Call& call, uintptr_t memory) {
  Cutter cutter{memory};
  cutter.cut(call.chunk_edges, call.batch.nodes / kChunk + 1);
  cut_tables(call, cutter, kAllOrders, call.batch.edges);
  cutter.cut(call.existing, call.batch.edges);
  cutter.cut(call.offset, 1 + call.batch.nodes);
  return cutter.used;
}

int64_t lay_out_backward(Call& call, uintptr_t memory) {
  Cutter cutter{memory};
  cutter.cut(call.peak, call.batch.nodes);
  cutter.cut(call.term_sum, call.batch.nodes);
  cut_tables(call, cutter, kSumOrders, 0);
  cutter.cut(call.row_scale, call.batch.nodes);
  cutter.cut(call.term, call.batch.edges + call.picked.count);
  return cutter.used;
}

}  // namespace textssl::cuda
