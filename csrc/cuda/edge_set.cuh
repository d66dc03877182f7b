// Edges as a hash set that threads fill at once, so that a kernel can look an edge up without a sort.
#pragma once

#include "tile.cuh"

namespace textssl::cuda {

// A hash of `code` below `slots`.
TEXTSSL_DEVICE uint64_t spread(uint64_t code, uint64_t slots) {
  uint64_t hash = code * 0x9E3779B97F4A7C15ull;
  hash = (hash ^ hash >> 32) * 0x94D049BB133111EBull;
  return static_cast<unsigned __int128>(hash) * slots >> 64;
}

// Node numbers are below 2^31.
struct EdgeSet {
  unsigned long long* slots;  // [edge_set_slots(edges)] zeros at first
  int64_t edges;

  // Returns whether the edge is new.
  TEXTSSL_DEVICE bool insert(int64_t src, int64_t dst) const { return !probe<true>(src, dst); }
  TEXTSSL_DEVICE bool contains(int64_t src, int64_t dst) const { return probe<false>(src, dst); }

  template <bool kInserts>
  TEXTSSL_DEVICE bool probe(int64_t src, int64_t dst) const {
    const unsigned long long code = (dst << 32) + src + 1, count = edge_set_slots(edges);
    for (uint64_t at = spread(code, count);; at = at + 1 < count ? at + 1 : 0) {
      const unsigned long long held = kInserts ? atomicCAS(slots + at, 0ull, code) : slots[at];
      if (held == 0 || held == code) return held == code;
    }
  }
};

}  // namespace textssl::cuda
