// TextSSL's network, for prediction: the twin of network.py and pairs.py in dgl_textssl/classifiers/textssl.
// tests/classifiers/test_two_paths.py holds them together. F counts the hidden features.
#pragma once

#include <optional>

#include "buffer.h"
#include "dense.h"

namespace textssl::cpu {

// A dimension that consists of `parts` vectors of `size` features. In memory each part is padded with zeros.
struct Axis {
  int64_t size, parts = 1;

  int64_t count() const { return size * parts; }
  int64_t padded() const { return place(count()); }
  int64_t place(int64_t index) const {
    return index / size * ((size + kWidestVector - 1) / kWidestVector * kWidestVector) + index % size;
  }
};

// Row-major, with a padded width. New elements are left uninitialised.
class Matrix {
 public:
  Matrix(int64_t rows = 0, int64_t width = 0) : rows(rows), width(width), lines_(rows * width / kWidestVector) {}

  float* operator[](int64_t row) { return reinterpret_cast<float*>(lines_.data()) + row * width; }
  const float* operator[](int64_t row) const { return reinterpret_cast<const float*>(lines_.data()) + row * width; }

  int64_t rows, width;

 private:
  struct alignas(kWidestVector * sizeof(float)) Line {
    float values[kWidestVector];
  };
  Buffer<Line> lines_;
};

// The weight is [inputs, outputs]. The bias has one row, or none.
struct Linear {
  Matrix weight, bias;
};

// A JointConv and the selector before it.
struct Layer {
  Linear near, far;   // [W1 | W2], and W3
  Linear compare;     // for pairs
  Linear query, key;  // of top-k, with the identity added
  float scale = 1, gate = 1;
  Matrix attention;  // [2, F] of the sampler, already multiplied by its weight
  uint64_t salt = 0;
  int64_t skip_from = 0;
};

struct Network {
  Axis hidden, pooled, classes;
  bool pairs, residual;
  int k;  // 0 for the sampler
  double temperature, threshold;
  std::optional<Linear> project;  // without it, the inputs are a word's first features already
  std::optional<Linear> context, gate;
  std::vector<float> context_mean, context_scale;
  Matrix position;            // may have no rows
  std::vector<Layer> layers;  // the first has no selector
  Linear combine, classify;
};

// A PackedCorpus of dgl_textssl/graphs/packed.py, and an input for each of its words.
struct Corpus {
  int64_t documents, words, input_width;
  const float* inputs;
  const int64_t *node_ptr, *edge_ptr;
  const int32_t *word, *sentence, *src, *dst;
  const float* weight;
  const uint16_t* context;  // float16
};

// Its nodes count through the corpus, and its layer from 1.
struct LearnedEdge {
  int64_t layer, dst, src;
  float score;
};

// Writes logits [samples, classes] and vectors [samples, pooled]. Unless `edges` is null, it gets all learned ones.
void predict(const Network&, const Corpus&, int threads, float* logits, float* vectors,
             std::vector<LearnedEdge>* edges);

}  // namespace textssl::cpu
