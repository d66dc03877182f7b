// The arithmetic of one pair (v, j). dgl_textssl/ops/threshold/fallback/pair.py is its PyTorch twin.
#pragma once

#include "philox.h"

namespace textssl {

constexpr float kMaxValue = 1e30f;              // the largest |query| and |key|
constexpr float kNoKey = -1e31f;                // the largest key of no nodes
constexpr float kMaxScore = 1.0f - 0x1p-20f;    // the selector holds s below 1, so that its logit is finite
constexpr float kMaxLogScore = -9.5367477e-7f;  // log(kMaxScore)
constexpr float kSelfLoopLogit = -1e4f;         // a node is not in its own softmax

TEXTSSL_INLINE bool is_usable(float value) { return fabsf(value) <= kMaxValue; }

// One value for each side of the LeakyReLU: where query + key > 0, and elsewhere.
template <class Real>
struct Sides {
  Real upper, lower;
};

template <class Real>
TEXTSSL_INLINE auto is_upper(Real query, Real key) {
  return key > -query;
}

// The two lines of LeakyReLU(query + key), each less LeakyReLU(query + top). They are written in key - top,
// so a large query takes no precision from the keys.
template <class Real>
TEXTSSL_INLINE Sides<Real> leaky_lines(Real query, Real key, Real top, float slope) {
  const Real gap = key - top, offset = (1.0f - slope) * (query + top);
  return {gap + smaller(offset, 0.0f), slope * gap - larger(offset, 0.0f)};
}

// Eq. 8, less its value at the key `top`.
template <class Real>
TEXTSSL_INLINE Real shifted_logit(Real query, Real key, Real top, float slope) {
  const Sides<Real> line = leaky_lines(query, key, top, slope);
  return larger(line.upper, line.lower);
}

// On either side, a pair's weight exp(shifted_logit) is row_factors * key_factors, for any `shift` between
// the key and the row's top. No factor then exceeds 1, and one underflows only where the weight does.
template <class Real>
TEXTSSL_INLINE Sides<Real> row_factors(Real query, Real shift, Real top, float slope) {
  const Sides<Real> line = leaky_lines(query, smaller(shift, top), top, slope);
  return {Math<Real>::exp(line.upper), Math<Real>::exp(line.lower)};
}

template <class Real>
TEXTSSL_INLINE Sides<Real> key_factors(Real key, Real shift, float slope) {
  const Real gap = smaller(key - shift, 0.0f);
  return {Math<Real>::exp(gap), Math<Real>::exp(slope * gap)};
}

// Whether p-hat exceeds the threshold, without a logarithm. cut = exp(temperature * logit(threshold)).
template <class Real>
TEXTSSL_INLINE auto is_selected(Real score, Uniform<Real> noise, float cut) {
  score = smaller(score, kMaxScore);
  return noise.u * cut * (1.0f - score) <= score * noise.not_u;
}

// The logit of Eq. 10. The difference of two Gumbel draws is logistic: logit(1 - u).
template <class Real>
TEXTSSL_INLINE Real selector_logit(Real log_score, Real score, Uniform<Real> noise, float temperature) {
  const Real rest = 1.0f - smaller(score, kMaxScore);
  return (smaller(log_score, kMaxLogScore) + Math<Real>::log(noise.not_u / (noise.u * rest))) * (1.0f / temperature);
}

template <class Real>
TEXTSSL_INLINE Real sigmoid(Real logit) {
  return 1.0f / (1.0f + Math<Real>::exp(smaller(-logit, 87.0f)));
}

// The loss's gradient at an edge's log s, given that at its selector's logit.
TEXTSSL_INLINE float grad_via_logit(float grad_logit, float score, float temperature) {
  return score < kMaxScore ? grad_logit / (temperature * (1.0f - score)) : 0.0f;
}

// The same for a new edge, given the gradients at its s and its p-hat.
TEXTSSL_INLINE float grad_via_outputs(float grad_score, float grad_prob, float score, float prob, float temperature) {
  return grad_score * score + grad_via_logit(grad_prob * prob * (1.0f - prob), score, temperature);
}

// A softmax ignores a common shift, so the query matters only through the bend of the LeakyReLU.
TEXTSSL_INLINE float query_gradient(Sides<float> grad, float share, float slope) {
  return (1.0f - slope) * (grad.upper - (grad.upper + grad.lower) * share);
}

}  // namespace textssl
