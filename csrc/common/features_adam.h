// adam_step of features.h, written once for both devices with the loops that elementwise.h lists. At step t, with
// g = gradient + decay * parameter:
//   mean += (1 - beta1) (g - mean)      square += (1 - beta2) (g^2 - square)
//   parameter -= rate / (1 - beta1^t) * mean / (sqrt(square / (1 - beta2^t)) + epsilon)
#pragma once

#include <algorithm>

#include "features.h"
#include "portable.h"

namespace textssl {
namespace {

constexpr float kMeanShare = 0.1f, kSquareShare = 0.001f, kEpsilon = 1e-8f;  // 1 - beta1, 1 - beta2, as in torch
constexpr int kTensorsInLaunch = 64;  // a launch has 4 KB for its arguments

struct Guard {
  float* failed;
  const float* overflow;

  TEXTSSL_INLINE bool skips() const { return *failed != 0.0f || (overflow && *overflow != 0.0f); }
};

// An index is a tensor. This pass is apart, since every thread of the next one reads what it writes.
struct AdamBegin : Guard {
  const float *loss, *rates;
  int64_t decayed;
  float *steps, *factors, *losses;
  int64_t* counter;

  TEXTSSL_INLINE void operator()(int64_t tensor) const {
    const bool finite = fabsf(*loss) < INFINITY;
    if (tensor == 0) {
      losses[(*counter)++] = *loss;
      if (!finite) *failed = 1.0f;
    }
    if (!finite || skips()) return;  // in this order, so that no thread reads `failed` while it is written
    const float step = steps[tensor] += 1.0f;
    factors[2 * tensor] = rates[tensor >= decayed] / -expm1f(step * log1pf(-kMeanShare));
    factors[2 * tensor + 1] = 1.0f / sqrtf(-expm1f(step * log1pf(-kSquareShare)));
  }
};

// A row is kSpan elements of one tensor. The tensors' addresses are the launch's arguments, which a CUDA graph keeps.
struct AdamUpdate : Guard {
  const float *factors, *average_weight;
  float *means, *squares, *averages;
  float decay;
  int64_t decayed, tensors;
  float* parameters[kTensorsInLaunch];
  const float* gradients[kTensorsInLaunch];
  int64_t element_ptr[kTensorsInLaunch + 1], row_ptr[kTensorsInLaunch + 1];

  TEXTSSL_INLINE void operator()(int64_t row, int first, int step) const {
    if (skips()) return;
    if (averages) {
      update<true>(row, first, step);
    } else {
      update<false>(row, first, step);
    }
  }

  template <bool kAverages>
  TEXTSSL_INLINE void update(int64_t row, int first, int step) const {
    const int64_t tensor = count_up_to(row_ptr, tensors, row) - 1, offset = element_ptr[tensor];
    const int64_t begin = (row - row_ptr[tensor]) * kSpan, size = element_ptr[tensor + 1] - offset;
    const int64_t end = begin + kSpan < size ? begin + kSpan : size;
    const float rate = factors[2 * tensor], unbias = factors[2 * tensor + 1], weight = *average_weight;
    const float penalty = tensor < decayed ? decay : 0.0f;
    const float* gradient = gradients[tensor];
    float *parameter = parameters[tensor], *mean = means + offset, *square = squares + offset;
    float* average = kAverages ? averages + offset : nullptr;
    TEXTSSL_COLUMNS
    for (int64_t i = begin + first; i < end; i += step) {
      const float g = gradient[i] + penalty * parameter[i], old_average = kAverages ? average[i] : 0.0f;
      const float m = mean[i] + kMeanShare * (g - mean[i]), v = square[i] + kSquareShare * (g * g - square[i]);
      const float moved = parameter[i] - rate * m / (sqrtf(v) * unbias + kEpsilon);
      mean[i] = m;
      square[i] = v;
      parameter[i] = moved;
      if constexpr (kAverages) average[i] = old_average + weight * (moved - old_average);
    }
  }
};

}  // namespace

void adam_step(const std::vector<Parameter>& parameters, int64_t decayed, double decay, const float* rates,
               const float* loss, const float* overflow, float* failed, float* losses, int64_t* counter, float* steps,
               float* factors, float* means, float* squares, float* averages, const Where& where) {
  const int64_t count = static_cast<int64_t>(parameters.size());
  const Guard guard{failed, overflow};
  for_each_index(where, count, AdamBegin{guard, loss, rates, decayed, steps, factors, losses, counter});
  for (int64_t done = 0, offset = 0; done < count; done += kTensorsInLaunch) {
    const int64_t tensors = std::min<int64_t>(count - done, kTensorsInLaunch);
    AdamUpdate update{guard, factors + 2 * done, rates + 2, means, squares, averages, static_cast<float>(decay),
                      decayed - done, tensors, {}, {}, {offset}, {}};
    for (int64_t i = 0; i < tensors; ++i) {
      const Parameter& parameter = parameters[done + i];
      update.parameters[i] = parameter.values;
      update.gradients[i] = parameter.gradient;
      update.element_ptr[i + 1] = offset += parameter.size;
      update.row_ptr[i + 1] = update.row_ptr[i] + (parameter.size + kSpan - 1) / kSpan;
    }
    for_each_row(where, update.row_ptr[tensors], kSpan, update);
  }
}

}  // namespace textssl
