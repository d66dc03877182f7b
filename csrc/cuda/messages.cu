// gather_forward and gather_backward of common/features.h:
//   out[v] = [feat[v] | feat[v] / d[v] + sum over static u -> v | sum over learned u -> v]
// where an edge adds weight * feat[u] / sqrt(d[u] * d[v]). Reads feat [N, F], and writes out [N, 2 F or 3 F].
// `degree` [N] holds d - 1, so that it can start as zeros.
#include <algorithm>

#include "features.h"
#include "launch.cuh"
#include "tile.cuh"

namespace textssl {
namespace {

using cuda::kBlock;
using cuda::Queue;
using cuda::Tile;

// Up to kFewEdges, kTalliers blocks can each read every edge in about the time that a further launch would take.
constexpr int kWideBlock = 1024, kTalliers = 16, kLoadsAtOnce = 8;
constexpr int64_t kFewEdges = 1 << 16;

struct Edge {
  int64_t src, dst;
  float weight;
  float* grad_weight;
  int64_t block;  // the first column of out that it adds to
  bool real;
};

// Both kinds of edges, numbered through, so that one launch serves them.
struct Graphs {
  EdgeList first, second;
  int64_t nodes, width, stride;

  Graphs(const std::vector<EdgeList>& kinds, int64_t nodes, int64_t width)
      : first(kinds[0]),
        second(kinds.size() > 1 ? kinds[1] : EdgeList{}),
        nodes(nodes),
        width(width),
        stride(width * (1 + static_cast<int64_t>(kinds.size()))) {}

  TEXTSSL_INLINE int64_t edges() const { return first.count + second.count; }

