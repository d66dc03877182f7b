// readout_forward of common/features.h: out[b] = [mean | max] over graph b's nodes of feat * gate.
#include <stdexcept>

#include "cloned.h"
#include "features.h"

namespace textssl {
namespace {

TEXTSSL_CLONED void sum_graph(const float* feat, int64_t rows, int64_t width, float* total) {
  std::fill_n(total, width, 0.0f);
  for (int64_t row = 0; row < rows; ++row) {
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) total[i] += feat[row * width + i];
  }
}

TEXTSSL_CLONED void pool_graph(const float* feat, const float* gate, int64_t rows, int64_t width, float* mean,
                               float* peak, int32_t* winner) {
  for (int64_t i = 0; i < width; ++i) mean[i] = peak[i] = rows ? feat[i] * gate[i] : 0.0f;
  std::fill_n(winner, width, 0);
  for (int32_t row = 1; row < rows; ++row) {
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) {
      const float value = feat[row * width + i] * gate[row * width + i];
      const bool higher = value > peak[i];
      mean[i] += value;
      winner[i] = higher ? row : winner[i];
      peak[i] = higher ? value : peak[i];
    }
  }
  for (int64_t i = 0; rows && i < width; ++i) mean[i] /= static_cast<float>(rows);
}

}  // namespace

void readout_forward(const float* feat, const float* gate, int64_t nodes, int64_t width, const int64_t* graph_ptr,
                     int64_t graphs, float* out, int32_t* winner, const Where& where) {
  if (graphs < 0 || graph_ptr[0] != 0 || graph_ptr[graphs] > nodes || !std::is_sorted(graph_ptr, graph_ptr + graphs + 1))
    throw std::invalid_argument("graph_ptr must rise from 0 to at most the number of nodes.");
  in_parts(where, graphs, nodes * width, [&](int64_t begin, int64_t end) {
    for (int64_t g = begin; g < end; ++g) {
      const int64_t first = graph_ptr[g] * width, rows = graph_ptr[g + 1] - graph_ptr[g];
      if (gate) {
        pool_graph(feat + first, gate + first, rows, width, out + g * 2 * width, out + (g * 2 + 1) * width,
                   winner + g * width);
      } else {
        sum_graph(feat + first, rows, width, out + g * width);
      }
    }
  });
}

}  // namespace textssl
