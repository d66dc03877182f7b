// What the sampler's kernels ask about their piece of a graph.
#pragma once

#include "launch.cuh"
#include "tile.cuh"

namespace textssl::cuda {

static_assert(kBlock == kRows * kRowLanes && kColumns == 64 * kRowLanes);

constexpr int64_t blocks_for(int64_t threads, int block = kBlock) { return (threads + block - 1) / block; }

TEXTSSL_DEVICE bool has_failed(const Call& call) { return call.header->failed != 0; }

TEXTSSL_DEVICE bool has_graph(const Call& call, Piece piece) {
  return piece.size > 0 && piece.graph < call.batch.graphs;
}

TEXTSSL_DEVICE bool uses_skip(const Call& call, Piece piece) {
  return has_graph(call, piece) && piece.size >= call.settings.skip_from;
}

// One of a piece's rows. Past the graph's end it stands in for the piece's first row, and must write nothing.
struct Seat {
  bool real;
  int32_t index;  // within the graph
  int32_t node;

  TEXTSSL_DEVICE Seat(Piece piece, int number)
      : real(number < piece.size - piece.row), index(piece.row + (real ? number : 0)), node(piece.first + index) {}
};

// 32 bits for a node's group, good for comparing it with those of the piece's rows. Where groups are wider than that,
// it is the number of the first row in that group.
TEXTSSL_DEVICE int32_t short_group(const Call& call, Piece piece, bool wide_groups, int64_t node) {
  const int64_t group = call.batch.group[node];
  if (!wide_groups) return static_cast<int32_t>(group);
  int32_t number = 0;
#pragma unroll 1
  while (number < kRows && call.batch.group[Seat(piece, number).node] != group) ++number;
  return number;
}

TEXTSSL_DEVICE PackedKey packed_key(const Call& call, int64_t node) {
  return static_cast<PackedKey>(ordered_bits(call.batch.key[node])) << 32 | node;
}

TEXTSSL_DEVICE int64_t node_of(PackedKey packed) { return packed & 0xFFFFFFFF; }

// The float with these ordered bits, or kNoKey for 0.
TEXTSSL_DEVICE float key_of(uint32_t bits) {
  return bits == 0 ? kNoKey : bit_cast<float>(bits ^ (bits >> 31 ? 0x80000000u : 0xFFFFFFFFu));
}

// The largest of the threads' values. All threads of the block must call it, and only once.
template <class T>
TEXTSSL_DEVICE T block_max(T value) {
  __shared__ T of_warp[32];
  const Tile<32> warp;
  value = warp.max(value);
  if (warp.lane == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  return warp.max(of_warp[warp.lane % (blockDim.x / 32)]);
}

TEXTSSL_DEVICE float log_score_of(const Call& call, Row row, float query, float key) {
  // Only a self-loop's key can be above its row's top.
  return smaller(shifted_logit(query, key, row.top, call.settings.slope), 0.0f) - logf(row.total);
}

}  // namespace textssl::cuda
