// index[v] = the k candidates j with the largest score[v, j] + noise * gumbel(v, j); weight = softmax(score).
//   reads   query [N, d]; key [M, d]; their offsets [B + 1] and groups [N], [M]; src, dst [E]; seed [B]
//   writes  index, score, weight [N, k]
// This file checks the batch and shares it out in pieces of 64 rows. topk_lanes.cpp does the arithmetic.
#include <numeric>

#include "lanes.h"
#include "parallel.h"
#include "topk_tree.h"

namespace textssl::cpu {
namespace {

constexpr double kParallelFrom = 1 << 14;  // pairs
constexpr int kPiecesPerThread = 4;        // where rows give fewer, a piece's columns are cut into parts
constexpr int64_t kLeastColumns = 2048;    // of a part, which starts with empty lists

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

  // Calls visit(column, row within the piece) for each edge into the piece, whose graph has `keys` keys.
  template <class Visit>
  void each(const TopkPiece& piece, int64_t keys, Visit visit) const {
    for (int32_t row = piece.begin; row < piece.end; ++row) {
      const int64_t node = piece.first + piece.row(row);
      for (int64_t at = start[node]; at < start[node + 1]; ++at) {
        if (src[at] < piece.first_key || src[at] >= piece.first_key + keys) throw Refused{};
        visit(src[at] - piece.first_key, row - piece.begin);
      }
    }
  }
};

// 32-bit labels that are equal where a query and a key are of one group.
struct Labels {
  Buffer<int32_t> query, key;

  Labels(const topk::Forward& call, int64_t nodes, int64_t keys) : query(nodes), key(keys) {
    const int64_t *group = call.batch.group, *key_group = call.keys.group;
    const auto fits = [](int64_t value) { return value == static_cast<int32_t>(value); };
    if (!group) {
      std::iota(query.begin(), query.end(), call.keys.separate ? INT32_MIN : 0);
      std::iota(key.begin(), key.end(), 0);
    } else if (std::all_of(group, group + nodes, fits) && std::all_of(key_group, key_group + keys, fits)) {
      std::copy_n(group, nodes, query.begin());
      std::copy_n(key_group, keys, key.begin());
    } else {
      std::vector<int64_t> sorted(key_group, key_group + keys);
      std::sort(sorted.begin(), sorted.end());
      const auto label = [&](int64_t value) {
        const int64_t rank = count_up_to(sorted.data(), keys, value);
        return static_cast<int32_t>(rank > 0 && sorted[rank - 1] == value ? rank : 0);
      };
      std::transform(group, group + nodes, query.begin(), label);
      std::transform(key_group, key_group + keys, key.begin(), label);
    }
  }
};

// How many of `count` rows lie in graphs.
int64_t checked_end(const topk::Forward& call, const int64_t* ptr, int64_t count) {
  const int64_t* last = ptr + call.batch.graphs;
  if (ptr[0] != 0 || (call.padded ? *last > count : *last != count) || !std::is_sorted(ptr, last + 1)) throw Refused{};
  return *last;
}

// Copies of the queries and keys, with each graph magnified by its topk::zoom_for.
struct Magnified {
  Buffer<float> query, key, zoom;

