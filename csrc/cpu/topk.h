// The top-k passes on a CPU. No result depends on the number of threads, or on the rest of the batch.
#pragma once

#include "../common/topk.h"

namespace textssl::cpu {

// Throws Refused for a value that the op does not accept.
void topk_forward(const topk::Forward&, int threads);
void topk_backward(const topk::Backward&, int threads);

constexpr int32_t kTopkRows = 64;  // in one piece of work

// A k-d tree over a graph's keys. Node i has the children 2 i and 2 i + 1, and the root is 1.
constexpr int32_t kTopkLeaf = 16;  // keys in each leaf but the last, so that a vector of rows never straddles two

// Where a node's range is cut in two.
TEXTSSL_INLINE int32_t topk_middle(int32_t from, int32_t to) {
  return from + ((to - from - 1) / kTopkLeaf / 2 + 1) * kTopkLeaf;
}

struct TopkTree {
  const int32_t* row;     // [queries] the rows in an order that keeps neighbours together
  const int32_t* column;  // [keys] the columns in the order of the leaves
  const float* key;       // [keys, d] in that order
  const float* box;       // [nodes, 2, d] the lowest and highest value of each feature
  const int32_t* lowest;  // [nodes] the lowest column
};

// Room for the lists of a piece's rows.
struct alignas(64) TopkLists {
  char bytes[kTopkRows * (2 * topk::kMaxK + 2) * 4];
};

// Some rows and columns of one graph. They count from the graph's first query and first key.
struct TopkPiece {
  int64_t first, first_key;
  int32_t begin, end;  // the rows, or with a tree their places in its order
  int32_t from, to;    // the columns; with a tree, all
  uint64_t seed;
  float zoom;                        // by which the graph's entries were multiplied
  const int32_t *label, *key_label;  // the groups, renumbered
  const TopkTree* tree;              // or null
  TopkLists* lists;
  const uint64_t* adjacency;  // [keys] bit r says that the column is an in-neighbour of row begin + r; or null
  float* queries;             // [d, kTopkRows] working memory, aligned to 64 bytes

  TEXTSSL_INLINE int32_t row(int32_t at) const { return tree ? tree->row[at] : at; }
};

struct TopkTerm {
  int32_t node;
  float factor;
};

// The vectorised loops. topk_lanes.cpp is compiled once for each instruction set.
struct TopkLanes {
  bool (*all_usable)(const float* values, int64_t count);
  // Whether some entry is so small, though not 0, that the square of a difference could underflow.
  bool (*any_tiny)(const float* values, int64_t count);
  // Fills the piece's lists. Returns whether its queries are usable, and in a graph's first rows its keys too.
  bool (*select_rows)(const topk::Forward&, const TopkPiece&);
  // Writes the piece's rows of the result, from its lists and the next `parts` - 1, which are of later columns.
  void (*write_rows)(const topk::Forward&, const TopkPiece&, int parts);
  // out [width] = the sum of factor * matrix[node] over the terms, in their order. With `own` [width], twice
  // matrix[node] - own stands for matrix[node].
  void (*combine)(const TopkTerm* terms, int64_t count, const float* matrix, const float* own, int64_t width,
                  float* out);
};

extern const TopkLanes topk_portable, topk_avx2, topk_avx512;

}  // namespace textssl::cpu
