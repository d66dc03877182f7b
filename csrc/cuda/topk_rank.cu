// A warp scores some of a row's keys in float32, ranks them and writes the row. They are the keys that the filter
// noted, or all of a small graph's.
#include "launch.cuh"
#include "topk_work.cuh"

namespace textssl::cuda {
namespace {

constexpr int kWarps = 4, kFours = kChunkWidth / 4;

// With the extra Four, lanes that each read a row meet no bank twice.
using Staged = Four[32 + 1][kFours + 1];

template <int Most>
struct Scratch {
  Code codes[Most];  // at first just the columns
  union {
    Staged staged;
    Code ranked[topk::kMaxK];
  };
};

// Up to 32 keys to be scored against one query. One lane must add all of a key's features, in order. But loads coalesce
// only if neighbouring lanes read one key, so the features change hands in shared memory, 32 at a time.
// For a distance the lanes that load also subtract.
template <bool Distance>
struct Round {
  const float *query, *keys;
  uint32_t width;
  float zoom;
  const Code* columns;
  int count;
  Staged& staged;

  TEXTSSL_DEVICE const float* key(int at) const {
    return keys + uint64_t{static_cast<uint32_t>(columns[at < count ? at : 0])} * width;
  }

  TEXTSSL_DEVICE float term(float key, float query) const { return Distance ? fmaf(key, zoom, -query * zoom) : key; }

  // Both begin at feature `start`, and fill up with zeros. Row 32 gets the query.
  TEXTSSL_DEVICE void stage_by_fours(uint32_t start) const {
    const int lane = threadIdx.x % 32, piece = lane % kFours;
    const uint32_t at = start + 4 * piece;
    const auto load = [&](const float* point) {
      return at < width ? *reinterpret_cast<const Four*>(point + at) : Four{};
    };
    const Four own = load(query);
    Four loaded[kFours];
#pragma unroll
    for (int step = 0; step < kFours; ++step) loaded[step] = load(key(4 * step + lane / kFours));
#pragma unroll
    for (int step = 0; step < kFours; ++step) {
#pragma unroll
      for (int i = 0; i < 4; ++i) loaded[step].at[i] = term(loaded[step].at[i], own.at[i]);
      staged[4 * step + lane / kFours][piece] = loaded[step];
    }
    if (!Distance && lane < kFours) staged[32][piece] = own;
  }

  TEXTSSL_DEVICE void stage_singly(uint32_t start) const {
    const int lane = threadIdx.x % 32;
    const auto load = [&](const float* point) { return start + lane < width ? point[start + lane] : 0.0f; };
    const float own = load(query);
#pragma unroll 1
    for (int first = 0; first < 32; first += 8) {
      float loaded[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) loaded[i] = load(key(first + i));
#pragma unroll
      for (int i = 0; i < 8; ++i) staged[first + i][lane / 4].at[lane % 4] = term(loaded[i], own);
    }
    if (!Distance) staged[32][lane / 4].at[lane % 4] = own;
  }

