// What the kernels of the top-k forward pass share. Each graph takes one of three routes, by its size:
//   direct    topk_rank.cu scores all of a small graph's keys, and ranks them
//   filtered  topk_filter.cu rules out most keys on the tensor cores, and topk_rank.cu scores and ranks the others
//   streamed  topk_stream.cu keeps a sorted list for each row; it also takes noise, and rows that the filter leaves
// All add a score's features in order by add_feature, and end in write_row, so the route changes no bit of the result.
#pragma once

#include <type_traits>

#include "edge_set.cuh"
#include "topk.h"
#include "topk_list.cuh"

namespace textssl::cuda {

constexpr int kSide = 64;           // a tile's rows, and its columns
constexpr int kChunkWidth = 32;     // features that are taken at once
constexpr int kMostDirect = 128;    // keys of a graph on the direct route
constexpr int kMostScored = 512;    // keys of a row that may pass the filter
constexpr int kLeastColumns = 512;  // for a block that streams a part of the keys

enum Route { kDirect, kFiltered, kStreamed };

// The first sweep reads `segments` runs of `tiles` tiles, and has 8 bins for each run.
struct Sample {
  int segments, tiles;
};

// The host knows only a batch's totals, so it plans for the mean graph. No choice here changes the result.
struct Plan {
  int splits;       // blocks for each tile of streamed rows
  bool merges;      // whether blocks may share out a tile's columns
  int direct_keys;  // the most of a graph on the direct route, or -1

  bool filters;
  bool one_pack;  // the packed keys serve as the queries
  int chunks;     // of a packed point
  int reach;      // k, and an allowance for the keys that a row excludes
  int segments;   // at most, in the first sweep
  float share;    // of the keys that it reads
  int parts;      // blocks that share out the columns of a sweep; each has 4 lists of notes for a row
  int room;       // notes in a list
  int64_t key_tiles, query_tiles, turn_tiles;

  // There are 8 bins for each 64 keys, and they must outnumber the keys that are sought.
  TEXTSSL_INLINE bool has_bins(int64_t keys) const { return keys > kMostDirect && keys >= 10 * int64_t{reach}; }

  TEXTSSL_INLINE Route route(int64_t keys) const {
    if (keys <= direct_keys) return kDirect;
    const bool tiles_fit_notes = keys <= int64_t{parts} * kSide << 16;
    return filters && has_bins(keys) && tiles_fit_notes ? kFiltered : kStreamed;
  }

  TEXTSSL_INLINE Sample sample(int tiles) const {
    const int runs = tiles < segments ? tiles : segments, wanted = static_cast<int>(tiles * share / runs + 0.5f);
    return {runs, wanted < 1 ? 1 : wanted < tiles / runs ? wanted : tiles / runs};
  }
};

// One tile of packed queries. A place is a point's position in the packed order of its graph.
struct alignas(16) QueryTile {
  uint32_t rows, begin;  // the graph's queries, or 0 for an unused tile; the tile's first place
  uint32_t keys, key_tile;
  uint32_t graph, first, first_key, stride;

  TEXTSSL_DEVICE int key_tiles() const { return (keys + kSide - 1) / kSide; }

  // Keys are shuffled, or sorted input would put all of a row's neighbours into a few bins.
  TEXTSSL_DEVICE uint32_t key_at(uint32_t place) const {
    return keys <= 65536 ? place * stride % keys : static_cast<uint32_t>(uint64_t{place} * stride % keys);
  }
};

// The arrays are cut from one allocation. T counts packed tiles, and R the rows of one turn.
struct Work : topk::Forward {
  Plan plan;

  // These start as zeros.
  uint32_t* left_count;  // [B] rows that the filter leaves to be streamed
  uint32_t* refused;     // [1]
  uint32_t* largest;     // [B] the bits of a graph's largest magnitude, where it zooms
  uint32_t* degree;      // [N] different in-neighbours, for the filter
  uint32_t* members;     // [2 M + 1] keys by the hash of their graph and group, for the filter
  Code* table;           // the slots of existing()

  Code* partial;      // [N splits, k] the lists of blocks that share out columns
  uint32_t* left;     // [N] from each graph's first node on, the rows that left_count counts
  uint32_t* stride;   // [B] of the shuffle
  QueryTile* tiles;   // [query_tiles]
  uint4* packed;      // [T, chunks, 8 groups of points, 32 lanes] of 8 halves: the keys, and then any other queries
  float *low, *high;  // [key_tiles, 64] a key's bias in the two sweeps
  float* slack;       // [query_tiles, 64] what a query's cut gives away
  float* bins;        // [R, segments, 8]
  float* cut;         // [R]
  uint32_t* notes;    // [R, room, parts, 4] a tile within the part << 16 | a bit for each of a lane's 16 columns
  int* noted;         // [R, parts, 4]

