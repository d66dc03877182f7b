// A row's best columns so far, sorted, in the registers of 16 lanes.
#pragma once

#include "tile.cuh"

namespace textssl::cuda {

constexpr int kListLanes = 16;

// A value's ordered bits above the complement of its column, so that a larger code is a better column and no two
// tie. The list is therefore the same in whatever order the columns come. 0 means none.
using Code = unsigned long long;

TEXTSSL_DEVICE Code encode(float value, int32_t column) {
  return static_cast<Code>(ordered_bits(value + 0.0f)) << 32 | ~static_cast<uint32_t>(column);  // -0 + 0 is 0
}

TEXTSSL_DEVICE int32_t column_of(Code code) { return static_cast<int32_t>(~static_cast<uint32_t>(code)); }

TEXTSSL_DEVICE float value_of(Code code) {
  const auto bits = static_cast<uint32_t>(code >> 32);
  return code == 0 ? -INFINITY : bit_cast<float>(bits ^ (bits >> 31 ? 0x80000000u : 0xFFFFFFFFu));
}

// Each lane holds `Slots` neighbouring places. Every loop over them is unrolled, or they would live in local memory.
template <int Slots>
struct List {
  Code held[Slots] = {};
  Code floor = 0;  // what a column must beat: the code at the k-th place, or at one just after it

  // Each lane brings `Count` codes. All 16 must make the call.
  template <int Count>
  TEXTSSL_DEVICE void offer(const Tile<kListLanes>& tile, Code (&codes)[Count], int k) {
    for (;;) {
      Code best = 0;
#pragma unroll
      for (int i = 0; i < Count; ++i) best = codes[i] > best ? codes[i] : best;
      const unsigned bidders = __ballot_sync(tile.mask, best > floor);
      if (bidders == 0) return;
      const Code code = __shfl_sync(tile.mask, best, (__ffs(bidders) - 1) % kListLanes, kListLanes);
#pragma unroll
      for (int i = 0; i < Count; ++i) codes[i] = codes[i] == code ? 0 : codes[i];
      insert(tile, code);
      floor = __shfl_sync(tile.mask, held[Slots - 1], (k - 1) / Slots, kListLanes);
    }
  }

  TEXTSSL_DEVICE void insert(const Tile<kListLanes>& tile, Code code) {
    Code before = __shfl_up_sync(tile.mask, held[Slots - 1], 1, kListLanes);
    if (tile.lane == 0) before = ~Code{0};
#pragma unroll
    for (int slot = 0; slot < Slots; ++slot) {
      const Code old = held[slot];
      if (code > old) held[slot] = code < before ? code : before;
      before = old;
    }
  }
};

}  // namespace textssl::cuda
