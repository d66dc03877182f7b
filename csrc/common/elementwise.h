// The kernels of features.h whose rows or elements are independent, written once for both devices.
// The one source file of each module that includes this has defined, in namespace textssl:
//   for_each_row(where, rows, width, body)  calls body(row, first, step), which takes columns first, first + step, ...
//   for_each_row_adding(...)                the same for a body that calls add_to
//   for_each_index(where, count, body)      calls body(index)
//   add_to(address, value), clear(where, address, count) and TEXTSSL_COLUMNS, which precedes a loop over columns
//   row_sum(value), row_max(value)          over the kRowLanes calls that share a row, all of which must make the call
//   sum_in_parts<kLanes>(where, count, parts, body, sums, counts)
//                                           adds up, for each part, the Tallies of its calls body(item, first, kLanes)
//   parts_for(count, lanes)                 how many parts that takes
//   kSpan and kStrip                        how many elements of a vector make a row, and how many rows share an add_to
#pragma once

#include <stdexcept>

#include "features.h"
#include "features_adam.h"
#include "features_losses.h"
#include "features_sigmoid.h"
#include "portable.h"

namespace textssl {
namespace {

// The numbers of the embedding's two masks. Other dropouts have sites from 0 up.
constexpr int64_t kWordSite = -1, kEmbeddingSite = -2;

struct Rate {
  uint32_t cut;  // of 2^32
  float scale;

  explicit Rate(double rate) {
    if (!(rate >= 0 && rate < 1)) throw std::invalid_argument("The dropout rate must be at least 0 and below 1.");
    cut = static_cast<uint32_t>(ldexp(rate, 32));
    scale = static_cast<float>(1 / (1 - rate));
  }
};

// A dropout mask that needs no memory: MurmurHash3's finaliser of the position, keyed before and in the middle.
struct Mask {
  uint32_t low, high, cut;

  TEXTSSL_INLINE Mask(const int64_t* seed, int64_t site, Rate rate) : cut(rate.cut) {
    uint64_t key = (seed ? static_cast<uint64_t>(*seed) : 0) + static_cast<uint64_t>(site) * 0x9E3779B97F4A7C15u;
    key = (key ^ (key >> 30)) * 0xBF58476D1CE4E5B9u;  // SplitMix64's finaliser
    key = (key ^ (key >> 27)) * 0x94D049BB133111EBu;
    key ^= key >> 31;
    low = static_cast<uint32_t>(key);
    high = static_cast<uint32_t>(key >> 32);
  }

  TEXTSSL_INLINE bool drops(int64_t position) const {
    uint32_t x = static_cast<uint32_t>(position) + low;
    x = (x ^ (x >> 16)) * 0x85EBCA6Bu + high;
    x = (x ^ (x >> 13)) * 0xC2B2AE35u;
    return (x ^ (x >> 16)) < cut;
  }
};

struct Dropout {
  const float *values, *gate;
  int64_t width;
  const int64_t* seed;
  int64_t site;
  Rate rate;
  const float* plus;
  float* out;

  TEXTSSL_INLINE void operator()(int64_t row, int first, int step) const {
    const Mask mask(seed, site, rate);
    const float* tested = gate ? gate : values;
    const float floor = gate ? 0.0f : NAN;  // nothing is at or below NaN, and a NaN input passes, to be seen in the loss
    const float scale = rate.scale;
    const int64_t end = (row + 1) * width;
    const bool adds = plus != nullptr;
    const float* added = adds ? plus : values;
    TEXTSSL_COLUMNS
    for (int64_t at = row * width + first; at < end; at += step) {
      const float kept = values[at] * (mask.drops(at) | (tested[at] <= floor) ? 0.0f : scale), sum = kept + added[at];
      out[at] = adds ? sum : kept;
    }
  }
};

struct Embedding {
  const int64_t *word, *group;
  int64_t width, positions;
  const int64_t* seed;
  Rate word_rate, rate;

  TEXTSSL_INLINE float kept(int64_t node) const { return Mask(seed, kWordSite, word_rate).drops(node) ? 0.0f : 1.0f; }
  TEXTSSL_INLINE int64_t word_row(int64_t node) const { return (word ? word[node] : node) * width; }
  TEXTSSL_INLINE int64_t position_of(int64_t node) const {
    return group[node] < 0 ? 0 : group[node] < positions ? group[node] : positions - 1;
  }
};

struct EmbedForward : Embedding {
  const float *table, *bias, *position, *extra;
  float* out;

