// Chooses the routes and sizes of a top-k forward pass, and cuts its working memory.
#include <algorithm>
#include <cmath>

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

// For a table that stays at least half empty.
int table_bits(int64_t entries) {
  int bits = 1;
  while (int64_t{1} << bits < 2 * entries) ++bits;
  return bits;
}

int64_t bytes_per_row(const Plan& plan) { return 4 * (8 * plan.segments + 1 + 4 * plan.parts * (plan.room + 1)); }

// `keys` are those of the mean graph.
void size_filter(Plan& plan, const topk::Forward& call, int64_t keys, int64_t turn_bytes) {
  const Batch& batch = call.batch;
  const int tiles = static_cast<int>(divided_up(keys, kSide));
  plan.one_pack = call.distance && call.keys_are_queries();
  plan.group_bits = table_bits(batch.group ? call.keys.count : 0);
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
  plan.edge_bits = table_bits(batch.edges);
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
  int64_t used = 0;
  const auto cut = [&](auto*& array, bool needed, int64_t count) {
    array = reinterpret_cast<std::remove_reference_t<decltype(array)>>(memory + used);
    used += needed ? divided_up(count * sizeof *array, 128) * 128 : 0;
  };
  cut(work.left_count, true, batch.graphs);
  cut(work.refused, true, 1);
  cut(work.largest, work.zooms(), batch.graphs);
  cut(work.degree, plan.filters && batch.edges, batch.nodes);
  cut(work.members, plan.filters && batch.group, int64_t{1} << plan.group_bits);
  cut(work.table, batch.edges, int64_t{1} << plan.edge_bits);
  const int64_t zeroed = used;
  cut(work.partial, plan.merges, batch.nodes * plan.splits * work.k);
  if (!plan.filters) return {zeroed, used};

  const int64_t rows = plan.turn_tiles * kSide, packed_tiles = plan.key_tiles + (plan.one_pack ? 0 : plan.query_tiles);
  cut(work.left, true, batch.nodes);
  cut(work.stride, true, batch.graphs);
  cut(work.tiles, true, plan.query_tiles);
  cut(work.packed, true, packed_tiles * plan.chunks * kBlock);
  cut(work.low, true, plan.key_tiles * kSide);
  cut(work.high, true, plan.key_tiles * kSide);
  cut(work.slack, true, plan.query_tiles * kSide);
  cut(work.bins, true, rows * plan.segments * 8);
  cut(work.cut, true, rows);
  cut(work.notes, true, rows * plan.room * plan.parts * 4);
  cut(work.noted, true, rows * plan.parts * 4);
  return {zeroed, used};
}

}  // namespace textssl::cuda
