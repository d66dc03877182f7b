// Binds the kernels of features.h. Python passes each array as an address, and has checked types, shapes and layout.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <stdexcept>
#include <tuple>
#include <vector>

#include "features.h"
#include "scores.h"

namespace textssl {

using Address = uintptr_t;
using Unlocked = pybind11::call_guard<pybind11::gil_scoped_release>;

// What Python passes for a parameter of type T.
template <class T>
struct Argument {
  using Given = T;
  static T convert(T value) { return value; }
};

template <class T>
struct Argument<T*> {
  using Given = Address;
  static T* convert(Address address) { return reinterpret_cast<T*>(address); }
};

template <>
struct Argument<const Where&> {
  using Given = decltype(Where::place);
  static Where convert(Given place) { return {place}; }
};

template <>
struct Argument<const std::vector<EdgeList>&> {
  using Given = std::vector<std::tuple<Address, Address, Address, Address, int64_t>>;
  static std::vector<EdgeList> convert(const Given& kinds) {
    if (kinds.empty() || kinds.size() > 2) throw std::invalid_argument("Give one or two kinds of edges.");
    std::vector<EdgeList> lists;
    for (const auto& [src, dst, weight, grad_weight, count] : kinds) {
      lists.push_back({reinterpret_cast<int64_t*>(src), reinterpret_cast<int64_t*>(dst),
                       reinterpret_cast<float*>(weight), reinterpret_cast<float*>(grad_weight), count});
    }
    return lists;
  }
};

template <>
struct Argument<const std::vector<Parameter>&> {
  using Given = std::vector<std::tuple<Address, Address, int64_t>>;
  static std::vector<Parameter> convert(const Given& given) {
    std::vector<Parameter> parameters;
    for (const auto& [values, gradient, size] : given)
      parameters.push_back({reinterpret_cast<float*>(values), reinterpret_cast<float*>(gradient), size});
    return parameters;
  }
};

template <class... Params>
void bind_kernel(pybind11::module_& module, const char* name, void (*kernel)(Params...)) {
  module.def(
      name, [kernel](typename Argument<Params>::Given... given) { kernel(Argument<Params>::convert(given)...); },
      Unlocked());
}

inline void bind_features(pybind11::module_& module) {
  bind_kernel(module, "gather_forward", gather_forward);
  bind_kernel(module, "gather_backward", gather_backward);
  bind_kernel(module, "attention_forward", attention_forward);
  bind_kernel(module, "attention_backward", attention_backward);
  bind_kernel(module, "directions_forward", directions_forward);
  bind_kernel(module, "directions_backward", directions_backward);
  bind_kernel(module, "dropout", dropout);
  bind_kernel(module, "embed_forward", embed_forward);
  bind_kernel(module, "embed_backward", embed_backward);
  bind_kernel(module, "readout_forward", readout_forward);
  bind_kernel(module, "readout_backward", readout_backward);
  bind_kernel(module, "mean_entropy", mean_entropy);
  bind_kernel(module, "cross_entropy", cross_entropy);
  bind_kernel(module, "adam_step", adam_step);
  bind_kernel(module, "gather_batch", gather_batch);
}

}  // namespace textssl
