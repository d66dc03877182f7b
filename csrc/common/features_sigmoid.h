// The readout's gate.
#pragma once

#include "portable.h"

namespace textssl {

// Within 2e-7 of 1 / (1 + exp(-x)). It calls no expf, which would keep a CPU's loop out of the vector lanes.
TEXTSSL_INLINE float sigmoid(float x) {
  // exp(-|x|) = 2^k exp(r), with a whole k and |r| <= log(2) / 2. A NaN passes through r.
  const float unbounded = fabsf(x) * -1.44269504f, power = unbounded < -100.0f ? -100.0f : unbounded;
  const float shifted = power + 0x1.8p23f;  // leaves k in the low bits
  const float r = (power - (shifted - 0x1.8p23f)) * 0.693147181f;
  const float high_terms = ((r * (1.0f / 720) + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6;
  const float series = ((high_terms * r + 0.5f) * r + 1.0f) * r + 1.0f;
  const float tail = series * bit_cast<float>((bit_cast<uint32_t>(shifted) + 127u) << 23);
  return (x < 0 ? tail : 1.0f) / (1.0f + tail);
}

}  // namespace textssl
