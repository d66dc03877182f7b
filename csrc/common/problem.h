// What the kernels take and return. dgl_textssl/ops/threshold/problem.py describes the same records.
#pragma once

#include <exception>

#include "portable.h"

namespace textssl {

// Raise this and ABI in dgl_textssl/_native.py together, whenever a binding or a record changes.
constexpr int kAbi = 11;

// Thrown for values that the op does not accept. The Python side finds the words.
struct Refused : std::exception {};

// The twin of selection_cut in dgl_textssl/ops/threshold/problem.py.
inline float selection_cut(double temperature, double threshold) {
  if (threshold == 0 || threshold == 1) return threshold == 0 ? 0.0f : INFINITY;
  return static_cast<float>(exp(fmin(fmax(temperature * log(threshold / (1 - threshold)), -60.0), 60.0)));
}

struct Settings {
  float temperature, cut, slope;
  int64_t skip_from;
  bool padded;  // the call has a capacity: edges may be (-1, -1), and nodes may follow the last graph

  TEXTSSL_INLINE bool selects_nothing() const { return cut > 1e38f; }
};

struct Batch {
  int64_t nodes, graphs, edges;
  const float *query, *key;
  const int64_t *graph_ptr, *group, *src, *dst;

  TEXTSSL_INLINE bool is_padding(int64_t edge) const { return src[edge] == -1 && dst[edge] == -1; }

  // Whether graph_ptr ends where it may.
  TEXTSSL_INLINE bool ends_well(bool padded) const {
    return padded ? graph_ptr[graphs] <= nodes : graph_ptr[graphs] == nodes;
  }
};

// One seed for each graph, or a single one from which they are derived.
struct Seeds {
  const int64_t* values;
  bool single;

  TEXTSSL_INLINE uint64_t of(int64_t graph) const {
    return single ? static_cast<uint64_t>(values[0]) + graph * 0x9E3779B97F4A7C15ull : values[graph];
  }
};

// The new edges, sorted by (dst, src), and then any padding.
struct Picked {
  int64_t count;
  int64_t *src, *dst;
  float *score, *prob;

  // Where the edges into `node` or a later one begin. As an unsigned number, the padding's -1 sorts last.
  TEXTSSL_INLINE int64_t first_into(int64_t node) const {
    const int64_t* ids = dst;
    return count_while(count, [=](int64_t at) { return static_cast<uint64_t>(ids[at]) < static_cast<uint64_t>(node); });
  }

  TEXTSSL_INLINE void fill(int64_t at, int64_t id, float value) const {
    src[at] = dst[at] = id;
    score[at] = prob[at] = value;
  }
};

// What every back end's saved memory begins with.
struct Status {
  int64_t failed, new_edges;
};

// The CPU's saved memory. cuda/call.h has the GPU's.
struct Saved {
  float *top, *total, *share;
  int64_t *row_ptr, *order;
  float* score;
  uint8_t* inner;
  Status* status;
};

// The loss's gradient at one output. It is null where the loss does not use that output.
struct OutputGrad {
  const float* values;

  TEXTSSL_INLINE float operator[](int64_t at) const { return values ? values[at] : 0.0f; }
};

struct Upstream {
  OutputGrad score, prob, edge_logit;
};

struct Gradients {
  float *query, *key;
};

}  // namespace textssl