  TEXTSSL_INLINE void operator()(int64_t node, int first, int step) const {
    const Mask mask(seed, kEmbeddingSite, rate);
    const int64_t row = node * width, end = width;
    // An absent term reads the word's row with the factor 0, which keeps branches out of the loop.
    const float* a = table + word_row(node);
    const float* b = bias ? bias : a;
    const float* c = position ? position + position_of(node) * width : a;
    const float* d = extra ? extra + row : a;
    const float of_a = kept(node), of_b = bias ? of_a : 0.0f, of_c = position != nullptr, of_d = extra != nullptr;
    const float scale = rate.scale;
    TEXTSSL_COLUMNS
    for (int64_t i = first; i < end; i += step)
      out[row + i] = (of_a * a[i] + of_b * b[i] + of_c * c[i] + of_d * d[i]) * (mask.drops(row + i) ? 0.0f : scale);
  }
};

struct EmbedBackward : Embedding {
  int64_t nodes;
  const float* grad;
  float *grad_table, *grad_bias, *grad_extra;  // the positions' rows follow the bias

  // Gives `target` the gradients of those of the kNodes nodes from `node` on whose bits are set in `chosen`.
  template <int kNodes, bool kAdds>
  TEXTSSL_INLINE void send(int64_t node, uint32_t chosen, int first, int step, float* target) const {
    if (kAdds && !chosen) return;
    const Mask mask(seed, kEmbeddingSite, rate);
    const int64_t row = node * width;
    const float *from = grad + row, scale = rate.scale;
    const int end = static_cast<int>(width);
    TEXTSSL_COLUMNS
    for (int i = first; i < end; i += step) {
      float sum = 0.0f;
      for (int k = 0; k < kNodes; ++k) {
        const bool counts = chosen >> k & 1;
        const int at = (counts ? k * end : 0) + i;  // a strip's last nodes may not exist
        sum += from[at] * (mask.drops(row + at) | !counts ? 0.0f : scale);
      }
      if constexpr (kAdds) {
        add_to(target + i, sum);
      } else {
        target[i] = sum;
      }
    }
  }

  // A bit for each node of the strip from `node` on for which `holds`.
  template <class Predicate>
  TEXTSSL_INLINE uint32_t those(int64_t node, int first, int step, Predicate holds) const {
    float bits = 0.0f;
    for (int k = first; k < kStrip && node + k < nodes; k += step) bits += static_cast<float>(holds(node + k) << k);
    return static_cast<uint32_t>(row_sum(bits));
  }

  // Every node adds to the bias and to one of a few positions. So that their additions do not queue up on a GPU,
  // the nodes of a strip share out those rows, and each adds the sum over the strip.
  TEXTSSL_INLINE void operator()(int64_t node, int first, int step) const {
    if (node < nodes) {
      if (word) {
        send<1, true>(node, kept(node) != 0.0f, first, step, grad_table + word_row(node));
      } else {
        send<1, false>(node, kept(node) != 0.0f, first, step, grad_table + word_row(node));
      }
      if (grad_extra) send<1, false>(node, 1, first, step, grad_extra + node * width);
    }
    const int64_t strip = node - node % kStrip;
    for (int64_t shared = node % kStrip; shared <= positions; shared += kStrip) {
      const auto adds = [&](int64_t each) { return shared ? position_of(each) == shared - 1 : kept(each) != 0.0f; };
      send<kStrip, true>(strip, those(strip, first, step, adds), first, step, grad_bias + shared * width);
    }
  }
};

// With a gate, a further row for each column sums the bias's gradient over the graphs.
struct ReadoutBackward {
  const float *feat, *logit;
  int64_t nodes, width;
  const int64_t* graph_ptr;
  int64_t graphs;
  const int32_t* winner;
  const float *slope, *grad;
  float *grad_feat, *grad_logit, *grad_bias;

  TEXTSSL_INLINE void operator()(int64_t node, int first, int step) const {
    if (node >= nodes) return sum_bias(node - nodes, first, step);
    const int64_t graph = count_up_to(graph_ptr, graphs + 1, node) - 1, row = node * width, end = width;
    if (graph < 0 || graph == graphs) {
      for (int64_t i = first; i < end; i += step) grad_feat[row + i] = 0.0f;
      for (int64_t i = first; logit && i < end; i += step) grad_logit[row + i] = 0.0f;
    } else if (!logit) {
      for (int64_t i = first; i < end; i += step) grad_feat[row + i] = grad[graph * width + i];
    } else {
      const float *of_mean = grad + graph * 2 * width, *of_peak = of_mean + width;
      const int32_t *best = winner + graph * width, local = static_cast<int32_t>(node - graph_ptr[graph]);
      const float share = 1.0f / static_cast<float>(graph_ptr[graph + 1] - graph_ptr[graph]);
      TEXTSSL_COLUMNS
      for (int64_t i = first; i < end; i += step) {
        const float value = feat[row + i], gate = sigmoid(logit[row + i]);
        const float gated = (of_mean[i] * share + of_peak[i] * (best[i] == local ? 1.0f : 0.0f)) * gate;
        grad_feat[row + i] = gated;
        grad_logit[row + i] = gated * value * (1.0f - gate);
      }
    }
  }

