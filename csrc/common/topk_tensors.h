// Reads the records of topk.h from contiguous tensors, in the order of dgl_textssl/ops/topk/problem.py.
#pragma once

#include "tensors.h"
#include "topk.h"

namespace textssl::topk {

inline int64_t extent(py::handle tensor, int axis) {
  static const py::handle size = PyUnicode_InternFromString("size");
  return tensor.attr(size)(axis).cast<int64_t>();
}

inline int read_k(py::handle index) {
  const int64_t k = extent(index, 1);
  if (k < 1 || k > kMaxK) throw std::invalid_argument("a k that it does not take reached the kernel");
  return static_cast<int>(k);
}

inline Forward read_forward(const py::tuple& batch, float noise, py::handle settings, const py::tuple& top) {
  const int spare = settings.attr("spare").cast<int>();
  const int64_t nodes = extent(batch[0], 0), keys = extent(batch[1], 0), width = extent(batch[0], 1);
  const int64_t graphs = length(batch[2]) - 1, edges = length(batch[4]);
  const int k = read_k(top[0]);
  const bool separate = !batch[7].is_none(), grouped = !batch[3].is_none();
  if (!separate && keys != nodes) throw std::invalid_argument("keys without offsets reached the kernel");
  if (spare < 0 || spare >= width) throw std::invalid_argument("too many spare features reached the kernel");
  return {{nodes, graphs, edges, data<float>(batch[0], nodes * width), data<float>(batch[1], keys * width),
           data<int64_t>(batch[2], graphs + 1), grouped ? data<int64_t>(batch[3], nodes) : nullptr,
           data<int64_t>(batch[4], edges), data<int64_t>(batch[5], edges)},
          {keys, data<int64_t>(batch[separate ? 7 : 2], graphs + 1),
           grouped ? data<int64_t>(batch[separate ? 8 : 3], keys) : nullptr, separate},
          settings.attr("distance").cast<bool>(),
          width,
          k,
          noise,
          noise > 0.0f ? read_seeds(batch[6], graphs) : Seeds{},
          data<int64_t>(top[0], nodes * k),
          data<float>(top[1], nodes * k),
          data<float>(top[2], nodes * k),
          settings.attr("padded").cast<bool>(),
          spare};
}

inline Backward read_backward(const py::tuple& kept, bool distance, const py::tuple& gradients) {
  const int64_t nodes = extent(kept[0], 0), keys = extent(kept[1], 0), width = extent(kept[0], 1);
  const int k = read_k(kept[2]);
  const auto upstream = [&](py::handle grad) {
    return OutputGrad{grad.is_none() ? nullptr : data<float>(grad, nodes * k)};
  };
  return {nodes,
          keys,
          width,
          k,
          distance,
          data<float>(kept[0], nodes * width),
          data<float>(kept[1], keys * width),
          data<int64_t>(kept[2], nodes * k),
          data<float>(kept[3], nodes * k),
          upstream(kept[4]),
          upstream(kept[5]),
          data<float>(gradients[0], nodes * width),
          data<float>(gradients[1], keys * width)};
}

}  // namespace textssl::topk
