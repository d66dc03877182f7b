// The forward pass's first kernel, and the check that the device can run these kernels at all.
// The kernel checks every input value while it uses them, so it trusts none. A binary search stays in bounds whatever
// it searches.
#include "existing.cuh"
#include "launch.cuh"
#include "tables.cuh"

namespace textssl::cuda {
namespace {

// Where graph `index` starts, forced into range. The padding counts as graph B.
TEXTSSL_DEVICE int32_t start_of(const Batch& batch, int64_t index) {
  const int64_t start = index <= batch.graphs ? batch.graph_ptr[index] : batch.nodes;
  return static_cast<int32_t>(start < 0 ? 0 : start < batch.nodes ? start : batch.nodes);
}

// The piece from `row` on, which is empty if the graph has no such row.
TEXTSSL_DEVICE Piece piece_of(const Batch& batch, int64_t index, int64_t row) {
  const int32_t first = start_of(batch, index), size = start_of(batch, index + 1) - first;
  return row >= 0 && row < size ? Piece{static_cast<int32_t>(index), first, size, static_cast<int32_t>(row)} : Piece{};
}

TEXTSSL_DEVICE Piece piece_from(const Batch& batch, int64_t node) {
  const int64_t index = count_up_to(batch.graph_ptr + 1, batch.graphs, node);
  return piece_of(batch, index, node - start_of(batch, index));
}

// Each of these three returns whether its values are accepted.

TEXTSSL_DEVICE bool mark_edge(const Call& call, int64_t edge) {
  const Batch& batch = call.batch;
  if (edge >= batch.edges || (call.settings.padded && batch.is_padding(edge))) return true;
  const int64_t src = batch.src[edge], dst = batch.dst[edge];
  if (dst < 0 || dst >= batch.nodes) return false;
  const Piece piece = piece_from(batch, dst);
  if (!has_graph(call, piece) || src < piece.first || src >= piece.first + piece.size) return false;
  if (src == dst) return true;
  set_edge_bit(call, src, dst);
  const bool skips = uses_skip(call, piece);
  if (!skips && piece.size <= kColumns) return true;
  const bool is_new = edge_set(call).insert(src, dst);
  if (skips && is_new && batch.group[src] == batch.group[dst]) {
    call.tables.inner[edge] = true;
    atomicMax(call.tables.inner_top + dst, ordered_bits(batch.key[src]));
  }
  return true;
}

// Lists the skip sampler's runs, finds each graph's largest key, and has each group's slot name its first node.
// All of a warp's lanes must call it.
TEXTSSL_DEVICE void start_tables(const Call& call, int64_t node) {
  const Batch& batch = call.batch;
  const Piece piece = node < batch.nodes ? piece_from(batch, node) : Piece{};
  const bool skips = uses_skip(call, piece);
  // A warp within one graph sends one atomic, since a large graph's would all queue at one address.
  const Tile<32> warp;
  const int32_t last_graph = warp.last(piece.graph);
  const bool together = !warp.any(!skips || piece.graph != last_graph);
  PackedKey packed = skips ? packed_key(call, node) : 0;
  if (together) packed = warp.max(packed);
  if (!skips) return;
  if (!together || warp.lane == 0) atomicMax(call.tables.lead_max + piece.graph, packed);
  if (piece.row == 0 || batch.group[node - 1] != batch.group[node]) {
    atomicMax(group_slot(call, piece, node), static_cast<uint32_t>(batch.nodes - node));
  }
  if (piece.row % kRun != 0) return;
  const uint32_t number = atomicAdd(&call.header->runs, 1u);
  if (number < call.most_runs()) call.tables.runs[number] = piece;
}

TEXTSSL_DEVICE bool check_node(const Call& call, int64_t node) {
  const Batch& batch = call.batch;
  if (call.any_skip) start_tables(call, node);
  if (node >= start_of(batch, batch.graphs)) return true;
  if (batch.group[node] != static_cast<int32_t>(batch.group[node])) call.header->wide_groups = true;
  return is_usable(batch.query[node]) && is_usable(batch.key[node]);
}

// There are more pieces than graphs, so these threads also check the offsets.
TEXTSSL_DEVICE bool list_piece(const Call& call, int64_t number) {
  const Batch& batch = call.batch;
  if (number >= call.piece_count()) return true;
  const auto first_piece = [&](int64_t index) { return start_of(batch, index) / kRows + index; };
  const int64_t index = count_while(batch.graphs, [&](int64_t before) { return first_piece(before + 1) <= number; });
  call.pieces[number] = piece_of(batch, index, (number - first_piece(index)) * kRows);
  if (number == batch.graphs) return batch.graph_ptr[0] == 0 && batch.ends_well(call.settings.padded);
  return number > batch.graphs || batch.graph_ptr[number] <= batch.graph_ptr[number + 1];
}

// A thread for each edge, then for each node, then for each piece.
//   reads   query, key, group [N]; graph_ptr [B + 1]; src, dst [E]
//   writes  header, pieces, edge_bits, edge_set; of the tables, runs, lead_max, slots, inner and inner_top
__global__ void __launch_bounds__(kBlock) index_kernel(Call call, int64_t edge_threads, int64_t node_threads) {
  const int64_t edge = thread_number(), node = edge - edge_threads, piece = node - node_threads;
  const bool good = node < 0 ? mark_edge(call, edge) : piece < 0 ? check_node(call, node) : list_piece(call, piece);
  if (!good) call.header->failed = true;
}

// Code runs on any driver of its own major version, but cudaLaunchKernelEx came with 11.8.
constexpr int kOldestDriver = 11080;

std::string version(int number) { return std::to_string(number / 1000) + "." + std::to_string(number % 1000 / 10); }

}  // namespace

void index_batch(const Call& call) {
  const int64_t edge_blocks = blocks_for(call.batch.edges), node_blocks = blocks_for(call.batch.nodes);
  const int64_t blocks = edge_blocks + node_blocks + blocks_for(call.piece_count());
  launch_blocks(index_kernel, blocks, kBlock, call, edge_blocks * kBlock, node_blocks * kBlock);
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
