// The kernels of common/scores.h.
#include "../common/scores.h"

#include <cmath>
#include <numeric>

#include "cloned.h"
#include "features.h"

namespace textssl {
namespace {

constexpr int64_t kPartNodes = 256;  // fixed, so that no sum depends on the number of threads

float dot(const float* a, const float* b, int64_t count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

void add_multiple(float* to, float factor, const float* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += factor * values[i];
}

// out [rows, F] = the sum of first[row] * pair[0] and second[row] * pair[1], where pair is [2, F].
TEXTSSL_CLONED void combine(const float* first, const float* second, int64_t rows, const float* pair, int64_t width,
                            float* out) {
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t i = 0; i < width; ++i) out[row * width + i] = first[row] * pair[i] + second[row] * pair[width + i];
}

// first and second [rows] = the dot products of the matrix's rows with pair[0] and pair[1].
TEXTSSL_CLONED void project(const float* matrix, int64_t rows, const float* pair, int64_t width, float* first,
                            float* second) {
  for (int64_t row = 0; row < rows; ++row) {
    first[row] = dot(matrix + row * width, pair, width);
    second[row] = dot(matrix + row * width, pair + width, width);
  }
}

// pair [2, F] = the sums of the matrix's rows, weighted by first and by second.
TEXTSSL_CLONED void weigh(const float* first, const float* second, int64_t rows, const float* matrix, int64_t width,
                          float* pair) {
  std::fill_n(pair, 2 * width, 0.0f);
  for (int64_t row = 0; row < rows; ++row) {
    add_multiple(pair, first[row], matrix + row * width, width);
    add_multiple(pair + width, second[row], matrix + row * width, width);
  }
}

std::vector<float> folded(const float* attention, const float* weight, int64_t width) {
  std::vector<float> pair(2 * width);
  weigh(attention, attention + width, width, weight, width, pair.data());
  return pair;
}

// A NaN stays NaN.
double inverse_length(double squares) { return squares == 0 ? 0 : 1 / std::sqrt(squares); }

// One node's query and key before they are scaled.
struct Node {
  const float *feat, *mapped;
  int64_t width;

  double key(int64_t i) const { return static_cast<double>(feat[i]) + mapped[width + i]; }
  double query(int64_t i) const { return key(i) + mapped[i]; }
};

TEXTSSL_CLONED void directions(Node node, double length, int spare, float* query, float* key) {
  const int64_t width = node.width;
  double query_squares = 0, key_squares = 0;
#pragma omp simd reduction(+ : query_squares, key_squares)
  for (int64_t i = 0; i < width; ++i) {
    query_squares += node.query(i) * node.query(i);
    key_squares += node.key(i) * node.key(i);
  }
  const double to_query = length * inverse_length(query_squares), to_key = length * inverse_length(key_squares);
#pragma omp simd
  for (int64_t i = 0; i < width; ++i) {
    query[i] = node.query(i) * to_query;
    key[i] = node.key(i) * to_key;
  }
  for (int64_t i = width; i < width + spare; ++i) query[i] = key[i] = 0;
  if (key_squares == 0) key[width] = length;
}

// Returns the node's share of log_scale's gradient.
TEXTSSL_CLONED float directions_gradient(Node node, double length, const float* grad_query, const float* grad_key,
                                         float* grad_feat, float* grad_mapped) {
  const int64_t width = node.width;
  double query_squares = 0, key_squares = 0, query_dot = 0, key_dot = 0;
#pragma omp simd reduction(+ : query_squares, key_squares, query_dot, key_dot)
  for (int64_t i = 0; i < width; ++i) {
    const double query = node.query(i), key = node.key(i);
    query_squares += query * query, query_dot += query * grad_query[i];
    key_squares += key * key, key_dot += key * grad_key[i];
  }
  const double to_query = inverse_length(query_squares), to_key = inverse_length(key_squares);
  // The gradients' parts along their own vectors, which change only the length.
  const double query_along = query_dot * to_query, key_along = key_dot * to_key;
#pragma omp simd
  for (int64_t i = 0; i < width; ++i) {
    const double of_query = length * to_query * (grad_query[i] - node.query(i) * (to_query * query_along));
    const double of_key = length * to_key * (grad_key[i] - node.key(i) * (to_key * key_along));
    grad_mapped[i] = of_query;
    grad_mapped[width + i] = grad_feat[i] = of_query + of_key;
  }
  return length / 2 * (query_along + (key_squares == 0 ? grad_key[width] : key_along));
}

}  // namespace

void attention_forward(const float* feat, const float* attention, const float* weight, int64_t nodes, int64_t width,
                       float* query, float* key, const Where& where) {
  const std::vector<float> pair = folded(attention, weight, width);
  in_parts(where, nodes, nodes * width, [&](int64_t begin, int64_t end) {
    project(feat + begin * width, end - begin, pair.data(), width, query + begin, key + begin);
  });
}

void attention_backward(const float* feat, const float* attention, const float* weight, int64_t nodes, int64_t width,
                        const float* grad_query, const float* grad_key, float* scratch, float* grad_feat,
                        float* grad_attention, float* grad_weight, const Where& where) {
  const std::vector<float> pair = folded(attention, weight, width);
  const int64_t parts = (nodes + kPartNodes - 1) / kPartNodes;
  in_parts(where, parts, nodes * width, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t first = part * kPartNodes, rows = std::min(kPartNodes, nodes - first);
      combine(grad_query + first, grad_key + first, rows, pair.data(), width, grad_feat + first * width);
      weigh(grad_query + first, grad_key + first, rows, feat + first * width, width, scratch + part * 2 * width);
    }
  });
  std::vector<float> grad_pair(2 * width);
  for (int64_t part = 0; part < parts; ++part) add_multiple(grad_pair.data(), 1, scratch + part * 2 * width, 2 * width);
  combine(attention, attention + width, width, grad_pair.data(), width, grad_weight);
  project(weight, width, grad_pair.data(), width, grad_attention, grad_attention + width);
}

void directions_forward(const float* feat, const float* mapped, const float* log_scale, int64_t nodes, int64_t width,
                        double factor, int spare, float* query, float* key, const Where& where) {
  const double length = std::sqrt(factor * std::exp(*log_scale));
  in_parts(where, nodes, 2 * nodes * width, [&](int64_t begin, int64_t end) {
    for (int64_t v = begin; v < end; ++v) {
      const int64_t row = v * (width + spare);
      directions({feat + v * width, mapped + 2 * v * width, width}, length, spare, query + row, key + row);
    }
  });
}

void directions_backward(const float* feat, const float* mapped, const float* log_scale, int64_t nodes, int64_t width,
                         double factor, int spare, const float* grad_query, const float* grad_key, float* scratch,
                         float* grad_feat, float* grad_mapped, float* grad_log_scale, const Where& where) {
  const double length = std::sqrt(factor * std::exp(*log_scale));
  in_parts(where, nodes, 2 * nodes * width, [&](int64_t begin, int64_t end) {
    for (int64_t v = begin; v < end; ++v) {
      const int64_t row = v * (width + spare);
      scratch[v] = directions_gradient({feat + v * width, mapped + 2 * v * width, width}, length, grad_query + row,
                                       grad_key + row, grad_feat + v * width, grad_mapped + 2 * v * width);
    }
  });
  *grad_log_scale = std::accumulate(scratch, scratch + nodes, 0.0);
}

}  // namespace textssl
