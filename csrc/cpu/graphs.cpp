#include "graphs.h"

namespace textssl::cpu {
namespace {

constexpr int64_t kParallelFrom = 512;  // nodes

// Renumbers the groups of a graph with nodes from 0, in ascending order, and returns how many there are.
int32_t renumber(const int64_t* group, int32_t size, int32_t* label) {
  bool ascending = true;
  int32_t last = label[0] = 0;
  for (int32_t node = 1; node < size; ++node) {
    ascending &= group[node - 1] <= group[node];
    label[node] = last += group[node - 1] != group[node];
  }
  if (ascending) return last + 1;
  std::vector<int64_t> distinct(group, group + size);
  std::sort(distinct.begin(), distinct.end());
  const auto labels = static_cast<int32_t>(std::unique(distinct.begin(), distinct.end()) - distinct.begin());
  for (int32_t node = 0; node < size; ++node) label[node] = count_up_to(distinct.data(), labels, group[node]) - 1;
  return labels;
}

}  // namespace

Graphs::Graphs(const Batch& batch, const Saved& saved, const Settings& settings, int threads)
    : batch_(batch),
      saved_(saved),
      skip_from_(settings.skip_from),
      threads_(batch.nodes < kParallelFrom ? 1 : std::max(threads, 1)),
      graphs_(batch.graphs),
      sorted_(batch.graphs),
      label_(batch.nodes),
      upper_(batch.nodes),
      lower_(batch.nodes) {
  const int64_t* ptr = batch.graph_ptr;
  if (ptr[0] != 0 || !batch.ends_well(settings.padded) || !std::is_sorted(ptr, ptr + batch.graphs + 1)) throw Refused{};
  for (int64_t graph = 0; graph < batch.graphs; ++graph) {
    const int64_t size = ptr[graph + 1] - ptr[graph];
    for (int64_t begin = 0; begin < size; begin += kChunk) {
      pieces_.push_back({graph, static_cast<int32_t>(begin), static_cast<int32_t>(std::min(begin + kChunk, size))});
    }
  }
}

Graph& Graphs::prepare(int64_t index) {
  Graph& graph = graphs_[index] = {};
  const int64_t first = graph.first = batch_.graph_ptr[index];
  const int32_t size = graph.size = static_cast<int32_t>(batch_.graph_ptr[index + 1] - first);
  if (size == 0) return graph;
  graph.query = batch_.query + first;
  graph.key = batch_.key + first;
  graph.top = saved_.top + first;
  graph.total = saved_.total + first;
  graph.share = saved_.share + first;
  graph.label = label_.data() + first;
  graph.upper = upper_.data() + first;
  graph.lower = lower_.data() + first;
  graph.labels = renumber(batch_.group + first, size, label_.data() + first);

  int unusable = 0;
  for (int32_t node = 0; node < size; ++node) unusable |= !is_usable(graph.query[node]) | !is_usable(graph.key[node]);
  if (unusable) throw Refused{};

  Maxima maxima{kNoKey, kNoKey};
  int32_t lead = -1;
  for (int32_t node = 0; node < size; ++node) {
    const float key = graph.key[node];
    if (key <= maxima.rest) continue;
    if (graph.label[node] != lead) maxima.rest = std::min(key, maxima.lead);
    if (key > maxima.lead) {
      maxima.lead = key;
      lead = graph.label[node];
    }
  }
  graph.maxima = maxima;
  graph.lead = lead;
  return graph;
}

void Graphs::prepare_sums(int64_t index, const float* own, const float* other) {
  const Graph& graph = graphs_[index];
  if (graph.size > 0 && graph.size >= skip_from_) sorted_[index] = std::make_unique<SortedGraph>(graph, own, other);
}

void Graphs::sum(const Piece& piece, const float* own, const float* other, Chunk& chunk) const {
  chunk.begin = piece.begin;
  chunk.end = piece.end;
  if (sorted_[piece.graph]) return sorted_[piece.graph]->copy_sums(chunk);
  lanes().sum_pairs(graphs_[piece.graph], own, other, chunk);
}

}  // namespace textssl::cpu
