// Where each of the sampler's arrays lies in a call's three memories.
#include "call.h"
#include "cutter.h"

namespace textssl::cuda {
namespace {

void cut_prefix_sums(Call& call, Cutter& cutter) {
  cutter.cut(call.tables.within, 2 * call.batch.nodes);
  cutter.cut(call.tables.run_offset, 2 * call.run_slots());
}

}  // namespace

// new_saved in dgl_textssl/ops/threshold/problem.py must leave room for this.
int64_t lay_out_saved(Call& call, uintptr_t memory) {
  const int64_t nodes = call.batch.nodes, graphs = call.batch.graphs;
  Cutter cutter{memory};
  cutter.cut(call.header, 1);
  cutter.cut(call.pieces, call.piece_count());
  cutter.cut(call.rows, nodes);
  cutter.cut(call.edge_score, call.batch.edges);
  cutter.cut(call.edge_bits, nodes * (kColumns / 64));
  cutter.cut(call.edge_set, call.any_skip || nodes > kColumns ? edge_set_slots(call.batch.edges) : 0);
  cutter.cut(call.chunk_edges, call.piece_count() / kChunk + 1);
  if (!call.any_skip) return cutter.used;
  Tables& tables = call.tables;
  cutter.cut(tables.runs, call.most_runs());
  cutter.cut(tables.lead_max, graphs);
  cutter.cut(tables.rest_max, graphs);
  cutter.cut(tables.label, nodes);
  cutter.cut(tables.span, nodes);
  cutter.cut(tables.inner, call.batch.edges);
  cutter.cut(tables.node, kOrders * nodes);
  cutter.cut(tables.value, kLine * nodes);
  // Only the forward pass reads these. They are here because they must start as zeros.
  cutter.cut(tables.slots, 2 * nodes);
  cutter.cut(tables.inner_top, nodes);
  cutter.cut(tables.inner_sum, nodes);
  cutter.cut(tables.scanned, 2 * graphs);
  return cutter.used;
}

int64_t lay_out_forward(Call& call, uintptr_t memory) {
  const int64_t nodes = call.batch.nodes;
  Cutter cutter{memory};
  cutter.cut(call.hits, call.piece_count() * kRows * 8);
  cutter.cut(call.row_edges, nodes);
  cutter.cut(call.piece_edges, call.piece_count());
  if (!call.any_skip) return cutter.used;
  cutter.cut(call.tables.place, nodes);
  for (Sorted& sorted : call.tables.sorted) {
    cutter.cut(sorted.code, kOrders * nodes);
    cutter.cut(sorted.node, kOrders * nodes);
  }
  cut_prefix_sums(call, cutter);
  return cutter.used;
}

int64_t lay_out_backward(Call& call, uintptr_t memory) {
  Cutter cutter{memory};
  cutter.cut(call.sums.values, call.batch.nodes * NodeSums::kParts * call.sums.bins);
  if (!call.any_skip) return cutter.used;
  cutter.cut(call.tables.scanned, 2 * call.batch.graphs);
  cut_prefix_sums(call, cutter);
  return cutter.used;
}

}  // namespace textssl::cuda
