// gather_forward and gather_backward of common/features.h:
//   out[v] = [feat[v] | norm[v]^2 feat[v] + sum over static u -> v | sum over learned u -> v]
// where an edge adds weight * norm[u] * norm[v] * feat[u]. Reads feat [N, F], and writes out [N, 2 F or 3 F].
#include <cmath>
#include <stdexcept>

#include "cloned.h"
#include "features.h"
#include "lanes.h"

namespace textssl {
namespace {

using cpu::Term;

// For each output row, the rows that sum to it. Each sum has one writer and a fixed order, so it is deterministic.
struct Sums {
  std::vector<int64_t> ptr;
  std::vector<Term> terms;

  // each(emit) calls emit(row, offset, factor) for every term. It runs twice: to count, then to fill.
  template <class Each>
  Sums(int64_t rows, Each each) : ptr(rows + 2) {
    each([&](int64_t row, int64_t, float) { ++ptr[row + 2]; });
    for (int64_t row = 0; row < rows; ++row) ptr[row + 2] += ptr[row + 1];
    terms.resize(ptr.back());
    each([&](int64_t row, int64_t offset, float factor) { terms[ptr[row + 1]++] = {offset, factor}; });
  }
};

void sum_rows(const Sums& sums, const float* in, int64_t width, int64_t begin, int64_t end, float* out) {
  cpu::lanes().dense->sum_rows(sums.ptr.data() + begin, sums.terms.data(), end - begin, in, width, out + begin * width);
}

TEXTSSL_CLONED void weight_gradients(EdgeList edges, const float* feat, const float* norm, const float* grad,
                                     int64_t width, int64_t stride, int64_t begin, int64_t end) {
  for (int64_t e = begin; e < end; ++e) {
    edges.grad_weight[e] = 0;
    if (edges.dst[e] < 0) continue;
    const float *a = feat + edges.src[e] * width, *b = grad + edges.dst[e] * stride;
    float dot = 0;
#pragma omp simd reduction(+ : dot)
    for (int64_t i = 0; i < width; ++i) dot += a[i] * b[i];
    edges.grad_weight[e] = dot * norm[edges.src[e]] * norm[edges.dst[e]];
  }
}

void check_edges(const std::vector<EdgeList>& kinds, int64_t nodes) {
  for (const EdgeList& edges : kinds)
    for (int64_t e = 0; e < edges.count; ++e)
      if (std::max<uint64_t>(edges.src[e], edges.dst[e]) >= static_cast<uint64_t>(nodes) &&
          (edges.src[e] != -1 || edges.dst[e] != -1))
        throw std::invalid_argument("An edge names a node that has no features. Give a row for each node.");
}

// Calls visit(block, dst, src, factor) for each entry of the linear map from feat to the blocks of out.
template <class Visit>
void each_entry(int64_t nodes, const std::vector<EdgeList>& kinds, const float* norm, Visit visit) {
  for (int64_t v = 0; v < nodes; ++v) {
    visit(0, v, v, 1.0f);
    visit(1, v, v, norm[v] * norm[v]);
  }
  for (size_t kind = 0; kind < kinds.size(); ++kind) {
    const auto [src, dst, weight, grad_weight, count] = kinds[kind];
    for (int64_t e = 0; e < count; ++e)
      if (dst[e] >= 0) visit(kind + 1, dst[e], src[e], weight[e] * norm[src[e]] * norm[dst[e]]);
  }
}

}  // namespace

void gather_forward(const float* feat, int64_t nodes, int64_t width, const std::vector<EdgeList>& kinds, float* norm,
                    float* out, const Where& where) {
  const int64_t blocks = 1 + kinds.size();
  check_edges(kinds, nodes);
  std::fill_n(norm, nodes, 1.0f);
  for (const EdgeList& edges : kinds)
    for (int64_t e = 0; e < edges.count; ++e)
      if (edges.dst[e] >= 0) norm[edges.dst[e]] += edges.weight[e];
  for (int64_t v = 0; v < nodes; ++v) norm[v] = 1 / std::sqrt(norm[v]);
  const Sums sums(nodes * blocks, [&](auto emit) {
    each_entry(nodes, kinds, norm, [&](int64_t block, int64_t dst, int64_t src, float factor) {
      emit(dst * blocks + block, src * width, factor);
    });
  });
  in_parts(where, nodes * blocks, sums.terms.size() * width,
           [&](int64_t begin, int64_t end) { sum_rows(sums, feat, width, begin, end, out); });
}

void gather_backward(const float* feat, int64_t nodes, int64_t width, const std::vector<EdgeList>& kinds,
                     const float* norm, const float* grad, float* grad_feat, const Where& where) {
  const int64_t blocks = 1 + kinds.size();
  check_edges(kinds, nodes);
  const Sums sums(nodes, [&](auto emit) {
    each_entry(nodes, kinds, norm, [&](int64_t block, int64_t dst, int64_t src, float factor) {
      emit(src, (dst * blocks + block) * width, factor);
    });
  });
  in_parts(where, nodes, sums.terms.size() * width,
           [&](int64_t begin, int64_t end) { sum_rows(sums, grad, width, begin, end, grad_feat); });
  for (size_t kind = 0; kind < kinds.size(); ++kind) {
    if (!kinds[kind].grad_weight) continue;
    in_parts(where, kinds[kind].count, kinds[kind].count * width, [&](int64_t begin, int64_t end) {
      weight_gradients(kinds[kind], feat, norm, grad + (kind + 1) * width, width, blocks * width, begin, end);
    });
  }
}

}  // namespace textssl
