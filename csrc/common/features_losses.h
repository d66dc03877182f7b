// mean_entropy and cross_entropy of features.h, written once for both devices with the loops that elementwise.h lists.
// Each writes its derivative beside its value, so the backward pass is one multiplication.
#pragma once

#include "features.h"
#include "portable.h"

namespace textssl {
namespace {

struct EntropyTerm {
  const float* logit;
  const int64_t *src, *dst;
  float* derivative;

  TEXTSSL_INLINE Tally operator()(int64_t edge, int, int) const {
    // From exp(-|z|), so that both stay finite where p itself rounds to 0 or 1.
    const float z = logit[edge], tail = expf(-fabsf(z));
    const float p = (z < 0 ? tail : 1.0f) / (1.0f + tail), not_p = (z < 0 ? 1.0f : tail) / (1.0f + tail);
    const float minus_log_p = (z < 0 ? -z : 0.0f) + log1pf(tail);
    const bool counted = src[edge] != dst[edge];
    derivative[edge] = counted ? p * not_p * (minus_log_p - 1.0f) : 0.0f;
    return counted ? Tally{p * minus_log_p, 1.0f} : Tally{0.0f, 0.0f};
  }
};

// A row is kSpan of the derivative's elements. Each row adds up the parts for itself, which spares a launch.
struct Mean {
  const float *sums, *counts;
  int64_t parts, elements;
  float *value, *derivative;

  TEXTSSL_INLINE void operator()(int64_t row, int first, int step) const {
    const float count = larger(total(counts, first, step), 1.0f);
    const int64_t end = (row + 1) * kSpan < elements ? (row + 1) * kSpan : elements;
    TEXTSSL_COLUMNS
    for (int64_t at = row * kSpan + first; at < end; at += step) derivative[at] /= count;
    if (row > 0) return;
    const float sum = total(sums, first, step);
    if (first == 0) *value = sum / count;
  }

  TEXTSSL_INLINE float total(const float* terms, int first, int step) const {
    float sum = 0.0f;
    for (int64_t part = first; part < parts; part += step) sum += terms[part];
    return row_sum(sum);
  }
};

struct CrossEntropyTerm {
  const float* logits;
  const int64_t* target;
  const float *weight, *shift, *of_label, *of_others;
  int64_t classes;
  float* derivative;

  TEXTSSL_INLINE Tally operator()(int64_t row, int first, int step) const {
    const float* logit = logits + row * classes;
    const int64_t label = target[row];
    const float factor = weight[row];
    float top = -INFINITY, mass = 0.0f, loss = 0.0f;
    for (int64_t i = first; i < classes; i += step) top = larger(top, logit[i] - shift[i]);
    top = row_max(top);
    for (int64_t i = first; i < classes; i += step) mass += expf(logit[i] - shift[i] - top);
    const float log_mass = logf(row_sum(mass));
    for (int64_t i = first; i < classes; i += step) {
      const float log_p = logit[i] - shift[i] - top - log_mass, wanted = i == label ? of_label[i] : of_others[i];
      derivative[row * classes + i] = factor * (expf(log_p) - wanted);
      loss -= wanted * log_p;
    }
    return {factor * loss, 0.0f};
  }
};

void write_mean(const Where& where, const float* scratch, int64_t parts, int64_t elements, float* value,
                float* derivative) {
  const Mean mean{scratch, scratch + kMostParts, parts, elements, value, derivative};
  for_each_row(where, elements / kSpan + 1, kSpan, mean);
}

}  // namespace

void mean_entropy(const float* logit, const int64_t* src, const int64_t* dst, int64_t edges, float* scratch,
                  float* value, float* derivative, const Where& where) {
  const int64_t parts = parts_for(edges, 1);
  sum_in_parts<1>(where, edges, parts, EntropyTerm{logit, src, dst, derivative}, scratch, scratch + kMostParts);
  write_mean(where, scratch, parts, edges, value, derivative);
}

void cross_entropy(const float* logits, const int64_t* target, const float* weight, const float* constants,
                   int64_t rows, int64_t classes, float* scratch, float* value, float* derivative, const Where& where) {
  const CrossEntropyTerm term{logits, target, weight, constants, constants + classes, constants + 2 * classes,
                              classes, derivative};
  const int64_t parts = parts_for(rows, kRowLanes);
  sum_in_parts<kRowLanes>(where, rows, parts, term, parts == 1 ? value : scratch, scratch + kMostParts);
  if (parts > 1) write_mean(where, scratch, parts, 0, value, nullptr);  // nothing was counted, so this is the sum
}

}  // namespace textssl