  TEXTSSL_DEVICE Edge edge(int64_t number) const {
    const bool later = number >= first.count;
    const EdgeList list = later ? second : first;
    const int64_t at = later ? number - first.count : number, src = list.src[at], dst = list.dst[at];
    const bool real = src >= 0 && src < nodes && dst >= 0 && dst < nodes;
    return {src, dst, list.weight[at], list.grad_weight ? list.grad_weight + at : nullptr, width * (1 + later), real};
  }
};

TEXTSSL_DEVICE float edge_norm(const float* degree, const Edge& edge) {
  return 1.0f / sqrtf((1.0f + degree[edge.src]) * (1.0f + degree[edge.dst]));
}

// A whole block adds the weights of the edges into the nodes from `first` to before `last`.
TEXTSSL_DEVICE void tally(const EdgeList& list, int64_t nodes, int64_t first, int64_t last, float* degree) {
  for (int64_t start = threadIdx.x; start < list.count; start += kLoadsAtOnce * kWideBlock) {
    int64_t dst[kLoadsAtOnce];
#pragma unroll
    for (int i = 0; i < kLoadsAtOnce; ++i) {
      const int64_t at = start + i * kWideBlock;
      dst[i] = at < list.count ? list.dst[at] : -1;
    }
#pragma unroll
    for (int i = 0; i < kLoadsAtOnce; ++i) {
      if (dst[i] < first || dst[i] >= last) continue;
      const int64_t at = start + i * kWideBlock, src = list.src[at];
      const float weight = list.weight[at];
      if (src >= 0 && src < nodes) atomicAdd(degree + dst[i], weight);
    }
  }
}

// The first `talliers` blocks each clear and sum the degrees of a range of nodes. With none, the degrees are left at 0.
// In the other blocks a warp writes a node's row of out, with zeros for the sums.
__global__ void __launch_bounds__(kWideBlock)
    start_kernel(Queue, Graphs graphs, int talliers, const float* feat, float* degree, float* out) {
  if (static_cast<int>(blockIdx.x) < talliers) {
    const int64_t first = graphs.nodes * blockIdx.x / talliers, last = graphs.nodes * (blockIdx.x + 1) / talliers;
    for (int64_t node = first + threadIdx.x; node < last; node += kWideBlock) degree[node] = 0.0f;
    __syncthreads();
    tally(graphs.first, graphs.nodes, first, last, degree);
    tally(graphs.second, graphs.nodes, first, last, degree);
    return;
  }
  const Tile<32> tile;
  const int64_t node = tile.number() - talliers * (kWideBlock / 32);
  if (node >= graphs.nodes) return;
  if (talliers == 0 && tile.lane == 0) degree[node] = 0.0f;
  for (int64_t i = tile.lane; i < graphs.stride; i += 32)
    out[node * graphs.stride + i] = i < graphs.width ? feat[node * graphs.width + i] : 0.0f;
}

__global__ void __launch_bounds__(kBlock) degree_kernel(Queue, Graphs graphs, float* degree) {
  if (cuda::thread_number() >= graphs.edges()) return;
  const Edge edge = graphs.edge(cuda::thread_number());
  if (edge.real) atomicAdd(degree + edge.dst, edge.weight);
}

// From here on a warp serves a node or an edge. In this kernel each node's loop follows the edges.
__global__ void __launch_bounds__(kBlock)
    edge_kernel(Queue, Graphs graphs, const float* feat, const float* degree, float* out) {
  const Tile<32> tile;
  const int64_t node = tile.number() - graphs.edges();
  if (node >= graphs.nodes) return;
  const Edge edge = node < 0 ? graphs.edge(tile.number()) : Edge{node, node, 1.0f, nullptr, graphs.width, true};
  if (!edge.real) return;
  const float factor = edge.weight * edge_norm(degree, edge);
  for (int64_t i = tile.lane; i < graphs.width; i += 32)
    atomicAdd(out + edge.dst * graphs.stride + edge.block + i, factor * feat[edge.src * graphs.width + i]);
}

__global__ void __launch_bounds__(kBlock)
    node_grad_kernel(Queue, Graphs graphs, const float* grad, const float* degree, float* grad_feat) {
  const Tile<32> tile;
  const int64_t node = tile.number();
  if (node >= graphs.nodes) return;
  for (int64_t i = tile.lane; i < graphs.width; i += 32) {
    const float* from = grad + node * graphs.stride + i;
    grad_feat[node * graphs.width + i] = from[0] + from[graphs.width] / (1.0f + degree[node]);
  }
}

__global__ void __launch_bounds__(kBlock) edge_grad_kernel(Queue, Graphs graphs, const float* feat, const float* grad,
                                                           const float* degree, float* grad_feat) {
  const Tile<32> tile;
  if (tile.number() >= graphs.edges()) return;
  const Edge edge = graphs.edge(tile.number());
  float dot = 0.0f;
  if (edge.real) {
    const float norm = edge_norm(degree, edge);
    for (int64_t i = tile.lane; i < graphs.width; i += 32) {
      const float grad_message = norm * grad[edge.dst * graphs.stride + edge.block + i];
      atomicAdd(grad_feat + edge.src * graphs.width + i, edge.weight * grad_message);
      dot += grad_message * feat[edge.src * graphs.width + i];
    }
  }
  if (edge.grad_weight == nullptr) return;
  dot = tile.sum(dot);
  if (tile.lane == 0) *edge.grad_weight = dot;
}

}  // namespace

void gather_forward(const float* feat, int64_t nodes, int64_t width, const std::vector<EdgeList>& kinds, float* degree,
                    float* out, const Where& where) {
  const Graphs graphs(kinds, nodes, width);
  const int talliers = graphs.edges() > kFewEdges ? 0 : static_cast<int>(std::min<int64_t>(kTalliers, nodes / 64 + 1));
  const int64_t blocks = talliers + (32 * nodes + kWideBlock - 1) / kWideBlock;
  cuda::begin_pass(where.place);
  cuda::launch_blocks(start_kernel, blocks, kWideBlock, where.place, graphs, talliers, feat, degree, out);
  if (talliers == 0) cuda::launch(degree_kernel, graphs.edges(), where.place, graphs, degree);
  cuda::launch(edge_kernel, 32 * (graphs.edges() + nodes), where.place, graphs, feat, degree, out);
}

void gather_backward(const float* feat, int64_t nodes, int64_t width, const std::vector<EdgeList>& kinds,
                     const float* degree, const float* grad, float* grad_feat, const Where& where) {
  const Graphs graphs(kinds, nodes, width);
  cuda::begin_pass(where.place);
  cuda::launch(node_grad_kernel, 32 * nodes, where.place, graphs, grad, degree, grad_feat);
  cuda::launch(edge_grad_kernel, 32 * graphs.edges(), where.place, graphs, feat, grad, degree, grad_feat);
}

}  // namespace textssl
