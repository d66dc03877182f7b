// What the top-k kernels take and return, and their noise. dgl_textssl/ops/topk/problem.py has the same records.
//   score[v, j] = query[v] . key[j], or with `distance`, -|query[v] - key[j]|^2
//   index[v]    = the k candidates j with the largest score[v, j] + noise * gumbel(v, j), ties going to the lower j
//   weight[v]   = softmax(score[v, index[v]])
// N counts queries, M keys, d features, E existing edges and B graphs. Matrices are row-major.
#pragma once

#include "philox.h"
#include "problem.h"

namespace textssl::topk {

constexpr int kMaxK = 128;
constexpr float kMaxValue = 1e15f;  // of an entry of query or key, so that no score overflows

// The square of a tiny difference underflows, so a search by distance magnifies each graph by a power of two. This one
// brings its largest magnitude, given as bits, close to kMaxValue. Where nothing would underflow it changes no bit.
TEXTSSL_INLINE float zoom_for(uint32_t largest) {
  const uint32_t exponent = 2 * 127 + 49 - (largest >> 23);
  return bit_cast<float>((exponent < 253 ? exponent : 253) << 23);
}

TEXTSSL_INLINE uint32_t magnitude_bits(float value) { return bit_cast<uint32_t>(value) & 0x7FFFFFFFu; }

// The sources' side of a batch. With one set of nodes it repeats the batch's own fields.
struct Keys {
  int64_t count;
  const int64_t *ptr, *group;  // [B + 1], [M]
  bool separate;               // they are a second set of nodes, so none is a query's own
};

// The batch's query is [N, d] and its key [M, d]. Both groups are null where each node is its own.
struct Forward {
  Batch batch;
  Keys keys;
  bool distance;
  int64_t width;
  int k;
  float noise;
  Seeds seed;             // read only with noise
  int64_t* index;         // [N, k]
  float *score, *weight;  // [N, k]
  bool padded = true;     // either side's offsets may end before its last node
  int spare = 0;          // so many of the last features are 0 in every query

  TEXTSSL_INLINE bool zooms() const { return distance && !(noise > 0.0f); }  // noise drowns a tiny score

  TEXTSSL_INLINE bool keys_are_queries() const {
    return batch.key == batch.query && keys.ptr == batch.graph_ptr && keys.count == batch.nodes;
  }
};

struct Backward {
  int64_t nodes, keys, width;
  int k;
  bool distance;
  const float *query, *key;            // [N, d], [M, d]
  const int64_t* index;                // [N, k]
  const float* weight;                 // [N, k]
  OutputGrad grad_score, grad_weight;  // [N, k]
  float *grad_query, *grad_key;        // [N, d], [M, d]

  // False for -1. The forward pass writes no other id out of range, but a caller could.
  TEXTSSL_INLINE bool has_source(int64_t slot) const {
    return static_cast<uint64_t>(index[slot]) < static_cast<uint64_t>(keys);
  }

  TEXTSSL_INLINE float weighted_grad(int64_t slot) const {
    return has_source(slot) ? weight[slot] * grad_weight[slot] : 0.0f;
  }

  // The whole gradient at a score, given the sum of weighted_grad over its row. The NaN weights of a refused batch
  // make it NaN, whichever output the loss uses.
  TEXTSSL_INLINE float score_grad(int64_t slot, float row_sum) const {
    return has_source(slot) ? grad_score[slot] + weight[slot] * (grad_weight[slot] - row_sum) : 0.0f;
  }

  // A score's derivative by one feature of either end, given that feature at both.
  TEXTSSL_INLINE float slope(float own, float other) const { return distance ? 2.0f * (other - own) : other; }
};

// -log u, of which the Gumbel noise is minus the logarithm.
// The draws that win have u near 1, where a series in 1 - u keeps the digits that u has lost.
template <class Real, class Word>
TEXTSSL_INLINE Real exponential(Word word) {
  const Uniform<Real> draw = uniform(word, Real{} + 1.0f);
  const Real x = draw.not_u;
  const Real series = (((((x * (1.0f / 6) + 0.2f) * x + 0.25f) * x + 1.0f / 3) * x + 0.5f) * x + 1.0f) * x;
  return x < 0.0625f ? series : -Math<Real>::log(draw.u);
}

// A bound on the noise that needs no logarithm, and rules most pairs out. The noise is at most -log(1 - u), and
// a float's bits, read as an integer, are at most 2^23 (127 + its log2). The last 0.001 covers rounding.
template <class Real, class Word>
TEXTSSL_INLINE Real gumbel_bound(Word word) {
  const Real scaled = Math<Real>::from_bits31(~word >> 1) + 0.5f;  // 2^31 (1 - u)
  constexpr float kLog2 = 0.69314718f;
  return Math<Real>::from_bits31(bit_cast<Word>(scaled)) * (-kLog2 * 0x1p-23f) + ((127 + 31) * kLog2 + 0.001f);
}

}  // namespace textssl::topk
