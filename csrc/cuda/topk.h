// The top-k passes on a GPU. They only queue work, and their shapes are known beforehand, so a CUDA graph can hold
// them. torch allocates `memory`, of the size that the matching function gives.
#pragma once

#include "../common/topk.h"
#include "call.h"

namespace textssl::cuda {

// Writes to `valid` whether the batch's values are accepted. If not, every float is NaN and each node its own source,
// or the last key where there are fewer keys.
void topk_forward(const topk::Forward&, bool* valid, char* memory, const Queue&);
int64_t topk_forward_bytes(int64_t nodes, int64_t keys, int64_t graphs, int64_t edges, int k);

void topk_backward(const topk::Backward&, char* memory, const Queue&);
int64_t topk_backward_bytes(int64_t nodes, int64_t keys, int64_t width, int k);

}  // namespace textssl::cuda
