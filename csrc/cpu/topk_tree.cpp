// Builds the tree of topk_tree.h: each node halves its points at the median of their widest feature.
#include "topk_tree.h"

#include <numeric>

#include "lanes.h"

namespace textssl::cpu {
namespace {

constexpr int64_t kMaxWidth = 8;

// Orders points so that each node's are a run.
struct Splitter {
  const float* points;
  int64_t width;
  int32_t* order;
  float* box;  // null for the queries
  Buffer<uint64_t> codes;

  void split(int64_t node, int32_t from, int32_t to) {
    float low[kMaxWidth], high[kMaxWidth];
    int64_t widest = 0;
    for (int64_t i = 0; i < width; ++i) {
      float least = INFINITY, most = -INFINITY;
      for (int32_t at = from; at < to; ++at) {
        least = std::min(least, points[order[at] * width + i]);
        most = std::max(most, points[order[at] * width + i]);
      }
      low[i] = least;
      high[i] = most;
      if (most - least > high[widest] - low[widest]) widest = i;
    }
    if (box) std::copy_n(high, width, std::copy_n(low, width, box + node * 2 * width));
    if (to - from <= kTopkLeaf) return;

    const int32_t middle = topk_middle(from, to);
    for (int32_t at = from; at < to; ++at) {
      codes[at] = static_cast<uint64_t>(ordered_bits(points[order[at] * width + widest])) << 32 | order[at];
    }
    std::nth_element(codes.begin() + from, codes.begin() + middle, codes.begin() + to);
    for (int32_t at = from; at < to; ++at) order[at] = static_cast<int32_t>(codes[at]);
    split(2 * node, from, middle);
    split(2 * node + 1, middle, to);
  }
};

Buffer<int32_t> tree_order(const float* points, int64_t count, int64_t width, float* box) {
  if (!lanes().topk->all_usable(points, count * width)) throw Refused{};
  Buffer<int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  Splitter{points, width, order.data(), box, Buffer<uint64_t>(count)}.split(1, 0, static_cast<int32_t>(count));
  return order;
}

// Fills in the lowest column of a node and of those below it, and returns the first.
int32_t find_lowest(const int32_t* column, int64_t node, int32_t from, int32_t to, int32_t* lowest) {
  if (to - from <= kTopkLeaf) return lowest[node] = *std::min_element(column + from, column + to);
  const int32_t middle = topk_middle(from, to);
  return lowest[node] = std::min(find_lowest(column, 2 * node, from, middle, lowest),
                                 find_lowest(column, 2 * node + 1, middle, to, lowest));
}

int64_t size_of(const int64_t* ptr, int64_t graph) { return ptr[graph + 1] - ptr[graph]; }

}  // namespace

bool KeyTree::pays(const topk::Forward& call, int64_t graph) {
  if (!call.distance || call.noise > 0.0f || call.width > kMaxWidth) return false;
  return std::min(size_of(call.batch.graph_ptr, graph), size_of(call.keys.ptr, graph)) >= 128 << call.width;
}

KeyTree::KeyTree(const topk::Forward& call, int64_t graph) {
  const int64_t width = call.width, rows = size_of(call.batch.graph_ptr, graph), keys = size_of(call.keys.ptr, graph);
  const float* query = call.batch.query + call.batch.graph_ptr[graph] * width;
  const float* key = call.batch.key + call.keys.ptr[graph] * width;
  int64_t leaves = 1;
  while (leaves * kTopkLeaf < keys) leaves *= 2;
  box_.resize(2 * leaves * 2 * width);
  column_ = tree_order(key, keys, width, box_.data());
  lowest_.resize(2 * leaves);
  find_lowest(column_.data(), 1, 0, static_cast<int32_t>(keys), lowest_.data());
  const bool same = query == key && rows == keys;
  if (!same) row_ = tree_order(query, rows, width, nullptr);
  key_.resize(keys * width);
  for (int64_t at = 0; at < keys; ++at) std::copy_n(key + column_[at] * width, width, key_.data() + at * width);
  view_ = {same ? column_.data() : row_.data(), column_.data(), key_.data(), box_.data(), lowest_.data()};
}

}  // namespace textssl::cpu
