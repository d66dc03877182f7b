// Chooses the routes and sizes of a top-k forward pass, and cuts its working memory.
#include <algorithm>
#include <cmath>

#include "cutter.h"
#include "launch.cuh"
#include "topk_work.cuh"

namespace textssl::cuda {
namespace {

constexpr int64_t kMostDirectEntries = 1 << 14;  // of a graph's keys: beyond that, streaming reuses them better
constexpr int kLeastDirectK = 5;                 // shorter lists are cheap to keep sorted, which spares a launch
constexpr int64_t kWidestFiltered = 1 << 13;     // the centre must fit in shared memory
constexpr int64_t kManyKeys = 1 << 15;           // from here on, idle launches cost little beside the others
constexpr int64_t kEnoughBlocks = 1024, kEnoughRows = 150'000;  // to fill a card, when streaming and in a sweep

int64_t divided_up(int64_t count, int64_t by) { return (count + by - 1) / by; }

int64_t bytes_per_row(const Plan& plan) { return 4 * (8 * plan.segments + 1 + 4 * plan.parts * (plan.room + 1)); }

// `keys` are those of the mean graph.
void size_filter(Plan& plan, const topk::Forward& call, int64_t keys, int64_t turn_bytes) {
  const Batch& batch = call.batch;
  const int tiles = static_cast<int>(divided_up(keys, kSide));
  plan.one_pack = call.distance && call.keys_are_queries();
  plan.segments = plan.reach <= 21 ? 8 : plan.reach <= 49 ? 16 : 32;
  // About reach / share keys pass. The root balances ranking them with the first sweep, and 170 of them fit easily.
  plan.share = std::min(1.0f, std::max({0.125f, plan.reach / 170.0f, std::sqrt(300.0f * plan.reach / keys)}));
  plan.parts = 1;
  while (2 * plan.parts <= std::min<int64_t>({8, kEnoughRows / batch.nodes, tiles / 4})) plan.parts *= 2;
  const Sample sample = plan.sample(tiles);
  const int64_t expected = int64_t{3} * plan.reach * tiles / (sample.segments * sample.tiles) / (8 * plan.parts);
  plan.room = static_cast<int>(std::min(divided_up(call.keys.count, kSide * plan.parts), 2 * expected + 24));

  plan.key_tiles = first_tile(call.keys.count, batch.graphs);
  plan.query_tiles = first_tile(batch.nodes, batch.graphs);
  const int64_t pairs = plan.query_tiles / 2,
                most = std::max<int64_t>(turn_bytes / (2 * kSide * bytes_per_row(plan)), 1);
  plan.turn_tiles = 2 * divided_up(pairs, divided_up(pairs, most));
}

}  // namespace

Plan plan_for(const topk::Forward& call, int64_t turn_bytes, const Queue& queue) {
  const Batch& batch = call.batch;
  const int64_t graphs = std::max<int64_t>(batch.graphs, 1), rows = batch.nodes / graphs,
                keys = call.keys.count / graphs;
  Plan plan{};
  plan.splits = std::max<int64_t>(std::min(kEnoughBlocks / (batch.nodes / kSide + 1), keys / kLeastColumns), 1);
  plan.merges = plan.splits > 1;
  plan.direct_keys = -1;
  if (call.noise > 0.0f || batch.nodes == 0 || batch.graphs == 0) return plan;  // noise takes a draw for each pair

  const int64_t direct_keys = std::min<int64_t>(kMostDirect, kMostDirectEntries / call.width);
  if (keys <= direct_keys && call.k >= kLeastDirectK) plan.direct_keys = static_cast<int>(direct_keys);
  const int64_t excluded = batch.group || batch.edges ? 16 + batch.edges / batch.nodes : 1;
  plan.reach = static_cast<int>(std::min<int64_t>(call.k + excluded, 256));
  const bool may_hide_large_graph = call.keys.count >= kManyKeys && keys >= kSide / 2;
  plan.filters = (plan.has_bins(keys) || may_hide_large_graph) && rows >= kSide / 2 && plan.reach <= 200 &&
                 call.width <= kWidestFiltered && attribute(queue, cudaDevAttrComputeCapabilityMajor) >= 8;
  if (!plan.filters) return plan;
  plan.chunks = chunks_for(call.width - call.spare, attribute(queue, cudaDevAttrMaxSharedMemoryPerBlockOptin));
  plan.merges |= keys >= 8 * kLeastColumns;  // or a single row that is left would keep the card waiting for one block
  size_filter(plan, call, keys, turn_bytes);
  return plan;
}

Extent lay_out(Work& work, uintptr_t memory) {
  const Plan& plan = work.plan;
  const Batch& batch = work.batch;
  Cutter cutter{memory};
  cutter.cut(work.left_count, batch.graphs);
  cutter.cut(work.refused, 1);
  cutter.cut(work.largest, work.zooms() ? batch.graphs : 0);
  cutter.cut(work.degree, plan.filters && batch.edges ? batch.nodes : 0);
  cutter.cut(work.members, plan.filters && batch.group ? 2 * work.keys.count + 1 : 0);
  cutter.cut(work.table, batch.edges ? edge_set_slots(batch.edges) : 0);
  const int64_t zeroed = cutter.used;
  cutter.cut(work.partial, plan.merges ? batch.nodes * plan.splits * work.k : 0);
  if (!plan.filters) return {zeroed, cutter.used};

  const int64_t rows = plan.turn_tiles * kSide, packed_tiles = plan.key_tiles + (plan.one_pack ? 0 : plan.query_tiles);
  cutter.cut(work.left, batch.nodes);
  cutter.cut(work.stride, batch.graphs);
  cutter.cut(work.tiles, plan.query_tiles);
  cutter.cut(work.packed, packed_tiles * plan.chunks * kBlock);
  cutter.cut(work.low, plan.key_tiles * kSide);
  cutter.cut(work.high, plan.key_tiles * kSide);
  cutter.cut(work.slack, plan.query_tiles * kSide);
  cutter.cut(work.bins, rows * plan.segments * 8);
  cutter.cut(work.cut, rows);
  cutter.cut(work.notes, rows * plan.room * plan.parts * 4);
  cutter.cut(work.noted, rows * plan.parts * 4);
  return {zeroed, cutter.used};
}

}  // namespace textssl::cuda
