// The top-k passes on a GPU. They only queue work, and their shapes are known beforehand, so a CUDA graph can hold
// them. torch allocates `memory`, of the size that the matching function gives.
#pragma once

#include "../common/topk.h"
#include "call.h"

namespace textssl::cuda {

// If a value of the batch is not accepted, every float is NaN and each node its own source, or the last key where
// there are fewer keys. The filter takes its rows in turns, whose bins and notes need about `turn_bytes` at most.
void topk_forward(const topk::Forward&, int64_t turn_bytes, char* memory, const Queue&);
int64_t topk_forward_bytes(const topk::Forward&, int64_t turn_bytes, int device);

void topk_backward(const topk::Backward&, char* memory, const Queue&);
int64_t topk_backward_bytes(int64_t nodes, int64_t keys, int64_t width, int k);

// The records of topk_edges.cu.

struct Points {
  int64_t count;
  const float* values;   // [count, d]
  const int64_t* batch;  // [count], or null for one graph
};

struct Totals {
  int64_t unusual;  // a bad value, or a graph number that the tables do not hold; the others then mean nothing
  int64_t graphs, edges, largest;
};

struct Search {
  int64_t k;
  bool loop;
  int64_t room;
  int64_t* tables;  // [4, room]

  TEXTSSL_INLINE int64_t* key_ptr() const { return tables; }
  TEXTSSL_INLINE int64_t* query_ptr() const { return tables + room; }
  TEXTSSL_INLINE int64_t* edge_ptr() const { return tables + 2 * room; }
  TEXTSSL_INLINE Totals* totals() const { return reinterpret_cast<Totals*>(tables + 3 * room); }
};

struct EdgeIndex {
  int64_t rows, columns;
  const int64_t* index;  // [rows, columns]
  int64_t *key, *query;  // [E]
};

// Waits for the GPU.
Totals survey_points(const Search&, const Points& queries, const Points& keys, int64_t width, const Queue&);
void write_edge_index(const Search&, const Totals&, const EdgeIndex&, const Queue&);

}  // namespace textssl::cuda
