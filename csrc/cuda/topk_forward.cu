// index[v] = the k candidates j with the largest score[v, j] + noise * gumbel(v, j); weight = softmax(score).
//   reads   query [N, d]; key [M, d]; their offsets [B + 1] and groups [N], [M]; src, dst [E]; seed [B]
//   writes  index, score, weight [N, k]; valid [1]
//
// A block takes 64 rows of one graph and streams its keys through shared memory, 64 columns at a time. A thread sums
// 4 x 4 pairs, so one Philox call serves a row's four, and the 16 threads that share four rows keep their lists.
// Each sum runs through the features in order, in float32: TF32 on the tensor cores would change the selection.
#include <algorithm>

#include "launch.cuh"
#include "topk.h"
#include "topk_list.cuh"

namespace textssl::cuda {
namespace {

constexpr int kSide = 64, kDepth = 32;  // a tile's rows and columns, and the features that are staged at once
static_assert(kBlock == kSide / 4 * kListLanes && kSide == 4 * kListLanes && topk::kMaxK == 4 * kListLanes);

// Few, large graphs have too few tiles of rows to fill a GPU, so several blocks share out each tile's columns.
// The result does not depend on this number.
int splits_for(int64_t nodes, int64_t keys, int64_t graphs) {
  constexpr int64_t kEnoughBlocks = 1024, kLeastColumns = 512;
  const int64_t wanted = kEnoughBlocks / (nodes / kSide + 1), allowed = keys / (graphs + (graphs == 0)) / kLeastColumns;
  const int64_t splits = wanted < allowed ? wanted : allowed;
  return splits > 1 ? static_cast<int>(splits) : 1;
}

// The table of edges has 2 to this power slots, which leaves it at least half empty.
int table_bits(int64_t edges) {
  int bits = 1;
  while (int64_t{1} << bits < 2 * edges) ++bits;
  return bits;
}

struct Work : topk::Forward {
  Code* refused;  // [1]
  Code* table;    // [slots] the existing edges as a hash set, with 0 for a free slot
  Code* partial;  // [N, splits, k] each split's list, if there are several
  bool* valid;
  int64_t slots;
  int bits, splits;

  TEXTSSL_DEVICE Code edge_code(int64_t src, int64_t dst) const { return dst * keys.count + src + 1; }
  TEXTSSL_DEVICE int64_t home(Code edge) const { return edge * 0x9E3779B97F4A7C15ull >> (64 - bits); }

  TEXTSSL_DEVICE void add_edge(int64_t src, int64_t dst) const {
    const Code edge = edge_code(src, dst);
    for (int64_t at = home(edge);; at = (at + 1) & (slots - 1)) {
      const Code found = atomicCAS(table + at, Code{0}, edge);
      if (found == 0 || found == edge) return;
    }
  }