  Magnified(const topk::Forward& call, int64_t nodes, int64_t keys)
      : query(nodes * call.width), key(keys * call.width), zoom(call.batch.graphs) {
    for (int64_t graph = 0; graph < call.batch.graphs; ++graph) {
      const auto each_entry = [&](auto visit) {
        const int64_t *ptr = call.batch.graph_ptr + graph, *key_ptr = call.keys.ptr + graph, width = call.width;
        for (int64_t at = ptr[0] * width; at < ptr[1] * width; ++at) visit(call.batch.query[at], query[at]);
        for (int64_t at = key_ptr[0] * width; at < key_ptr[1] * width; ++at) visit(call.batch.key[at], key[at]);
      };
      uint32_t largest = 0;
      each_entry([&](float from, float&) { largest = std::max(largest, topk::magnitude_bits(from)); });
      if (largest > topk::magnitude_bits(topk::kMaxValue)) throw Refused{};
      // Halved, since the copies are held to kMaxValue too.
      const float factor = zoom[graph] = topk::zoom_for(largest) / 2;
      each_entry([=](float from, float& to) { to = from * factor; });
    }
  }
};

struct Task {
  TopkPiece piece;
  int32_t keys, parts;  // of its graph, and of its rows
  int64_t lists;        // where there are several parts, which lists keep its result
};

// `zoom` [B] is null where no graph is magnified.
void search(const topk::Forward& call, const float* zoom, int threads) {
  const Batch& batch = call.batch;
  const int64_t *ptr = batch.graph_ptr, *key_ptr = call.keys.ptr;
  const int64_t nodes = ptr[batch.graphs];
  const Labels labels(call, nodes, key_ptr[batch.graphs]);
  const InEdges existing(batch, nodes);

  double pairs = 0;
  std::vector<int64_t> with_tree;
  for (int64_t graph = 0; graph < batch.graphs; ++graph) {
    pairs += static_cast<double>(ptr[graph + 1] - ptr[graph]) * (key_ptr[graph + 1] - key_ptr[graph]);
    if (KeyTree::pays(call, graph)) with_tree.push_back(graph);
  }
  threads = pairs < kParallelFrom ? 1 : std::max(threads, 1);
  std::vector<std::unique_ptr<KeyTree>> trees(batch.graphs);
  parallel_for(with_tree.size(), threads,
               [&](int64_t at, int) { trees[with_tree[at]] = std::make_unique<KeyTree>(call, with_tree[at]); });

  std::vector<Task> tasks;
  int64_t kept_lists = 0;
  for (int64_t graph = 0; graph < batch.graphs; ++graph) {
    const int64_t rows = ptr[graph + 1] - ptr[graph], keys = key_ptr[graph + 1] - key_ptr[graph];
    TopkPiece piece{};
    piece.first = ptr[graph];
    piece.first_key = key_ptr[graph];
    piece.seed = call.noise > 0.0f ? call.seed.of(graph) : 0;
    piece.zoom = zoom ? zoom[graph] : 1.0f;
    piece.label = labels.query.data() + piece.first;
    piece.key_label = labels.key.data() + piece.first_key;
    piece.tree = trees[graph] ? &trees[graph]->view() : nullptr;
    do {  // a graph without queries has a piece too, which checks its keys
      piece.begin = piece.end;
      piece.end += std::min<int64_t>(kTopkRows, rows - piece.begin);
      int64_t parts = 1;
      if (threads > 1 && !piece.tree) {
        const double share = static_cast<double>(piece.end - piece.begin) * keys / pairs;
        parts = std::max<int64_t>(std::min<int64_t>(share * threads * kPiecesPerThread, keys / kLeastColumns), 1);
      }
      for (int64_t part = 0; part < parts; ++part) {
        piece.from = keys * part / parts / 4 * 4;  // four columns share their noise's counter
        piece.to = part + 1 < parts ? keys * (part + 1) / parts / 4 * 4 : keys;
        tasks.push_back({piece, static_cast<int32_t>(keys), static_cast<int32_t>(parts), parts > 1 ? kept_lists++ : 0});
      }
    } while (piece.end < rows);
  }

  const TopkLanes& loops = *lanes().topk;
  Buffer<TopkLists> kept(kept_lists);
  std::vector<Worker> workers(threads);
  parallel_for(tasks.size(), threads, [&](int64_t number, int thread) {
    Worker& worker = workers[thread];
    auto [piece, keys, parts, lists] = tasks[number];
    TopkLists own;
    worker.queries.resize(call.width);
    piece.queries = worker.queries.data()->values;
    piece.lists = parts > 1 ? &kept[lists] : &own;
    if (batch.edges > 0) {
      worker.adjacency.resize(std::max<size_t>(worker.adjacency.size(), keys));
      piece.adjacency = worker.adjacency.data();
      existing.each(piece, keys, [&](int64_t column, int row) { worker.adjacency[column] |= uint64_t{1} << row; });
    }
    if (!loops.select_rows(call, piece)) throw Refused{};
    if (parts == 1) loops.write_rows(call, piece, 1);
    if (batch.edges > 0) existing.each(piece, keys, [&](int64_t column, int) { worker.adjacency[column] = 0; });
  });
  for (Task& task : tasks) {
    if (task.parts == 1 || task.piece.from > 0) continue;
    task.piece.lists = &kept[task.lists];
    loops.write_rows(call, task.piece, task.parts);
  }

  for (int64_t slot = nodes * call.k; slot < batch.nodes * call.k; ++slot) {
    call.index[slot] = -1;
    call.score[slot] = call.weight[slot] = 0.0f;
  }
}

}  // namespace

void topk_forward(const topk::Forward& call, int threads) {
  const int64_t nodes = checked_end(call, call.batch.graph_ptr, call.batch.nodes);
  const int64_t keys = checked_end(call, call.keys.ptr, call.keys.count);
  const auto any_tiny = lanes().topk->any_tiny;
  const bool could_underflow =
      call.zooms() && (any_tiny(call.batch.query, nodes * call.width) ||
                       (!call.keys_are_queries() && any_tiny(call.batch.key, keys * call.width)));
  if (!could_underflow) return search(call, nullptr, threads);
  const Magnified copies(call, nodes, keys);
  topk::Forward magnified = call;
  magnified.batch.query = copies.query.data();
  magnified.batch.key = copies.key.data();
  search(magnified, copies.zoom.data(), threads);
}

}  // namespace textssl::cpu
