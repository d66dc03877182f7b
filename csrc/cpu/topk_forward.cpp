// index[v] = the k candidates j with the largest query[v] . key[j] + noise * gumbel(v, j); weight = softmax(score).
//   reads   query, key [N, d]; graph_ptr [B + 1]; group [N]; src, dst [E]; seed [B]
//   writes  index, score, weight [N, k]
// This file checks the batch and shares it out in pieces of 64 rows. topk_lanes.cpp does the arithmetic.
#include <numeric>

#include "graphs.h"
#include "parallel.h"
#include "topk.h"

namespace textssl::cpu {
namespace {

constexpr double kParallelFrom = 1 << 14;  // pairs

struct alignas(64) FeatureOfRows {
  float values[kTopkRows];
};

struct Worker {
  Buffer<FeatureOfRows> queries;
  std::vector<uint64_t> adjacency;  // all zero between pieces
};

// The existing edges by destination: those into v have the sources src[start[v]] to src[start[v + 1] - 1].
struct InEdges {
  Buffer<int64_t> start, src;

  InEdges(const Batch& batch, int64_t nodes) : start(nodes + 2), src(batch.edges) {
    const auto bin = [&](int64_t edge) {
      if (batch.dst[edge] >= 0 && batch.dst[edge] < nodes) return batch.dst[edge];
      if (!batch.is_padding(edge)) throw Refused{};
      return nodes;
    };
    sort_into_bins(batch.edges, nodes + 1, start.data(), bin,
                   [&](int64_t edge, int64_t place) { src[place] = batch.src[edge]; });
  }

  // Calls visit(column, row within the piece) for each edge into the piece.
  template <class Visit>
  void each(const TopkPiece& piece, Visit visit) const {
    for (int32_t row = piece.begin; row < piece.end; ++row) {
      for (int64_t at = start[piece.first + row]; at < start[piece.first + row + 1]; ++at) {
        if (src[at] < piece.first || src[at] >= piece.first + piece.size) throw Refused{};
        visit(src[at] - piece.first, row - piece.begin);
      }
    }
  }
};

}  // namespace

void topk_forward(const topk::Forward& call, int threads) {
  const Batch& batch = call.batch;
  const int64_t* ptr = batch.graph_ptr;
  if (ptr[0] != 0 || !batch.ends_well(true) || !std::is_sorted(ptr, ptr + batch.graphs + 1)) throw Refused{};
  const int64_t nodes = ptr[batch.graphs];
  const InEdges existing(batch, nodes);

  Buffer<int32_t> label(nodes);
  if (!batch.group) std::iota(label.begin(), label.end(), 0);
  std::vector<TopkPiece> pieces;
  double pairs = 0;
  for (int64_t graph = 0; graph < batch.graphs; ++graph) {
    const int64_t first = ptr[graph];
    const auto size = static_cast<int32_t>(ptr[graph + 1] - first);
    if (batch.group && size > 0) renumber(batch.group + first, size, label.data() + first);
    const uint64_t seed = call.noise > 0.0f ? call.seed.of(graph) : 0;
    for (int32_t begin = 0, end; begin < size; begin = end) {
      end = begin + std::min(kTopkRows, size - begin);
      pieces.push_back({first, size, begin, end, seed, label.data() + first, nullptr, nullptr});
    }
    pairs += static_cast<double>(size) * size;
  }

  threads = pairs < kParallelFrom ? 1 : std::max(threads, 1);
  std::vector<Worker> workers(threads);
  parallel_for(pieces.size(), threads, [&](int64_t number, int thread) {
    Worker& worker = workers[thread];
    TopkPiece piece = pieces[number];
    worker.queries.resize(call.width);
    worker.adjacency.resize(std::max<size_t>(worker.adjacency.size(), piece.size));
    piece.queries = worker.queries.data()->values;
    piece.adjacency = worker.adjacency.data();
    existing.each(piece, [&](int64_t column, int row) { worker.adjacency[column] |= uint64_t{1} << row; });
    if (!lanes().topk->select_rows(call, piece)) throw Refused{};
    existing.each(piece, [&](int64_t column, int) { worker.adjacency[column] = 0; });
  });

  for (int64_t slot = nodes * call.k; slot < batch.nodes * call.k; ++slot) {
    call.index[slot] = -1;
    call.score[slot] = call.weight[slot] = 0.0f;
  }
}

}  // namespace textssl::cpu