  TEXTSSL_DEVICE bool is_candidate(uint32_t src, uint32_t dst) const {
    if (batch.group ? keys.group[src] == batch.group[dst] : !keys.separate && src == dst) return false;
    if (batch.edges == 0) return true;
    const Code edge = edge_code(src, dst);
    for (int64_t at = home(edge);; at = (at + 1) & (slots - 1)) {
      if (table[at] == edge) return false;
      if (table[at] == 0) return true;
    }
  }
};

// Adds one feature's part to a score.
TEXTSSL_DEVICE float add_feature(bool distance, float query, float key, float score) {
  return distance ? fmaf(key - query, query - key, score) : fmaf(query, key, score);
}

// Checks thread `at`'s share of the queries or the keys, and returns how many of them lie in graphs.
TEXTSSL_DEVICE int64_t check_side(const Work& work, const float* values, const int64_t* ptr, int64_t count, int64_t at,
                                  bool& good) {
  const int64_t graphs = work.batch.graphs, end = ptr[graphs], used = end < 0 ? 0 : end < count ? end : count;
  if (at < used * work.width) good &= fabsf(values[at]) <= topk::kMaxValue;
  if (at == 0) good &= ptr[0] == 0 && end <= count;
  if (at < graphs) good &= ptr[at] <= ptr[at + 1];
  return used;
}

// Checks every input value, trusting none, and enters the edges in their table.
__global__ void __launch_bounds__(kBlock) check_kernel(Queue, Work work) {
  const Batch& batch = work.batch;
  const int64_t at = thread_number();
  bool good = true;
  const int64_t nodes = check_side(work, batch.query, batch.graph_ptr, batch.nodes, at, good);
  const int64_t keys = check_side(work, batch.key, work.keys.ptr, work.keys.count, at, good);
  if (at < batch.edges && !batch.is_padding(at)) {
    const int64_t src = batch.src[at], dst = batch.dst[at];
    good &= src >= 0 && src < keys && dst >= 0 && dst < nodes &&
            count_up_to(work.keys.ptr, batch.graphs, src) == count_up_to(batch.graph_ptr, batch.graphs, dst);
    if (good) work.add_edge(src, dst);
  }
  if (!good) *work.refused = 1;
}

// Writes one node's row of the result from its list. `first` is the first key of its graph.
template <int Slots>
TEXTSSL_DEVICE void write_row(const Work& work, const Tile<kListLanes>& tile, const List<Slots>& list, int64_t node,
                              int64_t first) {
  float score[Slots], top = -INFINITY, total = 0.0f;
#pragma unroll
  for (int slot = 0; slot < Slots; ++slot) {
    const Code code = tile.lane * Slots + slot < work.k ? list.held[slot] : 0;
    score[slot] = value_of(code);
    if (code != 0 && work.noise > 0.0f) {  // the list holds the score with its noise
      const float* query = work.batch.query + node * work.width;
      const float* key = work.batch.key + (first + column_of(code)) * work.width;
      score[slot] = 0.0f;
      for (int64_t i = 0; i < work.width; ++i) score[slot] = add_feature(work.distance, query[i], key[i], score[slot]);
    }
    top = larger(top, score[slot]);
  }
  top = tile.max(top);
#pragma unroll
  for (int slot = 0; slot < Slots; ++slot) total += score[slot] > -INFINITY ? expf(score[slot] - top) : 0.0f;
  total = tile.sum(total);
#pragma unroll
  for (int slot = 0; slot < Slots; ++slot) {
    if (tile.lane * Slots + slot >= work.k) continue;
    const int64_t at = node * work.k + tile.lane * Slots + slot;
    const bool filled = list.held[slot] != 0;
    work.index[at] = filled ? first + column_of(list.held[slot]) : -1;
    work.score[at] = filled ? score[slot] : 0.0f;
    work.weight[at] = filled ? expf(score[slot] - top) / total : 0.0f;
  }
}

struct alignas(16) Four {
  float at[4];
};

// [feature][row / 4]. With the extra Four, the 8 features of 4 rows that a warp stores fall in 32 different banks.
using Staged = Four[kDepth][kSide / 4 + 1];

// Stages the first `rows` rows of `matrix` from feature `start`, with zeros beyond either edge.
TEXTSSL_DEVICE void stage(Staged& to, const float* matrix, int32_t rows, int64_t width, int64_t start) {
#pragma unroll
  for (int step = 0; step < kSide * kDepth / kBlock; ++step) {
    const int row = threadIdx.x / 8 + step / 4 * 32, i = threadIdx.x % 8 + step % 4 * 8;
    to[i][row / 4].at[row % 4] = row < rows && start + i < width ? matrix[row * width + start + i] : 0.0f;
  }
}

// Where a graph's queries and keys begin, and how many keys it has. Node numbers are below 2^31, so 32 bits hold them
// with room for a step, and spare registers.
struct Place {
  uint32_t first, first_key, size;
};

// Offers one row's list this thread's four columns, which begin at `column`.
template <int Slots>
TEXTSSL_DEVICE void offer_row(const Work& work, const Tile<kListLanes>& tile, Place graph, uint64_t seed, uint32_t row,
                              uint32_t column, const float (&score)[4], List<Slots>& list) {
  const bool noisy = work.noise > 0.0f;
  const float floor = value_of(list.floor);
  Quad<uint32_t> words{};
  if (noisy) words = draw_words(column / 4, row, kTopkStream, seed);
  Code codes[4] = {};
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    const float bound = noisy ? score[c] + work.noise * topk::gumbel_bound<float>(words.pick(c)) : score[c];
    if (bound < floor || column + c >= graph.size ||
        !work.is_candidate(graph.first_key + column + c, graph.first + row)) {
      continue;
    }
    const float value = noisy ? score[c] - work.noise * logf(topk::exponential<float>(words.pick(c))) : score[c];
    codes[c] = encode(value, static_cast<int32_t>(column + c));
  }
  list.offer(tile, codes, work.k);
}

// Graph b owns the tiles from graph_ptr[b] / 64 + b, which leaves it enough without a count on the host.
// The padding nodes count as graph B, with no columns.
template <int Slots, bool Distance>
__global__ void __launch_bounds__(kBlock, Slots == 1 ? 2 : 1) select_kernel(Queue, Work work) {
  __shared__ Staged queries, keys;
  const Batch& batch = work.batch;
  if (thread_number() == 0) *work.valid = *work.refused == 0;
  if (*work.refused != 0) {
    for (int64_t at = thread_number(); at < batch.nodes * work.k; at += static_cast<int64_t>(gridDim.x) * kBlock) {
      work.index[at] = at / work.k < work.keys.count ? at / work.k : work.keys.count - 1;
      work.score[at] = work.weight[at] = NAN;
    }
    return;
  }
  const uint32_t number = blockIdx.x / work.splits, split = blockIdx.x % work.splits;
  const int64_t* ptr = batch.graph_ptr;
  const int64_t index = count_while(batch.graphs + 1, [=](int64_t b) { return ptr[b] / kSide + b <= number; }) - 1;
  const bool real = index < batch.graphs;
  const uint32_t first = ptr[index], rows = (real ? ptr[index + 1] : batch.nodes) - first;
  const uint32_t first_key = work.keys.ptr[index], size = real ? work.keys.ptr[index + 1] - first_key : 0;
  const uint32_t begin = (number - first / kSide - index) * kSide;
  if (begin >= rows) return;

  const Tile<kListLanes> tile;
  const int quad = threadIdx.x / kListLanes;
  const uint32_t row = begin + 4 * quad;
  __shared__ uint64_t seed;  // in registers it would spill; it is read only after a barrier
  if (threadIdx.x == 0) seed = work.noise > 0.0f && size > 0 ? work.seed.of(index) : 0;
  List<Slots> lists[4];
  for (uint32_t column = split * kSide; column < size; column += work.splits * kSide) {
    float score[4][4] = {};
    for (int64_t start = 0; start < work.width; start += kDepth) {
      __syncthreads();
      stage(queries, batch.query + (first + begin) * work.width, rows - begin, work.width, start);
      stage(keys, batch.key + (first_key + column) * work.width, size - column, work.width, start);
      __syncthreads();
      if (row >= rows) continue;
#pragma unroll 8
      for (int i = 0; i < kDepth; ++i) {
        const Four query = queries[i][quad], key = keys[i][tile.lane];
#pragma unroll
        for (int at = 0; at < 16; ++at)
          score[at / 4][at % 4] = add_feature(Distance, query.at[at / 4], key.at[at % 4], score[at / 4][at % 4]);
      }
    }
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      if (row + r >= rows) continue;
      offer_row(work, tile, {first, first_key, size}, seed, row + r, column + 4 * tile.lane, score[r], lists[r]);
    }
  }
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    if (row + r >= rows) continue;
    const int64_t node = first + row + r;
    if (work.splits == 1) write_row(work, tile, lists[r], node, first_key);
#pragma unroll
    for (int slot = 0; slot < Slots; ++slot) {
      const int place = tile.lane * Slots + slot;
      if (work.splits > 1 && place < work.k)
        work.partial[(node * work.splits + split) * work.k + place] = lists[r].held[slot];
    }
  }
}

