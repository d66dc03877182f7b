// The CPU kernel's entry points. Each throws Refused for values that the op does not accept.
#pragma once

#include "graphs.h"

namespace textssl::cpu {

// The new edges, held piece by piece until the caller has allocated room for them.
struct Selection {
  struct Edge {
    int32_t src, dst;
    float score, prob;
  };

  std::vector<Buffer<Edge>> pieces;
  int threads = 1;

  int64_t count() const;
  void write(const Picked& picked) const;
};

// A null edge_logit, for a batch without padding, spares the work that only the regulariser and backward need.
Selection forward(const Batch& batch, Seeds seed, const Settings& settings, int threads, float* edge_logit,
                  const Saved& saved);

void backward(const Batch& batch, const Picked& picked, const Saved& saved, const Upstream& upstream,
              const Settings& settings, int threads, const Gradients& gradients);

}  // namespace textssl::cpu
