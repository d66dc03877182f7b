// The top-k passes on a CPU. No result depends on the number of threads, or on the rest of the batch.
#pragma once

#include "../common/topk.h"

namespace textssl::cpu {

// Throws Refused for a value that the op does not accept.
void topk_forward(const topk::Forward&, int threads);
void topk_backward(const topk::Backward&, int threads);

constexpr int32_t kTopkRows = 64;  // in one piece of work

// Some rows of one graph. Rows and columns count from the graph's first node.
struct TopkPiece {
  int64_t first;
  int32_t size, begin, end;
  uint64_t seed;
  const int32_t* label;   // [size] the groups, renumbered
  const uint64_t* adjacency;  // [size] bit r says that the column is an in-neighbour of row begin + r
  float* queries;         // [d, kTopkRows] working memory, aligned to 64 bytes
};

struct TopkTerm {
  int32_t node;
  float factor;
};

// The vectorised loops. topk_lanes.cpp is compiled once for each instruction set.
struct TopkLanes {
  // Writes the piece's rows of the result, and returns whether their queries and keys are usable.
  bool (*select_rows)(const topk::Forward&, const TopkPiece&);
  // out [width] = the sum of factor * matrix[node] over the terms, in their order.
  void (*combine)(const TopkTerm* terms, int64_t count, const float* matrix, int64_t width, float* out);
};

extern const TopkLanes topk_portable, topk_avx2, topk_avx512;

}  // namespace textssl::cpu