// Joins each node's lists from the splits.
template <int Slots>
__global__ void __launch_bounds__(kBlock) merge_kernel(Queue, Work work) {
  const Tile<kListLanes> tile;
  const int64_t node = tile.number(), count = work.splits * work.k;
  if (node >= work.batch.nodes || *work.refused != 0) return;
  List<Slots> list;
  for (int64_t start = 0; start < count; start += kListLanes) {
    Code codes[1] = {start + tile.lane < count ? work.partial[node * count + start + tile.lane] : 0};
    list.offer(tile, codes, work.k);
  }
  write_row(work, tile, list, node, work.keys.ptr[graph_of(work.batch, node).index]);
}

}  // namespace

int64_t topk_forward_bytes(int64_t nodes, int64_t keys, int64_t graphs, int64_t edges, int k) {
  const int splits = splits_for(nodes, keys, graphs);
  return (1 + (int64_t{1} << table_bits(edges)) + (splits > 1 ? nodes * splits * k : 0)) * sizeof(Code);
}

void topk_forward(const topk::Forward& call, bool* valid, char* memory, const Queue& queue) {
  const Batch& batch = call.batch;
  const int bits = table_bits(batch.edges), splits = splits_for(batch.nodes, call.keys.count, batch.graphs);
  const int64_t slots = int64_t{1} << bits;
  Code* codes = reinterpret_cast<Code*>(memory);
  const Work work{call, codes, codes + 1, codes + 1 + slots, valid, slots, bits, splits};
  const bool small = call.k <= kListLanes;
  begin_pass(queue, memory, (1 + slots) * sizeof(Code));
  const int64_t entries = std::max(batch.nodes, call.keys.count) * call.width;
  launch(check_kernel, std::max({entries, batch.edges, batch.graphs + 1}), queue, work);
  const int64_t tiles = batch.nodes / kSide + batch.graphs + 1;
  const auto by_product = small ? select_kernel<1, false> : select_kernel<4, false>;
  const auto by_distance = small ? select_kernel<1, true> : select_kernel<4, true>;
  launch_blocks(call.distance ? by_distance : by_product, tiles * work.splits, kBlock, queue, work);
  if (work.splits > 1) launch(small ? merge_kernel<1> : merge_kernel<4>, batch.nodes * kListLanes, queue, work);
}

}  // namespace textssl::cuda
