// The kernels that turn features into a selector's queries and keys. The conventions are those of features.h.
// Every sum has a fixed order. A backward pass may overwrite `scratch`, which holds (N + 1) F floats.
#pragma once

#include "features.h"

namespace textssl {

constexpr int kMaxAttentionWidth = 256;

// The sampler's: query and key [N] are the rows of (attention [2, F] weight [F, F]) feat^T.
void attention_forward(const float* feat, const float* attention, const float* weight, int64_t nodes, int64_t width,
                       float* query, float* key, const Where& where);
void attention_backward(const float* feat, const float* attention, const float* weight, int64_t nodes, int64_t width,
                        const float* grad_query, const float* grad_key, float* scratch, float* grad_feat,
                        float* grad_attention, float* grad_weight, const Where& where);

// Top-k's: with mapped [N, 2, F], key[v] points along feat[v] + mapped[v, 1], and query[v] along that + mapped[v, 0].
// Both are [N, F + spare], with the squared length factor * exp(*log_scale). A key that would be zero points along
// axis F, such a query stays zero, and neither passes a gradient to the features. `spare` is from 1 to 32.
// The arithmetic is in float64, where no square of a float32 overflows or vanishes.
void directions_forward(const float* feat, const float* mapped, const float* log_scale, int64_t nodes, int64_t width,
                        double factor, int spare, float* query, float* key, const Where& where);
void directions_backward(const float* feat, const float* mapped, const float* log_scale, int64_t nodes, int64_t width,
                         double factor, int spare, const float* grad_query, const float* grad_key, float* scratch,
                         float* grad_feat, float* grad_mapped, float* grad_log_scale, const Where& where);

}  // namespace textssl
