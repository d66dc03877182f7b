// The kernels of common/scores.h: one launch forward, and two backward, of which the second sums over the nodes.
#include "../common/scores.h"

#include <algorithm>

#include "features.h"
#include "launch.cuh"
#include "tile.cuh"

namespace textssl {
namespace {

using cuda::kBlock;
using cuda::Queue;
using cuda::Tile;

constexpr int kPairBlock = 2 * kMaxAttentionWidth;  // a thread for each entry of a [2, F] matrix
constexpr int kPartNodes = 32, kMostParts = 512;

struct Attention {
  const float *feat, *attention, *weight;
  int64_t nodes;
  int width;

  // Each block repeats the small product, and serves one part of the nodes.
  int parts() const {
    if (width > kMaxAttentionWidth) throw std::invalid_argument("The attention kernel takes up to 256 features.");
    return static_cast<int>(std::min<int64_t>(kMostParts, (nodes + kPartNodes - 1) / kPartNodes));
  }

  TEXTSSL_DEVICE int64_t start_of(int64_t part) const { return nodes * part / gridDim.x; }

  // A whole block writes attention weight, [2, F].
  TEXTSSL_DEVICE void fold(float* folded) const {
    if (static_cast<int>(threadIdx.x) < 2 * width) {
      const int row = threadIdx.x / width, column = threadIdx.x % width;
      float sum = 0.0f;
#pragma unroll 16
      for (int i = 0; i < width; ++i) sum += attention[row * width + i] * weight[i * width + column];
      folded[threadIdx.x] = sum;
    }
    __syncthreads();
  }
};

__global__ void __launch_bounds__(kPairBlock) attention_kernel(Queue, Attention in, float* query, float* key) {
  __shared__ float folded[kPairBlock];
  in.fold(folded);
  const Tile<32> tile;
  const int64_t last = in.start_of(blockIdx.x + 1);
  for (int64_t node = in.start_of(blockIdx.x) + threadIdx.x / 32; node < last; node += kPairBlock / 32) {
    float as_query = 0.0f, as_key = 0.0f;
    for (int i = tile.lane; i < in.width; i += 32) {
      const float value = in.feat[node * in.width + i];
      as_query += value * folded[i];
      as_key += value * folded[in.width + i];
    }
    as_query = tile.sum(as_query), as_key = tile.sum(as_key);
    if (tile.lane == 0) query[node] = as_query, key[node] = as_key;
  }
}

// Writes the features' gradient, and into partial [parts, 2, F] each part's share of the folded matrix's.
__global__ void __launch_bounds__(kPairBlock) attention_nodes_kernel(Queue, Attention in, const float* grad_query,
                                                                     const float* grad_key, float* partial,
                                                                     float* grad_feat) {
  __shared__ float folded[kPairBlock];
  in.fold(folded);
  const int64_t first = in.start_of(blockIdx.x), last = in.start_of(blockIdx.x + 1);
  const int width = in.width, lane = threadIdx.x % 32;
  for (int64_t node = first + threadIdx.x / 32; node < last; node += kPairBlock / 32) {
    const float of_query = grad_query[node], of_key = grad_key[node];
    for (int i = lane; i < width; i += 32)
      grad_feat[node * width + i] = of_query * folded[i] + of_key * folded[width + i];
  }
  if (static_cast<int>(threadIdx.x) >= 2 * width) return;
  const float* grad = static_cast<int>(threadIdx.x) < width ? grad_query : grad_key;
  const float* column = in.feat + threadIdx.x % width;
  float sum = 0.0f;
#pragma unroll 8
  for (int64_t node = first; node < last; ++node) sum += grad[node] * column[node * width];
  partial[blockIdx.x * 2 * width + threadIdx.x] = sum;
}

// A block serves one row of the weight, and the same column of the attention.
__global__ void __launch_bounds__(kPairBlock) attention_sums_kernel(Queue, Attention in, const float* partial,
                                                                    int parts, float* grad_attention,
                                                                    float* grad_weight) {
  __shared__ float grad_folded[kPairBlock];
  const int width = in.width, row = blockIdx.x, at = threadIdx.x;
  if (at < 2 * width) {
    float sum = 0.0f;
#pragma unroll 16
    for (int part = 0; part < parts; ++part) sum += partial[part * 2 * width + at];
    grad_folded[at] = sum;
  }
  __syncthreads();
  if (at < width)
    grad_weight[row * width + at] =
        in.attention[row] * grad_folded[at] + in.attention[width + row] * grad_folded[width + at];
  if (at >= 64) return;
  const Tile<32> tile;
  const int side = at / 32;
  float sum = 0.0f;
  for (int i = tile.lane; i < width; i += 32) sum += grad_folded[side * width + i] * in.weight[row * width + i];
  sum = tile.sum(sum);
  if (tile.lane == 0) grad_attention[side * width + row] = sum;
}

struct Directions {
  const float *feat, *mapped, *log_scale;
  int64_t nodes, width;
  double factor;
  int spare;

  TEXTSSL_DEVICE double length() const { return sqrt(factor * expf(*log_scale)); }

