// The checks that come before any indexing, and the check that the device can run these kernels at all.
#include "launch.cuh"
#include "tile.cuh"

namespace textssl::cuda {
namespace {

// Checks every input value, and finds each row's edges: row_ptr[v] = the number of edges with dst < v.
// A binary search stays in bounds whatever it searches, so this kernel trusts no value.
//   reads   query, key [N]; graph_ptr [B + 1]; src, dst, existing, order [E]
//   writes  status.valid, row_ptr [N + 1], and zeros for the padding edges and the later kernels' counters
__global__ void __launch_bounds__(kBlock) index_kernel(Call call) {
  const Batch& batch = call.batch;
  const int64_t at = thread_number(), nodes = batch.nodes;
  const int64_t real_nodes = batch.graph_ptr[batch.graphs] < nodes ? batch.graph_ptr[batch.graphs] : nodes;
  bool good = true;
  if (at < real_nodes) good = is_usable(batch.query[at]) && is_usable(batch.key[at]);
  if (at == 0) good &= batch.graph_ptr[0] == 0 && batch.ends_well(call.settings.padded);
  if (at < batch.graphs) good &= batch.graph_ptr[at] <= batch.graph_ptr[at + 1];
  if (at < batch.edges && !(call.settings.padded && batch.is_padding(at))) {
    const int64_t src = batch.src[at], dst = batch.dst[at];
    good &= src >= 0 && src < real_nodes && dst >= 0 && dst < real_nodes &&
            count_up_to(batch.graph_ptr, batch.graphs, src) == count_up_to(batch.graph_ptr, batch.graphs, dst);
  }
  if (!good) call.saved.status->valid = false;

  if (at <= nodes) call.saved.row_ptr[at] = count_up_to(call.existing, batch.edges, at * nodes - 1);
  if (at < batch.edges && call.existing[at] == nodes * nodes) {  // padding, which no row will visit
    call.edge_logit[call.saved.order[at]] = call.saved.score[at] = 0.0f;
    call.saved.inner[at] = false;
  }
  // Clearing the later kernels' counters here saves a memset.
  if (at <= nodes / kChunk) call.chunk_edges[at] = 0;
  if (at < nodes && call.any_skip) call.tables.slots[at] = call.tables.slots[nodes + at] = 0;
  if (at < batch.graphs && call.any_skip) call.tables.lead_max[at] = call.tables.rest_max[at] = 0;
}

// Code runs on any driver of its own major version, but cudaLaunchKernelEx came with 11.8.
constexpr int kOldestDriver = 11080;

std::string version(int number) { return std::to_string(number / 1000) + "." + std::to_string(number % 1000 / 10); }

}  // namespace

void index_batch(const Call& call) {
  const Batch& batch = call.batch;
  const int64_t most = batch.edges > batch.graphs ? batch.edges : batch.graphs;
  sort_existing(call);
  launch(index_kernel, most > batch.nodes ? most : batch.nodes + 1, call);
}

std::string probe(int device) {
  int driver = 0;
  cudaError_t status = cudaDriverGetVersion(&driver);
  if (status == cudaSuccess && driver == 0) return "no NVIDIA driver is loaded: install one";
  if (status == cudaSuccess && (driver / 1000 < CUDART_VERSION / 1000 || driver < kOldestDriver)) {
    return "it was built with CUDA " + version(CUDART_VERSION) + " and the NVIDIA driver supports only CUDA " +
           version(driver) + ": update the driver, or reinstall dgl_textssl with CUDA_HOME set to an older toolkit";
  }
  cudaFuncAttributes attributes;
  if (status == cudaSuccess) status = cudaSetDevice(device);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, index_kernel);
  if (status == cudaSuccess) return "";
  cudaGetLastError();
  return "GPU " + std::to_string(device) + " cannot load it (" + cudaGetErrorString(status) +
         "): update the driver, or reinstall dgl_textssl with CUDAARCHS set to this GPU's architecture, such as 90"
         " (below 75, CUDA_HOME must also name a toolkit older than CUDA 13)";
}

}  // namespace textssl::cuda