  TEXTSSL_DEVICE float zoom(int64_t graph) const { return zooms() ? topk::zoom_for(largest[graph]) : 1.0f; }

  TEXTSSL_DEVICE uint32_t query_at(const QueryTile& tile, uint32_t place) const {
    return plan.one_pack ? tile.key_at(place) : place;
  }

  // Groups may share a slot, which only makes each seem larger.
  TEXTSSL_DEVICE uint32_t& members_of(uint32_t graph, int64_t group) const {
    return members[spread(static_cast<Code>(group) + graph * 0xD1B54A32D192ED03ull, 2 * keys.count + 1)];
  }

  TEXTSSL_DEVICE EdgeSet existing() const { return {table, batch.edges}; }

  TEXTSSL_DEVICE bool is_candidate(uint32_t src, uint32_t dst) const {
    if (batch.group ? keys.group[src] == batch.group[dst] : !keys.separate && src == dst) return false;
    return batch.edges == 0 || !existing().contains(src, dst);
  }
};

struct alignas(16) Four {
  float at[4];
};

// Adds one feature's part to a score.
TEXTSSL_DEVICE float add_feature(bool distance, float query, float key, float score) {
  const float difference = key - query;
  return distance ? fmaf(-difference, difference, score) : fmaf(query, key, score);
}

// Writes one node's row of the result from its list. `first` is the first key of its graph.
template <int Slots>
TEXTSSL_DEVICE void write_row(const Work& work, const Tile<kListLanes>& tile, const List<Slots>& list, int64_t node,
                              int64_t first, float zoom) {
  const float shrink = 1.0f / zoom;
  float score[Slots], weight[Slots], top = -INFINITY, total = 0.0f;
#pragma unroll
  for (int slot = 0; slot < Slots; ++slot) {
    const Code code = tile.lane * Slots + slot < work.k ? list.held[slot] : 0;
    score[slot] = value_of(code) * shrink * shrink;
    if (code != 0 && work.noise > 0.0f) {  // the list holds the score with its noise
      const float* query = work.batch.query + node * work.width;
      const float* key = work.batch.key + (first + column_of(code)) * work.width;
      score[slot] = 0.0f;
#pragma unroll 2
      for (int64_t i = 0; i < work.width; ++i) score[slot] = add_feature(work.distance, query[i], key[i], score[slot]);
    }
    top = larger(top, score[slot]);
  }
  top = tile.max(top);
#pragma unroll
  for (int slot = 0; slot < Slots; ++slot) {
    weight[slot] = score[slot] > -INFINITY ? expf(score[slot] - top) : 0.0f;
    total += weight[slot];
  }
  total = tile.sum(total);
#pragma unroll
  for (int slot = 0; slot < Slots; ++slot) {
    if (tile.lane * Slots + slot >= work.k) continue;
    const int64_t at = node * work.k + tile.lane * Slots + slot;
    const bool filled = list.held[slot] != 0;
    work.index[at] = filled ? first + column_of(list.held[slot]) : -1;
    work.score[at] = filled ? score[slot] : 0.0f;
    work.weight[at] = filled ? weight[slot] / total : 0.0f;
  }
}

// Calls `use` with the places of a list that each lane holds, as a constant.
template <class Use>
void with_slots(int k, Use use) {
  static_assert(topk::kMaxK == 8 * kListLanes);
  if (k <= kListLanes) return use(std::integral_constant<int, 1>{});
  if (k <= 2 * kListLanes) return use(std::integral_constant<int, 2>{});
  if (k <= 4 * kListLanes) return use(std::integral_constant<int, 4>{});
  use(std::integral_constant<int, 8>{});
}

// Graph b's packed tiles begin here, which leaves it enough without a count on the host. A sweep takes two at a time.
TEXTSSL_INLINE int64_t first_tile(int64_t first_point, int64_t graph) {
  return 2 * (first_point / (2 * kSide) + graph);
}

// topk_plan.cu. lay_out points the arrays into `memory`; at address 0 that only measures.
struct Extent {
  int64_t zeroed, bytes;
};
Plan plan_for(const topk::Forward&, int64_t turn_bytes, const Queue&);
Extent lay_out(Work&, uintptr_t memory);

// topk_filter.cu. A turn is `count` query tiles from `first`.
bool filter_is_built();
int chunks_for(int64_t width, int shared_bytes);
void pack_points(const Work&, const Queue&);
void note_keys(const Work&, int64_t first, int64_t count, const Queue&);

// topk_rank.cu
void rank_noted(const Work&, int64_t first, int64_t count, const Queue&);
void rank_all(const Work&, const Queue&);

// topk_stream.cu
void stream_keys(const Work&, const Queue&);

}  // namespace textssl::cuda
