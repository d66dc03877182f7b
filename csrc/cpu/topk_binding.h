// Binds the top-k passes for binding.cpp.
#pragma once

#include "../common/topk_tensors.h"
#include "passes.h"

namespace textssl::cpu {

inline void bound_topk_forward(const py::tuple& batch, float noise, py::handle settings, const py::tuple& top,
                               int threads) {
  const topk::Forward call = topk::read_forward(batch, noise, settings, top);
  py::gil_scoped_release unlocked;
  topk_forward(call, threads);
}

inline void bound_topk_backward(const py::tuple& kept, bool distance, const py::tuple& gradients, int threads) {
  const topk::Backward call = topk::read_backward(kept, distance, gradients);
  py::gil_scoped_release unlocked;
  topk_backward(call, threads);
}

inline void bind_topk(py::module_& module) {
  module.def("topk_forward", bound_topk_forward);
  module.def("topk_backward", bound_topk_backward);
}

}  // namespace textssl::cpu
