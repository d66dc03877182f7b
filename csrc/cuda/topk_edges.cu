// What knn and knn_graph need around the search, so that they wait for the GPU once.
//   survey  checks the points and the batch vectors, turns these into offsets, and counts the edges
//   write   turns the search's index [N, k] into an edge_index [2, E]
#include <algorithm>

#include "launch.cuh"
#include "tile.cuh"
#include "topk.h"

namespace textssl::cuda {
namespace {

constexpr int64_t kEntriesPerThread = 8;

// Whether this thread's share of the entries is usable, and of the graph numbers ascending and below `graphs`.
TEXTSSL_DEVICE bool is_plain(const Points& points, int64_t width, int64_t graphs) {
  const int64_t step = static_cast<int64_t>(gridDim.x) * kBlock;
  bool plain = true;
#pragma unroll 4
  for (int64_t at = thread_number(); at < points.count * width; at += step) {
    plain &= fabsf(points.values[at]) <= topk::kMaxValue;
  }
  for (int64_t at = thread_number(); points.batch && at < points.count; at += step) {
    plain &= points.batch[at] >= (at > 0 ? points.batch[at - 1] : 0) && points.batch[at] < graphs;
  }
  return plain;
}

TEXTSSL_DEVICE int64_t last_graph(const Points& points) {
  return points.batch && points.count > 0 ? points.batch[points.count - 1] : 0;
}

TEXTSSL_DEVICE int64_t points_before(const Points& points, int64_t graph) {
  return points.batch ? count_up_to(points.batch, points.count, graph - 1) : graph > 0 ? points.count : 0;
}

// Of each query of a graph with so many keys.
TEXTSSL_DEVICE int64_t neighbours(const Search& search, int64_t keys) {
  const int64_t others = keys - (!search.loop && keys > 0);
  return others < search.k ? others : search.k;
}

// All blocks check, and the first fills in the tables.
__global__ void __launch_bounds__(kBlock)
    survey_kernel(Queue, Search search, Points queries, Points keys, int64_t width) {
  const int64_t last = last_graph(queries) > last_graph(keys) ? last_graph(queries) : last_graph(keys);
  const int64_t graphs = last >= 0 && last < search.room - 1 ? last + 1 : 0;
  const bool same = keys.values == queries.values && keys.batch == queries.batch && keys.count == queries.count;
  const bool half_given = !keys.batch != !queries.batch;
  if (half_given || !is_plain(queries, width, graphs) || !(same || is_plain(keys, width, graphs))) {
    search.totals()->unusual = 1;
  }
  if (blockIdx.x > 0) return;
  for (int64_t graph = threadIdx.x; graph <= graphs; graph += kBlock) {
    const int64_t before = search.query_ptr()[graph] = points_before(queries, graph);
    search.key_ptr()[graph] = same ? before : points_before(keys, graph);
  }
  __syncthreads();
  if (threadIdx.x >= 32) return;
  const Tile<32> warp;
  int64_t edges = 0, largest = 1;
  for (int64_t graph = warp.lane; graph - warp.lane < graphs; graph += 32) {
    const int64_t size = graph < graphs ? search.key_ptr()[graph + 1] - search.key_ptr()[graph] : 0;
    const int64_t rows = graph < graphs ? search.query_ptr()[graph + 1] - search.query_ptr()[graph] : 0;
    const int64_t own = rows * neighbours(search, size), up_to = edges + warp.running_sum(own);
    if (graph < graphs) search.edge_ptr()[graph] = up_to - own;
    edges = warp.last(up_to);
    largest = size > largest ? size : largest;
  }
  largest = warp.max(largest);
  if (warp.lane > 0) return;
  Totals& totals = *search.totals();
  totals.graphs = graphs;
  totals.edges = edges;
  totals.largest = largest;
}

__global__ void __launch_bounds__(kBlock) edges_kernel(Queue, Search search, Totals totals, EdgeIndex result) {
  const int64_t slot = thread_number();
  if (slot >= result.rows * result.columns) return;
  const int64_t row = slot / result.columns, place = slot - row * result.columns;
  int64_t at = slot;
  if (totals.edges != result.rows * result.columns) {
    const int64_t graph = count_up_to(search.query_ptr(), totals.graphs, row) - 1;
    const int64_t each = neighbours(search, search.key_ptr()[graph + 1] - search.key_ptr()[graph]);
    if (place >= each) return;
    at = search.edge_ptr()[graph] + (row - search.query_ptr()[graph]) * each + place;
  }
  result.key[at] = result.index[slot];
  result.query[at] = row;
}

}  // namespace

Totals survey_points(const Search& search, const Points& queries, const Points& keys, int64_t width,
                     const Queue& queue) {
  begin_pass(queue, search.totals(), sizeof(Totals));
  const int64_t entries = std::max(queries.count, keys.count) * width;
  launch(survey_kernel, entries / kEntriesPerThread + 1, queue, search, queries, keys, width);
  Totals totals;
  check(cudaMemcpyAsync(&totals, search.totals(), sizeof totals, cudaMemcpyDeviceToHost, stream_of(queue)));
  check(cudaStreamSynchronize(stream_of(queue)));
  return totals;
}

void write_edge_index(const Search& search, const Totals& totals, const EdgeIndex& result, const Queue& queue) {
  begin_pass(queue);
  launch(edges_kernel, result.rows * result.columns, queue, search, totals, result);
}

}  // namespace textssl::cuda
