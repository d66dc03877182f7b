// In a few dimensions, a k-d tree spares a search by distance most of its pairs. It changes no bit of the result.
#pragma once

#include "buffer.h"
#include "topk.h"

namespace textssl::cpu {

class KeyTree {
 public:
  // Whether a graph is large enough for its tree to save more than it costs.
  static bool pays(const topk::Forward&, int64_t graph);

  // Throws Refused for a query or key that is not usable.
  KeyTree(const topk::Forward&, int64_t graph);

  const TopkTree& view() const { return view_; }

 private:
  Buffer<int32_t> row_, column_, lowest_;
  Buffer<float> key_, box_;
  TopkTree view_;
};

}  // namespace textssl::cpu
