// Binds the top-k passes for binding.cpp.
#pragma once

#include "../common/topk_tensors.h"
#include "topk.h"

namespace textssl::cuda {

inline void bound_topk_forward(const py::tuple& batch, float noise, bool distance, const py::tuple& top, py::handle valid,
                        py::handle memory, Queue queue) {
  const topk::Forward call = topk::read_forward(batch, noise, distance, top);
  const Batch& sizes = call.batch;
  const int64_t bytes = topk_forward_bytes(sizes.nodes, call.keys.count, sizes.graphs, sizes.edges, call.k);
  topk_forward(call, data<bool>(valid, 1), data<char>(memory, bytes), queue);
}

inline void bound_topk_backward(const py::tuple& kept, bool distance, const py::tuple& gradients, py::handle memory,
                         Queue queue) {
  const topk::Backward call = topk::read_backward(kept, distance, gradients);
  topk_backward(call, data<char>(memory, topk_backward_bytes(call.nodes, call.keys, call.width, call.k)), queue);
}

inline void bind_topk(py::module_& module) {
  module.def("topk_forward", bound_topk_forward);
  module.def("topk_forward_bytes", topk_forward_bytes);
  module.def("topk_backward", bound_topk_backward);
  module.def("topk_backward_bytes", topk_backward_bytes);
}

}  // namespace textssl::cuda