  TEXTSSL_INLINE void sum_bias(int64_t column, int first, int step) const {
    float sum = 0.0f;
    for (int64_t half = first; half < 2 * graphs; half += step)
      sum += grad[half * width + column] * slope[half * width + column];
    sum = row_sum(sum);
    if (first == 0) grad_bias[column] = sum;
  }
};

struct GatherBatch {
  const int64_t *plan, *step;
  int64_t graphs, nodes, edges;
  const int32_t *word, *sentence, *src, *dst;
  const float* corpus_weight;
  int64_t *graph_ptr, *node_fields, *ends;
  float* weight;

  TEXTSSL_INLINE void operator()(int64_t i) const {
    const int64_t slots = graphs + 1;
    const int64_t *node_ptr = plan + *step * 4 * slots, *edge_ptr = node_ptr + slots;
    const int64_t *node_start = edge_ptr + slots, *edge_start = node_start + slots;
    if (i < slots) graph_ptr[i] = node_ptr[i];
    if (i < nodes) {
      const int64_t graph = count_up_to(node_ptr, slots, i) - 1;
      const bool real = graph < graphs;
      const int64_t at = real ? node_start[graph] + i - node_ptr[graph] : 0;
      node_fields[i] = at;
      node_fields[nodes + i] = real ? word[at] : 0;
      node_fields[2 * nodes + i] = real ? sentence[at] : 0;
    }
    if (i < edges) {
      const int64_t graph = count_up_to(edge_ptr, slots, i) - 1;
      const bool real = graph < graphs;
      const int64_t at = real ? edge_start[graph] + i - edge_ptr[graph] : 0;
      ends[i] = real ? node_ptr[graph] + src[at] : -1;
      ends[edges + i] = real ? node_ptr[graph] + dst[at] : -1;
      weight[i] = real ? corpus_weight[at] : 0.0f;
    }
  }
};

}  // namespace

void dropout(const float* values, const float* gate, int64_t nodes, int64_t width, const int64_t* seed, int64_t site,
             double rate, const float* plus, float* out, const Where& where) {
  for_each_row(where, nodes, width, Dropout{values, gate, width, seed, site, Rate(rate), plus, out});
}

void embed_forward(const int64_t* word, const int64_t* group, int64_t nodes, int64_t width, int64_t positions,
                   const int64_t* seed, double word_rate, double rate, const float* table, const float* bias,
                   const float* position, const float* extra, float* out, const Where& where) {
  const Embedding embedding{word, group, width, positions, seed, Rate(word_rate), Rate(rate)};
  for_each_row(where, nodes, width, EmbedForward{embedding, table, bias, position, extra, out});
}

void embed_backward(const int64_t* word, const int64_t* group, int64_t nodes, int64_t width, int64_t positions,
                    const int64_t* seed, double word_rate, double rate, int64_t words, const float* grad,
                    float* grad_rows, float* grad_extra, const Where& where) {
  const Embedding embedding{word, group, width, positions, seed, Rate(word_rate), Rate(rate)};
  const int64_t stored = word ? 0 : nodes;  // the rows that one node has to itself
  clear(where, grad_rows + stored * width, (words + 1 + positions - stored) * width);
  for_each_row_adding(where, (nodes + kStrip - 1) / kStrip * kStrip, width,
                      EmbedBackward{embedding, nodes, grad, grad_rows, grad_rows + words * width, grad_extra});
}

void readout_backward(const float* feat, const float* logit, int64_t nodes, int64_t width, const int64_t* graph_ptr,
                      int64_t graphs, const int32_t* winner, const float* slope, const float* grad, float* grad_feat,
                      float* grad_logit, float* grad_bias, const Where& where) {
  for_each_row(where, nodes + (logit ? width : 0), width,
               ReadoutBackward{feat, logit, nodes, width, graph_ptr, graphs, winner, slope, grad, grad_feat, grad_logit,
                               grad_bias});
}

void gather_batch(const int64_t* plan, const int64_t* step, int64_t graphs, int64_t nodes, int64_t edges,
                  const int32_t* corpus_word, const int32_t* corpus_sentence, const int32_t* corpus_src,
                  const int32_t* corpus_dst, const float* corpus_weight, int64_t* graph_ptr, int64_t* node_fields,
                  int64_t* ends, float* weight, const Where& where) {
  const int64_t longest = nodes > edges ? nodes : edges;
  for_each_index(where, longest > graphs ? longest : graphs + 1,
                 GatherBatch{plan, step, graphs, nodes, edges, corpus_word, corpus_sentence, corpus_src, corpus_dst,
                             corpus_weight, graph_ptr, node_fields, ends, weight});
}

}  // namespace textssl
