// NumPy arrays as the arguments and results of bindings. An argument of another type or layout is converted.
#pragma once

#include <pybind11/numpy.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

namespace textssl {

template <class T>
using Array = pybind11::array_t<T, pybind11::array::c_style | pybind11::array::forcecast>;

template <class T>
Array<T> to_array(const std::vector<T>& values) {
  return Array<T>(values.size(), values.data());
}

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(otherwise);
}

inline void check_offsets(const Array<int64_t>& ptr, int64_t total) {
  const int64_t *first = ptr.data(), *end = first + ptr.size();
  require(first != end && *first == 0 && end[-1] == total && std::is_sorted(first, end),
          "offsets must rise from 0 to the number of items");
}

inline bool all_below(const Array<int32_t>& ids, int64_t count) {
  return std::all_of(ids.data(), ids.data() + ids.size(), [=](int32_t id) { return id >= 0 && id < count; });
}

}  // namespace textssl