  // These two are not yet scaled.
  TEXTSSL_DEVICE double key(int64_t node, int64_t i) const {
    return static_cast<double>(feat[node * width + i]) + mapped[(2 * node + 1) * width + i];
  }
  TEXTSSL_DEVICE double query(int64_t node, int64_t i) const { return key(node, i) + mapped[2 * node * width + i]; }
};

// A NaN stays NaN.
TEXTSSL_DEVICE double inverse_length(double squares) { return squares == 0.0 ? 0.0 : 1.0 / sqrt(squares); }

// From here on a warp serves a node.
__global__ void __launch_bounds__(kBlock) directions_kernel(Queue, Directions in, float* query, float* key) {
  const Tile<32> tile;
  const int64_t node = tile.number(), row = node * (in.width + in.spare);
  if (node >= in.nodes) return;
  double query_squares = 0.0, key_squares = 0.0;
  for (int64_t i = tile.lane; i < in.width; i += 32) {
    query_squares += in.query(node, i) * in.query(node, i);
    key_squares += in.key(node, i) * in.key(node, i);
  }
  query_squares = tile.sum(query_squares), key_squares = tile.sum(key_squares);
  const double length = in.length();
  const double to_query = length * inverse_length(query_squares), to_key = length * inverse_length(key_squares);
  for (int64_t i = tile.lane; i < in.width; i += 32) {
    const double as_query = in.query(node, i), as_key = in.key(node, i);
    query[row + i] = static_cast<float>(as_query * to_query);
    key[row + i] = static_cast<float>(as_key * to_key);
  }
  if (tile.lane >= in.spare) return;
  query[row + in.width + tile.lane] = 0.0f;
  key[row + in.width + tile.lane] = key_squares == 0.0 && tile.lane == 0 ? static_cast<float>(length) : 0.0f;
}

// Also writes into terms [N] each node's share of log_scale's gradient.
__global__ void __launch_bounds__(kBlock)
    directions_nodes_kernel(Queue, Directions in, const float* grad_query, const float* grad_key, float* terms,
                            float* grad_feat, float* grad_mapped) {
  const Tile<32> tile;
  const int64_t node = tile.number(), width = in.width, row = node * (width + in.spare);
  if (node >= in.nodes) return;
  double query_squares = 0.0, key_squares = 0.0, query_dot = 0.0, key_dot = 0.0;
  for (int64_t i = tile.lane; i < width; i += 32) {
    const double query = in.query(node, i), key = in.key(node, i);
    query_squares += query * query, query_dot += query * grad_query[row + i];
    key_squares += key * key, key_dot += key * grad_key[row + i];
  }
  query_squares = tile.sum(query_squares), key_squares = tile.sum(key_squares);
  const double length = in.length(), to_query = inverse_length(query_squares), to_key = inverse_length(key_squares);
  // The gradients' parts along their own vectors, which change only the length.
  const double query_along = tile.sum(query_dot) * to_query, key_along = tile.sum(key_dot) * to_key;
  for (int64_t i = tile.lane; i < width; i += 32) {
    const double of_query = length * to_query * (grad_query[row + i] - in.query(node, i) * to_query * query_along);
    const double of_key = length * to_key * (grad_key[row + i] - in.key(node, i) * to_key * key_along);
    grad_mapped[2 * node * width + i] = static_cast<float>(of_query);
    grad_mapped[(2 * node + 1) * width + i] = grad_feat[node * width + i] = static_cast<float>(of_query + of_key);
  }
  const double along = query_along + (key_squares == 0.0 ? grad_key[row + width] : key_along);
  if (tile.lane == 0) terms[node] = static_cast<float>(length / 2 * along);
}

__global__ void __launch_bounds__(kPairBlock) total_kernel(Queue, const float* terms, int64_t count, float* total) {
  __shared__ double of_warp[kPairBlock / 32];
  const Tile<32> tile;
  double sum = 0.0;
#pragma unroll 8
  for (int64_t at = threadIdx.x; at < count; at += kPairBlock) sum += terms[at];
  sum = tile.sum(sum);
  if (tile.lane == 0) of_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int warp = 1; warp < kPairBlock / 32; ++warp) sum += of_warp[warp];
  *total = static_cast<float>(sum);
}

}  // namespace

void attention_forward(const float* feat, const float* attention, const float* weight, int64_t nodes, int64_t width,
                       float* query, float* key, const Where& where) {
  const Attention in{feat, attention, weight, nodes, static_cast<int>(width)};
  cuda::begin_pass(where.place);
  cuda::launch_blocks(attention_kernel, in.parts(), kPairBlock, where.place, in, query, key);
}

void attention_backward(const float* feat, const float* attention, const float* weight, int64_t nodes, int64_t width,
                        const float* grad_query, const float* grad_key, float* scratch, float* grad_feat,
                        float* grad_attention, float* grad_weight, const Where& where) {
  const Attention in{feat, attention, weight, nodes, static_cast<int>(width)};
  const int parts = in.parts();
  cuda::begin_pass(where.place);
  cuda::launch_blocks(attention_nodes_kernel, parts, kPairBlock, where.place, in, grad_query, grad_key, scratch,
                      grad_feat);
  cuda::launch_blocks(attention_sums_kernel, width, kPairBlock, where.place, in, scratch, parts, grad_attention,
                      grad_weight);
}

void directions_forward(const float* feat, const float* mapped, const float* log_scale, int64_t nodes, int64_t width,
                        double factor, int spare, float* query, float* key, const Where& where) {
  const Directions in{feat, mapped, log_scale, nodes, width, factor, spare};
  cuda::begin_pass(where.place);
  cuda::launch(directions_kernel, 32 * nodes, where.place, in, query, key);
}

void directions_backward(const float* feat, const float* mapped, const float* log_scale, int64_t nodes, int64_t width,
                         double factor, int spare, const float* grad_query, const float* grad_key, float* scratch,
                         float* grad_feat, float* grad_mapped, float* grad_log_scale, const Where& where) {
  const Directions in{feat, mapped, log_scale, nodes, width, factor, spare};
  cuda::begin_pass(where.place);
  cuda::launch(directions_nodes_kernel, 32 * nodes, where.place, in, grad_query, grad_key, scratch, grad_feat,
               grad_mapped);
  cuda::launch_blocks(total_kernel, 1, kPairBlock, where.place, scratch, nodes, grad_log_scale);
}

}  // namespace textssl
