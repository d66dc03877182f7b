// Reads the records of problem.h from their Python twins. Tensors are duck-typed, so nothing links to libtorch.
#pragma once

#include <pybind11/pybind11.h>

#include <stdexcept>

#include "problem.h"

namespace textssl {

namespace py = pybind11;

// A call reads some thirty attributes, so their names are made once, and methods are called without binding them.
inline int64_t integer(PyObject* result) {
  if (!result) throw py::error_already_set();
  return PyLong_AsLongLong(py::reinterpret_steal<py::object>(result).ptr());
}

inline int64_t length(py::handle tensor) {
  static PyObject* const numel = PyUnicode_InternFromString("numel");
  return integer(PyObject_CallMethodNoArgs(tensor.ptr(), numel));
}

// The address of a contiguous tensor that must hold `count` values of T, or with `or_more` at least so many.
template <class T>
T* data(py::handle tensor, int64_t count, bool or_more = false) {
  static PyObject* const nbytes = PyUnicode_InternFromString("nbytes");
  static PyObject* const data_ptr = PyUnicode_InternFromString("data_ptr");
  const int64_t spare = integer(PyObject_GetAttr(tensor.ptr(), nbytes)) - count * static_cast<int64_t>(sizeof(T));
  if (spare < 0 || (spare > 0 && !or_more)) {
    throw std::invalid_argument("a tensor of the wrong size or type reached the kernel");
  }
  return reinterpret_cast<T*>(integer(PyObject_CallMethodNoArgs(tensor.ptr(), data_ptr)));
}

inline Settings read_settings(const py::tuple& from) {
  const double temperature = from[0].cast<double>();
  return {static_cast<float>(temperature), selection_cut(temperature, from[1].cast<double>()), from[2].cast<float>(),
          from[3].cast<int64_t>(), !from[5].is_none()};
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
