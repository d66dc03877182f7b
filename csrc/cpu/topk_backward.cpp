// g[v, i]       = grad_score[v, i] + weight[v, i] (grad_weight[v, i] - sum over i' of weight[v, i'] grad_weight[v, i'])
// grad_query[v] = the sum over i of g[v, i] key[index[v, i]]
// grad_key[j]   = the sum of g[v, i] query[v] over index[v, i] = j, by ascending v
// With `distance`, twice the difference from the node's own row stands for the other end's row.
//   reads   query [N, d]; key [M, d]; index, weight, grad_score, grad_weight [N, k]
//   writes  grad_query [N, d]; grad_key [M, d]
#include "buffer.h"
#include "features.h"
#include "lanes.h"
#include "topk.h"

namespace textssl::cpu {

void topk_backward(const topk::Backward& call, int threads) {
  const int64_t nodes = call.nodes, keys = call.keys, width = call.width, k = call.k;
  const auto combine = lanes().topk->combine;
  Buffer<float> grad(nodes * k);
  in_parts({threads}, nodes, nodes * k * width, [&](int64_t begin, int64_t end) {
    for (int64_t node = begin; node < end; ++node) {
      float row_sum = 0.0f;
      for (int64_t slot = node * k; slot < (node + 1) * k; ++slot) row_sum += call.weighted_grad(slot);
      TopkTerm terms[topk::kMaxK];
      int count = 0;
      for (int64_t slot = node * k; slot < (node + 1) * k; ++slot) {
        grad[slot] = call.score_grad(slot, row_sum);
        if (call.has_source(slot)) terms[count++] = {static_cast<int32_t>(call.index[slot]), grad[slot]};
      }
      const float* own = call.distance ? call.query + node * width : nullptr;
      combine(terms, count, call.key, own, width, call.grad_query + node * width);
    }
  });

  // A stable sort by source gives each key its terms, so no two threads add to one sum.
  Buffer<int64_t> start(keys + 2);
  Buffer<TopkTerm> terms(nodes * k);
  sort_into_bins(
      nodes * k, keys + 1, start.data(), [&](int64_t slot) { return call.has_source(slot) ? call.index[slot] : keys; },
      [&](int64_t slot, int64_t place) { terms[place] = {static_cast<int32_t>(slot / k), grad[slot]}; });
  in_parts({threads}, keys, (nodes * k + keys) * width, [&](int64_t begin, int64_t end) {
    for (int64_t node = begin; node < end; ++node) {
      const float* own = call.distance ? call.key + node * width : nullptr;
      combine(terms.data() + start[node], start[node + 1] - start[node], call.query, own, width,
              call.grad_key + node * width);
    }
  });
}

}  // namespace textssl::cpu
