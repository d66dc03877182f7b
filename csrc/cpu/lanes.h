// The vectorised loops. lanes.cpp is compiled once for each instruction set, and lanes() picks one at run time.
#pragma once

#include "../common/problem.h"
#include "../common/sums.h"
#include "dense.h"
#include "topk.h"

namespace textssl::cpu {

constexpr int32_t kChunk = 256;        // nodes in one piece of work
constexpr int32_t kDrawRows = 16;      // the most that one call of Lanes::draw takes
constexpr int32_t kDrawColumns = 256;  // likewise; a multiple of 4

// One graph. Its arrays are indexed from its first node, and so are all rows and columns below.
struct Graph {
  int64_t first;
  int32_t size;
  uint64_t seed;
  const float *query, *key;
  float *top, *total, *share;  // of Saved
  const int32_t* label;        // the groups, renumbered from 0
  int32_t labels, lead;        // how many there are, and the leading one
  Maxima maxima;
  float *upper, *lower;  // what each node adds to other groups' sums: key factors forward, row factors backward
};

// Working values for the nodes from `begin` to `end`.
struct Chunk {
  int32_t begin, end;
  float lead_upper[kChunk], lead_lower[kChunk], rest_upper[kChunk], rest_lower[kChunk];  // their GroupSums
  float inner_upper[kChunk], inner_lower[kChunk];                                        // their inner edges' weights
  float log_total[kChunk];
};

// Pairs in a chunk's rows.
struct Pairs {
  int64_t count;
  int32_t *row, *column;
};

// Pairs that a sampler proposes, each with a word for a uniform below `bound`.
struct Proposals : Pairs {
  uint32_t* word;
  float* bound;
};

struct Lanes {
  const char* name;

  void (*set_key_factors)(const Graph&, float slope);
  // `grad` is the gradient summed over each row's edges.
  void (*set_row_factors)(const Graph&, const float* grad, float slope);
  // Fills the chunk's GroupSums by visiting every pair. A node's `own` value meets the others' `other` value.
  void (*sum_pairs)(const Graph&, const float* own, const float* other, Chunk&);
  // From the chunk's sums: total, share and log_total.
  void (*normalise)(const Graph&, Chunk&, float slope);
  void (*subtract_total_grads)(const Graph&, const Chunk&, float slope, float* grad_key);

  // Marks the existing edges that join two nodes of one group, and sets the top of each of the chunk's rows.
  // Returns whether any edge joins two groups.
  bool (*mark_inner)(const Graph&, const Chunk&, Pairs, int32_t* inner);
  // Each edge's shifted logit, and the weight that it adds to either side of its row.
  void (*weigh)(const Graph&, Pairs, const int32_t* inner, float slope, float* logit, Sides<float*> weight);
  // Turns shifted logits into the selector's logits, and writes the scores.
  void (*score_existing)(const Graph&, const Chunk&, Pairs, float temperature, float* logit, float* score);

  // Draws for every pair of a block. Appends all that may be selected, and few others.
  void (*draw)(const Graph&, Span rows, Span columns, const Settings&, Proposals&);
  // One step of the skip sampler for each row, which stands at a key below `ceiling`: the step's word and
  // bound, and the logarithm of its gap's uniform.
  void (*step)(const Graph&, const Settings&, int32_t step, const float* ceiling, Proposals, double* log_gap);
  // Each proposal's score and p-hat, or a score of -1 where it is not selected.
  void (*judge)(const Graph&, const Chunk&, Proposals, const Settings&, float* score, float* prob);

  const TopkLanes* topk;
  const DenseLanes* dense;
};

const Lanes& lanes();

// The sets that this processor can run, widest first, ending in a null. Tests run each through use_lanes.
const Lanes* const* supported_lanes();
void use_lanes(const Lanes&);

}  // namespace textssl::cpu
