// dgl_textssl.ops._cpu. Its callers in dgl_textssl/ops pass contiguous CPU tensors.
#include <pybind11/stl.h>

#include <string>

#include "../common/philox.h"
#include "../common/tensors.h"
#include "passes.h"
#include "topk_binding.h"

namespace textssl::text {
void bind(pybind11::module_& module);
}

namespace textssl::cpu {
namespace {

// The fields follow each other by falling alignment.
Saved read_saved(py::handle memory, const Batch& batch) {
  const int64_t nodes = batch.nodes, edges = batch.edges;
  auto* status = reinterpret_cast<Status*>(data<char>(memory, sizeof(Status) + 8 + 20 * nodes + 13 * edges, true));
  int64_t *row_ptr = reinterpret_cast<int64_t*>(status + 1), *order = row_ptr + nodes + 1;
  float *rows = reinterpret_cast<float*>(order + edges), *score = rows + 3 * nodes;
  return {rows,  rows + nodes, rows + 2 * nodes, row_ptr, order, score, reinterpret_cast<uint8_t*>(score + edges),
          status};
}

// allocate(count) returns the Picked to fill, with room for at least that many edges.
py::tuple bound_forward(const py::tuple& py_batch, py::handle py_seed, const py::tuple& py_settings, int threads,
                        py::handle py_edge_logit, py::handle py_saved, const py::function& allocate) {
  const Batch batch = read_batch(py_batch);
  const Settings settings = read_settings(py_settings);
  const Saved saved = read_saved(py_saved, batch);
  const Seeds seed = read_seeds(py_seed, batch.graphs);
  float* edge_logit = data<float>(py_edge_logit, batch.edges);
  Selection selection;
  {
    py::gil_scoped_release unlocked;
    selection = forward(batch, seed, settings, threads, edge_logit, saved);
  }
  py::tuple result = allocate(selection.count());
  const Picked picked = read_picked(result);
  if (picked.count < selection.count()) throw std::invalid_argument("allocate returned the wrong size");
  selection.write(picked);
  *saved.status = {false, selection.count()};
  return result;
}

void bound_backward(const py::tuple& py_batch, const py::tuple& py_picked, py::handle py_saved,
                    const py::tuple& py_upstream, const py::tuple& py_settings, int threads,
                    const py::tuple& py_gradients) {
  const Batch batch = read_batch(py_batch);
  const Picked picked = read_picked(py_picked);
  const Saved saved = read_saved(py_saved, batch);
  const Upstream upstream = read_upstream(py_upstream, batch, picked);
  const Settings settings = read_settings(py_settings);
  const Gradients gradients = read_gradients(py_gradients, batch);
  py::gil_scoped_release unlocked;
  backward(batch, picked, saved, upstream, settings, threads, gradients);
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Lanes* const* set = supported_lanes(); *set; ++set) names.push_back((*set)->name);
  return names;
}

void use_instruction_set(const std::string& name) {
  for (const Lanes* const* set = supported_lanes(); *set; ++set) {
    if (name == (*set)->name) return use_lanes(**set);
  }
  throw std::invalid_argument("this processor has no instruction set named " + name);
}

}  // namespace

void bind_messages(py::module_& module);
void bind_serving(py::module_& module);

PYBIND11_MODULE(_cpu, module) {
  bind_messages(module);
  bind_serving(module);
  text::bind(module);
  module.attr("ABI") = kAbi;
  py::register_local_exception<Refused>(module, "Refused");
  module.def("forward", bound_forward);
  module.def("backward", bound_backward);
  bind_topk(module);
  module.def("instruction_sets", instruction_sets, "Those that this processor can run. The first is the default.");
  module.def("use_instruction_set", use_instruction_set);
  module.def("philox", [](const std::array<uint32_t, 4>& c, uint64_t seed) {
    const Quad<uint32_t> words = philox(Quad<uint32_t>{c[0], c[1], c[2], c[3]}, seed);
    return std::array<uint32_t, 4>{words.x, words.y, words.z, words.w};
  });
}

}  // namespace textssl::cpu
