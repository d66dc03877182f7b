// The kernels that a model runs between its matrix products. The CPU and the CUDA module each define all of them.
// Matrices are row-major float32. N counts nodes, F features, E edges and B graphs.
// A batch may be padded: nodes after graph_ptr[B] belong to no graph, and an edge (-1, -1) is no edge.
#pragma once

#include <stdint.h>

#include <vector>

namespace textssl {

// Where a kernel runs. Each module defines it: a number of threads, or a GPU and its stream.
struct Where;

struct EdgeList {
  const int64_t* src;  // [E]
  const int64_t* dst;  // [E]
  const float* weight;  // [E]
  float* grad_weight;   // [E], written by the backward pass unless null
  int64_t count;
};

struct Parameter {
  float* values;
  const float* gradient;
  int64_t size;
};

// A sum over many items is taken in at most this many parts, whose number depends on the items alone.
constexpr int64_t kMostParts = 128;

struct Tally {
  float sum, count;
};

// out[v] = feat[v], followed for each kind by the sum over u -> v of weight * feat[u] / sqrt(degree[u] * degree[v]).
// The first kind also has v itself, and degree = 1 + the weighted in-degree over all kinds.
// Reads feat [N, F]. Writes out [N, (1 + kinds) F], and into saved [N] what the backward pass needs of the degrees.
void gather_forward(const float* feat, int64_t nodes, int64_t width, const std::vector<EdgeList>& kinds, float* saved,
                    float* out, const Where& where);
void gather_backward(const float* feat, int64_t nodes, int64_t width, const std::vector<EdgeList>& kinds,
                     const float* saved, const float* grad, float* grad_feat, const Where& where);

// out = values * mask / (1 - rate) + plus, all [N, F]. With `gate`, an element passes only where that is positive.
// The mask depends on *seed, `site` and the element's position alone, so the backward pass is the same call.
// `gate` and `plus` may be null.
void dropout(const float* values, const float* gate, int64_t nodes, int64_t width, const int64_t* seed, int64_t site,
             double rate, const float* plus, float* out, const Where& where);

// out[v] = dropout(kept[v] * (table[word[v]] + bias) + position[min(group[v], positions - 1)] + extra[v]), of shape
// [N, F], where kept[v] is 0 with the chance word_rate. A null `word` means word[v] = v.
// `bias`, `position` and `extra` may be null.
void embed_forward(const int64_t* word, const int64_t* group, int64_t nodes, int64_t width, int64_t positions,
                   const int64_t* seed, double word_rate, double rate, const float* table, const float* bias,
                   const float* position, const float* extra, float* out, const Where& where);
// Writes grad_rows [words + 1 + positions, F], the gradients of `table`, `bias` and `position`.
// Writes grad_extra unless it is null.
void embed_backward(const int64_t* word, const int64_t* group, int64_t nodes, int64_t width, int64_t positions,
                    const int64_t* seed, double word_rate, double rate, int64_t words, const float* grad,
                    float* grad_rows, float* grad_extra, const Where& where);

// out[b] = the mean, then the maximum, of feat * sigmoid(logit) over graph b's nodes, or zeros for an empty graph.
// Reads feat and logit [N, F]. Writes out [B, 2 F], and for the backward pass winner [B, F], the first node of the
// graph with each maximum, and slope [B, 2 F], the derivative of out by a bias that is added to every node's logit.
// With a null logit, out [B, F] is the sum of feat.
void readout_forward(const float* feat, const float* logit, int64_t nodes, int64_t width, const int64_t* graph_ptr,
                     int64_t graphs, int32_t* winner, float* slope, float* out, const Where& where);
// Writes grad_feat, and with a logit also grad_logit [N, F] and its sum over the nodes, grad_bias [F].
void readout_backward(const float* feat, const float* logit, int64_t nodes, int64_t width, const int64_t* graph_ptr,
                      int64_t graphs, const int32_t* winner, const float* slope, const float* grad, float* grad_feat,
                      float* grad_logit, float* grad_bias, const Where& where);

// The two losses write one value, and its derivative by their first argument. `scratch` has 2 kMostParts floats.

// With p = sigmoid(logit[e]), the mean of -p log p over the edges whose src is not their dst, or 0 if there are none.
void mean_entropy(const float* logit, const int64_t* src, const int64_t* dst, int64_t edges, float* scratch,
                  float* value, float* derivative, const Where& where);

// The sum over the rows b and classes c of -weight[b] * wanted[b, c] * log_softmax(logits[b] - shift)[c].
// constants [3, classes] holds the shift, what is wanted of a row's class target[b], and what of the other classes.
// Each row of `wanted` must add up to 1.
void cross_entropy(const float* logits, const int64_t* target, const float* weight, const float* constants,
                   int64_t rows, int64_t classes, float* scratch, float* value, float* derivative, const Where& where);

// One step of Adam. The first `decayed` of the P parameters take rates[0] and the L2 penalty `decay`, and the others
// rates[1]. `means`, `squares` and `averages` hold all parameters' elements one after another. Unless it is null,
// `averages` moves towards the new parameters by the share rates[2]. steps [P] counts, and factors [2 P] is scratch.
// It appends *loss to `losses` at *counter, which it advances, and sets *failed if that loss is not finite.
// Nothing else changes while *failed or *overflow is set. `overflow` may be null.
void adam_step(const std::vector<Parameter>& parameters, int64_t decayed, double decay, const float* rates,
               const float* loss, const float* overflow, float* failed, float* losses, int64_t* counter, float* steps,
               float* factors, float* means, float* squares, float* averages, const Where& where);

// Copies the documents of training step *step from a packed corpus into a padded batch.
// plan [steps, 4, B + 1] has each step's graph_ptr, its edge offsets, and where each document's nodes and edges start
// in the corpus. For documents of 2 and 3 nodes that start at 40 and 7, with N = 6:
//   graph_ptr = 0 2 5      node = 40 41 7 8 9 0
// Writes graph_ptr [B + 1], node_fields [3, N] (node, word, sentence), ends [2, E] (src, dst) and weight [E].
void gather_batch(const int64_t* plan, const int64_t* step, int64_t graphs, int64_t nodes, int64_t edges,
                  const int32_t* corpus_word, const int32_t* corpus_sentence, const int32_t* corpus_src,
                  const int32_t* corpus_dst, const float* corpus_weight, int64_t* graph_ptr, int64_t* node_fields,
                  int64_t* ends, float* weight, const Where& where);

}  // namespace textssl
