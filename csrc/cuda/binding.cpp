// dgl_textssl.ops._cuda. ops/threshold/fused.py takes a Call through one pass, with contiguous tensors on the
// call's device, and keeps them alive meanwhile. Importing the module makes no CUDA call.
#include "features.h"  // first, as it defines Where

#include "../common/features_binding.h"
#include "../common/tensors.h"
#include "call.h"
#include "topk_binding.h"

// Python gives a Queue as a pair.
template <>
struct pybind11::detail::type_caster<textssl::cuda::Queue> {
  PYBIND11_TYPE_CASTER(textssl::cuda::Queue, const_name("tuple[int, int]"));

  bool load(handle from, bool) {
    const auto [device, stream] = from.cast<std::pair<int, uintptr_t>>();
    value = {device, stream};
    return true;
  }
};

namespace textssl::cuda {
namespace {

// Points some of the call's arrays into a tensor of bytes.
void place(Call& call, int64_t (*lay_out)(Call&, uintptr_t), py::handle memory) {
  lay_out(call, reinterpret_cast<uintptr_t>(data<char>(memory, lay_out(call, 0), true)));
}

Call make_call(Queue queue, const py::tuple& batch, py::handle saved, const py::tuple& settings) {
  Call call{};
  call.queue = queue;
  call.batch = read_batch(batch);
  call.settings = read_settings(settings);
  call.any_skip = call.batch.nodes > 0 && call.batch.nodes >= call.settings.skip_from;
  place(call, lay_out_saved, saved);
  return call;
}

int64_t forward_bytes(Call call) { return lay_out_forward(call, 0); }

int64_t backward_bytes(Call& call, bool exact) {
  call.sums.bins = exact ? kExactBins : 1;
  Call measured = call;
  return lay_out_backward(measured, 0);
}

void count(Call& call, py::handle seed, py::handle memory) {
  call.seed = read_seeds(seed, call.batch.graphs);
  place(call, lay_out_forward, memory);
  count_edges(call);
}

// The number of new edges, or -1 for a refused batch.
int64_t wait_for_count(const Call& call) {
  const py::gil_scoped_release unlocked;
  const Status status = read_status(call);
  return status.failed ? -1 : status.new_edges;
}

void write(Call& call, const py::tuple& picked, py::handle edge_logit) {
  call.picked = read_picked(picked);
  call.edge_logit = data<float>(edge_logit, call.batch.edges);
  write_edges(call);
}

void backward(Call& call, const py::tuple& picked, const py::tuple& upstream, const py::tuple& gradients,
              py::handle memory) {
  call.picked = read_picked(picked);
  call.upstream = read_upstream(upstream, call.batch, call.picked);
  call.gradients = read_gradients(gradients, call.batch);
  place(call, lay_out_backward, memory);
  write_gradients(call);
}

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  module.attr("ABI") = kAbi;
  module.def("probe", probe);
  bind_features(module);
  bind_topk(module);
  py::class_<Call>(module, "Call", py::module_local())
      .def(py::init(&make_call))
      .def("forward_bytes", forward_bytes)
      .def("backward_bytes", backward_bytes)
      .def("count", count)
      .def("wait_for_count", wait_for_count)
      .def("write", write)
      .def("backward", backward);
}

}  // namespace textssl::cuda
