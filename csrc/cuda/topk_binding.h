// Binds the top-k passes for binding.cpp.
#pragma once

#include "../common/topk_tensors.h"
#include "topk.h"

namespace textssl::cuda {

inline int64_t bound_topk_forward_bytes(const py::tuple& batch, float noise, py::handle settings, const py::tuple& top,
                                        int64_t turn_bytes, int device) {
  return topk_forward_bytes(topk::read_forward(batch, noise, settings, top), turn_bytes, device);
}

inline void bound_topk_forward(const py::tuple& batch, float noise, py::handle settings, const py::tuple& top,
                               int64_t turn_bytes, py::handle memory, Queue queue) {
  const topk::Forward call = topk::read_forward(batch, noise, settings, top);
  topk_forward(call, turn_bytes, data<char>(memory, topk_forward_bytes(call, turn_bytes, queue.device)), queue);
}

inline void bound_topk_backward(const py::tuple& kept, bool distance, const py::tuple& gradients, py::handle memory,
                                Queue queue) {
  const topk::Backward call = topk::read_backward(kept, distance, gradients);
  topk_backward(call, data<char>(memory, topk_backward_bytes(call.nodes, call.keys, call.width, call.k)), queue);
}

// One call of knn or knn_graph, from the survey of its points x and y to its edges.
class Survey {
 public:
  Survey(py::handle x, py::handle y, py::handle batch_x, py::handle batch_y, int64_t k, bool loop, py::handle tables,
         Queue queue)
      : k_(k), loop_(loop), rows_(topk::extent(y, 0)) {
    const int64_t width = topk::extent(x, 1);
    const auto read = [&](py::handle values, py::handle batch) {
      const int64_t count = topk::extent(values, 0);
      return Points{count, data<float>(values, count * width), batch.is_none() ? nullptr : data<int64_t>(batch, count)};
    };
    const Points keys = read(x, batch_x), queries = read(y, batch_y);
    const Search search = read_search(tables);
    const py::gil_scoped_release unlocked;
    totals = survey_points(search, queries, keys, width, queue);
  }

  void write(py::handle tables, py::handle index, bool x_first, py::handle edges, Queue queue) const {
    const int64_t columns = topk::extent(index, 1);
    int64_t *first = data<int64_t>(edges, 2 * totals.edges), *second = first + totals.edges;
    const EdgeIndex result{rows_, columns, data<int64_t>(index, rows_ * columns), x_first ? first : second,
                           x_first ? second : first};
    write_edge_index(read_search(tables), totals, result, queue);
  }

  Totals totals;

 private:
  Search read_search(py::handle tables) const {
    const int64_t room = topk::extent(tables, 1);
    if (room * sizeof(int64_t) < sizeof(Totals)) throw std::invalid_argument("too small a table reached the kernel");
    return {k_, loop_, room, data<int64_t>(tables, 4 * room)};
  }

  int64_t k_;
  bool loop_;
  int64_t rows_;
};

inline void bind_topk(py::module_& module) {
  module.def("topk_forward", bound_topk_forward);
  module.def("topk_forward_bytes", bound_topk_forward_bytes);
  module.def("topk_backward", bound_topk_backward);
  module.def("topk_backward_bytes", topk_backward_bytes);
  py::class_<Survey>(module, "Survey", py::module_local())
      .def(py::init<py::handle, py::handle, py::handle, py::handle, int64_t, bool, py::handle, Queue>())
      .def_property_readonly("unusual", [](const Survey& self) { return self.totals.unusual != 0; })
      .def_property_readonly("graphs", [](const Survey& self) { return self.totals.graphs; })
      .def_property_readonly("edges", [](const Survey& self) { return self.totals.edges; })
      .def_property_readonly("largest", [](const Survey& self) { return self.totals.largest; })
      .def("write", &Survey::write);
}

}  // namespace textssl::cuda
