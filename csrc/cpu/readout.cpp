// readout_forward of common/features.h: out[b] = [mean | max] over graph b's nodes of feat * sigmoid(logit).
#include <stdexcept>

#include "../common/features_sigmoid.h"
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

TEXTSSL_CLONED void pool_graph(const float* feat, const float* logit, int64_t rows, int64_t width, int32_t* winner,
                               float* mean_slope, float* mean) {
  float *peak = mean + width, *peak_slope = mean_slope + width;
  std::fill_n(mean, 2 * width, 0.0f);
  std::fill_n(mean_slope, 2 * width, 0.0f);
  std::fill_n(winner, width, 0);
  if (rows == 0) return;
  std::fill_n(peak, width, -INFINITY);
  for (int32_t row = 0; row < rows; ++row) {
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) {
      const float gate = sigmoid(logit[row * width + i]), value = feat[row * width + i] * gate;
      const bool higher = value > peak[i];
      mean[i] += value;
      mean_slope[i] += value * (1.0f - gate);
      winner[i] = higher ? row : winner[i];
      peak[i] = higher ? value : peak[i];
    }
  }
  for (int64_t i = 0; i < width; ++i) {
    mean[i] /= static_cast<float>(rows);
    mean_slope[i] /= static_cast<float>(rows);
    peak_slope[i] = peak[i] * (1.0f - sigmoid(logit[winner[i] * width + i]));
  }
}

}  // namespace

void readout_forward(const float* feat, const float* logit, int64_t nodes, int64_t width, const int64_t* graph_ptr,
                     int64_t graphs, int32_t* winner, float* slope, float* out, const Where& where) {
  if (graphs < 0 || graph_ptr[0] != 0 || graph_ptr[graphs] > nodes || !std::is_sorted(graph_ptr, graph_ptr + graphs + 1))
    throw std::invalid_argument("graph_ptr must rise from 0 to at most the number of nodes.");
  in_parts(where, graphs, nodes * width, [&](int64_t begin, int64_t end) {
    for (int64_t g = begin; g < end; ++g) {
      const int64_t first = graph_ptr[g] * width, rows = graph_ptr[g + 1] - graph_ptr[g];
      if (logit) {
        pool_graph(feat + first, logit + first, rows, width, winner + g * width, slope + g * 2 * width,
                   out + g * 2 * width);
      } else {
        sum_graph(feat + first, rows, width, out + g * width);
      }
    }
  });
}

}  // namespace textssl
