// The existing edges as a set, so that they need no sort.
//
// Row dst has the bit src % kColumns for each of its edges. In a graph of up to kColumns nodes that names the source.
// In a larger one it only rules most sources out, and a hash set has the last word.
#pragma once

#include "piece.cuh"

namespace textssl::cuda {

// Probes the hash set, which is at least half empty. held_at(slot, code) returns what a slot held.
template <class Read>
TEXTSSL_DEVICE bool is_in_edge_set(const Call& call, int64_t src, int64_t dst, Read held_at) {
  const unsigned long long code = dst * call.batch.nodes + src + 1, slots = call.edge_slots();
  for (uint64_t at = spread(code, slots);; at = at + 1 < slots ? at + 1 : 0) {
    const unsigned long long held = held_at(call.edge_set + at, code);
    if (held == 0 || held == code) return held == code;
  }
}

// Returns whether this is the edge's first entry.
TEXTSSL_DEVICE bool enter_edge(const Call& call, int64_t src, int64_t dst) {
  return !is_in_edge_set(call, src, dst,
                         [](unsigned long long* slot, auto code) { return atomicCAS(slot, 0ull, code); });
}

TEXTSSL_DEVICE void set_edge_bit(const Call& call, int64_t src, int64_t dst) {
  atomicOr(reinterpret_cast<unsigned*>(call.edge_bits) + dst * (kColumns / 32) + src % kColumns / 32, 1u << src % 32);
}

// Whether a set bit stands for this very source.
TEXTSSL_DEVICE bool confirms_edge(const Call& call, Piece piece, int64_t src, int64_t dst) {
  return piece.size <= kColumns || is_in_edge_set(call, src, dst, [](unsigned long long* slot, auto) { return *slot; });
}

TEXTSSL_DEVICE bool has_edge(const Call& call, Piece piece, int64_t src, int64_t dst) {
  const auto bit = static_cast<uint32_t>(src) % kColumns;
  return (call.edge_bits[dst * (kColumns / 64) + bit / 64] >> bit % 64 & 1) && confirms_edge(call, piece, src, dst);
}

}  // namespace textssl::cuda
