// The existing edges as a set, so that they need no sort.
//
// Row dst has the bit src % kColumns for each of its edges. In a graph of up to kColumns nodes that names the source.
// In a larger one it only rules most sources out, and a hash set has the last word.
#pragma once

#include "edge_set.cuh"
#include "piece.cuh"

namespace textssl::cuda {

TEXTSSL_DEVICE EdgeSet edge_set(const Call& call) { return {call.edge_set, call.batch.edges}; }

TEXTSSL_DEVICE void set_edge_bit(const Call& call, int64_t src, int64_t dst) {
  atomicOr(reinterpret_cast<unsigned*>(call.edge_bits) + dst * (kColumns / 32) + src % kColumns / 32, 1u << src % 32);
}

// Whether a set bit stands for this very source.
TEXTSSL_DEVICE bool confirms_edge(const Call& call, Piece piece, int64_t src, int64_t dst) {
  return piece.size <= kColumns || edge_set(call).contains(src, dst);
}

TEXTSSL_DEVICE bool has_edge(const Call& call, Piece piece, int64_t src, int64_t dst) {
  const auto bit = static_cast<uint32_t>(src) % kColumns;
  return (call.edge_bits[dst * (kColumns / 64) + bit / 64] >> bit % 64 & 1) && confirms_edge(call, piece, src, dst);
}

}  // namespace textssl::cuda
