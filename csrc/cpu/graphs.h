// What both passes first work out about a batch: its groups, maxima and pieces of work.
#pragma once

#include "buffer.h"
#include "lanes.h"
#include "sorted.h"

namespace textssl::cpu {

struct Piece {
  int64_t graph;
  int32_t begin, end;
};

class Graphs {
 public:
  Graphs(const Batch& batch, const Saved& saved, const Settings& settings, int threads);

  // Checks one graph's scores and fills in its labels and maxima.
  Graph& prepare(int64_t index);
  // Readies sum() for a graph whose factors are set. `other` is the value that belongs to the factors.
  void prepare_sums(int64_t index, const float* own, const float* other);
  // Starts `chunk` on a piece, with its GroupSums.
  void sum(const Piece& piece, const float* own, const float* other, Chunk& chunk) const;

  const Graph& operator[](int64_t index) const { return graphs_[index]; }
  // Null for a graph of the exhaustive sampler.
  const SortedGraph* sorted(int64_t index) const { return sorted_[index].get(); }
  const std::vector<Piece>& pieces() const { return pieces_; }
  // 1 where the batch is too small to repay waking the others.
  int threads() const { return threads_; }

 private:
  const Batch& batch_;
  const Saved& saved_;
  const int64_t skip_from_;
  int threads_;
  Buffer<Graph> graphs_;
  std::vector<std::unique_ptr<SortedGraph>> sorted_;
  std::vector<Piece> pieces_;
  Buffer<int32_t> label_;
  Buffer<float> upper_, lower_;
};

// A node's number within its graph.
inline int32_t local_id(const Graph& graph, int64_t node) {
  const uint64_t local = static_cast<uint64_t>(node) - static_cast<uint64_t>(graph.first);
  if (local >= static_cast<uint64_t>(graph.size)) throw Refused{};
  return static_cast<int32_t>(local);
}

}  // namespace textssl::cpu