  // Of the lane's own key. The sums are add_feature's.
  TEXTSSL_DEVICE float score() const {
    const int lane = threadIdx.x % 32;
    float sum = 0.0f;
    if (width <= 8) {
      const float* own = key(lane);
#pragma unroll 4
      for (uint32_t i = 0; i < width; ++i) sum = add_feature(Distance, query[i] * zoom, own[i] * zoom, sum);
      __syncwarp();
      return sum;
    }
    const uintptr_t addresses = reinterpret_cast<uintptr_t>(query) | reinterpret_cast<uintptr_t>(keys);
    const bool aligned = width % 4 == 0 && addresses % sizeof(Four) == 0;
#pragma unroll 1
    for (uint32_t start = 0; start < width; start += kChunkWidth) {
      aligned ? stage_by_fours(start) : stage_singly(start);
      __syncwarp();
#pragma unroll
      for (int four = 0; four < kFours; ++four) {
        const Four terms = staged[lane][four], factors = Distance ? terms : staged[32][four];
#pragma unroll
        for (int i = 0; i < 4; ++i) sum = fmaf(Distance ? -factors.at[i] : factors.at[i], terms.at[i], sum);
      }
      __syncwarp();
    }
    return sum;
  }
};

// Turns `count` columns into codes, with 0 for a key that is no candidate.
template <bool Distance, int Most>
TEXTSSL_DEVICE void score_columns(const Work& work, Scratch<Most>& scratch, int count, uint32_t node,
                                  uint32_t first_key, float zoom) {
  const int lane = threadIdx.x % 32;
  const float *query = work.batch.query + node * work.width, *keys = work.batch.key + first_key * work.width;
  for (int start = 0; start < count; start += 32) {
    Code* columns = scratch.codes + start;
    const Round<Distance> round{query,         keys,          static_cast<uint32_t>(work.width), zoom, columns,
                                count - start, scratch.staged};
    const float score = round.score();
    if (lane >= round.count) continue;
    const auto column = static_cast<uint32_t>(columns[lane]);
    columns[lane] = work.is_candidate(first_key + column, node) ? encode(score, column) : 0;
  }
}

// The scratch holds `count` columns of the node's graph.
template <int Slots, int Most>
TEXTSSL_DEVICE void rank_row(const Work& work, Scratch<Most>& scratch, int count, uint32_t node, uint32_t first_key,
                             float zoom) {
  const int lane = threadIdx.x % 32;
  __syncwarp();
  if (work.distance) {
    score_columns<true>(work, scratch, count, node, first_key, zoom);
  } else {
    score_columns<false>(work, scratch, count, node, first_key, zoom);
  }
  __syncwarp();
  for (int place = lane; place < Slots * kListLanes; place += 32) scratch.ranked[place] = 0;
  __syncwarp();
  for (int at = lane; at < count; at += 32) {
    const Code own = scratch.codes[at];
    int better = 0;
#pragma unroll 4
    for (int other = 0; other < count; ++other) better += scratch.codes[other] > own;
    if (own != 0 && better < work.k) scratch.ranked[better] = own;
  }
  __syncwarp();
  if (lane >= kListLanes) return;
  List<Slots> list;
#pragma unroll
  for (int slot = 0; slot < Slots; ++slot) list.held[slot] = scratch.ranked[lane * Slots + slot];
  write_row(work, Tile<kListLanes>(), list, node, first_key, zoom);
}

template <int Slots>
__global__ void __launch_bounds__(32 * kWarps, 6) rank_noted_kernel(Queue, Work work, int64_t turn) {
  __shared__ Scratch<kMostScored> scratches[kWarps];
  const Plan& plan = work.plan;
  const Tile<32> warp;
  const int64_t row = warp.number();
  const QueryTile tile = work.tiles[turn + row / kSide];
  const uint32_t place = tile.begin + row % kSide;
  if (place >= tile.rows) return;

  // The lanes read the row's notes in the order of memory, so each stays with one list.
  const int lists = 4 * plan.parts, list = warp.lane & (lists - 1), length = work.noted[row * lists + list];
  const int end = (length < plan.room ? length : plan.room) * lists;
  const uint32_t* notes = work.notes + row * plan.room * lists;
  const uint32_t query = work.query_at(tile, place);
  const float zoom = work.zoom(tile.graph);
  int own = 0;
  for (int at = warp.lane; at < end; at += 32) own += __popc(notes[at] & 0xFFFF);
  const int up_to = warp.running_sum(own), count = warp.last(up_to);
  if (warp.any(length > plan.room) || count > kMostScored) {
    if (warp.lane == 0) work.left[tile.first + atomicAdd(work.left_count + tile.graph, 1u)] = query;
    return;
  }
  Scratch<kMostScored>& scratch = scratches[threadIdx.x / 32];
  const uint32_t first_of_part = list / 4 * ((tile.key_tiles() + plan.parts - 1) / plan.parts);
  Code* to = scratch.codes + up_to - own;
  for (int at = warp.lane; at < end; at += 32) {
    const uint32_t note = notes[at], first = (first_of_part + (note >> 16)) * kSide + list % 4 * 2;
    for (uint32_t bits = note & 0xFFFF; bits != 0; bits &= bits - 1) {
      const int column = 16 - __ffs(bits);  // among the lane's own in the sweep
      *to++ = first + column / 2 * 8 + column % 2;
    }
  }
  __syncwarp();
  for (int at = warp.lane; at < count; at += 32) scratch.codes[at] = tile.key_at(scratch.codes[at]);
  rank_row<Slots>(work, scratch, count, tile.first + query, tile.first_key, zoom);
}

template <int Slots>
__global__ void __launch_bounds__(32 * kWarps, 6) rank_all_kernel(Queue, Work work) {
  __shared__ Scratch<kMostDirect> scratches[kWarps];
  const Tile<32> warp;
  const int64_t node = warp.number();
  if (node >= work.batch.nodes || *work.refused != 0) return;
  const int64_t graph = graph_of(work.batch, node).index;
  if (graph == work.batch.graphs) return;
  const int64_t first_key = work.keys.ptr[graph], keys = work.keys.ptr[graph + 1] - first_key;
  if (work.plan.route(keys) != kDirect) return;
  Scratch<kMostDirect>& scratch = scratches[threadIdx.x / 32];
  for (int column = warp.lane; column < keys; column += 32) scratch.codes[column] = column;
  rank_row<Slots>(work, scratch, keys, node, first_key, work.zoom(graph));
}

}  // namespace

void rank_noted(const Work& work, int64_t first, int64_t count, const Queue& queue) {
  with_slots(work.k, [&](auto slots) {
    launch_blocks(rank_noted_kernel<slots()>, count * kSide / kWarps, 32 * kWarps, queue, work, first);
  });
}

void rank_all(const Work& work, const Queue& queue) {
  with_slots(work.k, [&](auto slots) {
    launch_blocks(rank_all_kernel<slots()>, (work.batch.nodes + kWarps - 1) / kWarps, 32 * kWarps, queue, work);
  });
}

}  // namespace textssl::cuda
