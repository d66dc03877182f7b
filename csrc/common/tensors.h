// Reads the records of problem.h from their Python twins. Tensors are duck-typed, so nothing links to libtorch.
#pragma once

#include <pybind11/pybind11.h>

#include <stdexcept>

#include "problem.h"

namespace textssl {

namespace py = pybind11;

// A call reads some thirty attributes, so their names are made once.
inline int64_t length(py::handle tensor) {
  static const py::handle numel = PyUnicode_InternFromString("numel");
  return tensor.attr(numel)().cast<int64_t>();
}

// The address of a contiguous tensor that must hold `count` values of T.
template <class T>
T* data(py::handle tensor, int64_t count) {
  static const py::handle nbytes = PyUnicode_InternFromString("nbytes");
  static const py::handle data_ptr = PyUnicode_InternFromString("data_ptr");
  if (tensor.attr(nbytes).cast<int64_t>() != count * static_cast<int64_t>(sizeof(T))) {
    throw std::invalid_argument("a tensor of the wrong size or type reached the kernel");
  }
  return reinterpret_cast<T*>(tensor.attr(data_ptr)().cast<uintptr_t>());
}

inline Settings read_settings(py::handle from) {
  return {from.attr("temperature").cast<float>(), from.attr("cut").cast<float>(), from.attr("slope").cast<float>(),
          from.attr("skip_from").cast<int64_t>(), !from.attr("capacity").is_none()};
}

inline Seeds read_seeds(py::handle from, int64_t graphs) {
  const bool single = length(from) == 1;
  return {data<int64_t>(from, single ? 1 : graphs), single};
}

inline Batch read_batch(const py::tuple& from) {
  const int64_t nodes = length(from[0]), graphs = length(from[2]) - 1, edges = length(from[4]);
  return {nodes,
          graphs,
          edges,
          data<float>(from[0], nodes),
          data<float>(from[1], nodes),
          data<int64_t>(from[2], graphs + 1),
          data<int64_t>(from[3], nodes),
          data<int64_t>(from[4], edges),
          data<int64_t>(from[5], edges)};
}

inline Picked read_picked(const py::tuple& from) {
  const int64_t count = length(from[0]);
  return {count, data<int64_t>(from[0], count), data<int64_t>(from[1], count), data<float>(from[2], count),
          data<float>(from[3], count)};
}

inline Saved read_saved(const py::tuple& from, const Batch& batch) {
  float* rows = data<float>(from[0], 3 * batch.nodes);
  return {rows,
          rows + batch.nodes,
          rows + 2 * batch.nodes,
          data<int64_t>(from[1], batch.nodes + 1),
          data<int64_t>(from[2], batch.edges),
          data<float>(from[3], batch.edges),
          data<uint8_t>(from[4], batch.edges),
          data<Status>(from[5], 1)};
}

inline Upstream read_upstream(const py::tuple& from, const Batch& batch, const Picked& picked) {
  const auto read = [](py::handle grad, int64_t count) {
    return OutputGrad{grad.is_none() ? nullptr : data<float>(grad, count)};
  };
  return {read(from[0], picked.count), read(from[1], picked.count), read(from[2], batch.edges)};
}

inline Gradients read_gradients(const py::tuple& from, const Batch& batch) {
  return {data<float>(from[0], batch.nodes), data<float>(from[1], batch.nodes)};
}

}  // namespace textssl
