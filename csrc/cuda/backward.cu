// The backward pass. Every output depends on the inputs through its edge's log s alone. Let g[v, j] be the loss's
// gradient at log s[v, j] (0 where j -> v is no edge), G[v] its sum over the row, and d[v, j] the LeakyReLU's
// derivative, which is 1 or the slope. Then
//
//   grad_query[v] = sum over j of d[v, j] (g[v, j] - G[v] s[v, j])
//   grad_key[j]   = sum over v of d[v, j] (g[v, j] - G[v] s[v, j])
//
// A sum of floats has one owner and a fixed order. A hub's edges are spread over all rows, so their terms are added
// atomically, but as integers, whose sum has no order. Their unit is at most 2^-29 of the key's largest term.
#include "launch.cuh"
#include "tables.cuh"

namespace textssl::cuda {
namespace {

constexpr int kNotFinite = 255;  // a float's exponent field

TEXTSSL_DEVICE int peak_exponent(const Call& call, int64_t key) { return call.peak[key] >> 23; }

// The exponent of a key's unit. It leaves room for 2^33 terms.
TEXTSSL_DEVICE int unit_exponent(const Call& call, int64_t key) { return peak_exponent(call, key) - 126 - 30; }

TEXTSSL_DEVICE void write_term(const Call& call, int64_t edge, int64_t key, float term) {
  call.term[edge] = term;
  atomicMax(call.peak + key, bit_cast<uint32_t>(term) & 0x7FFFFFFFu);
}

// A tile for each row: the query's gradient, and what each of the row's edges adds to its key's.
//   reads   query, key, total, share [N]; src, order, saved.score, inner [E]; picked; upstream
//   writes  gradients.query, row_scale, peak [N]; term [E + new edges]
__global__ void __launch_bounds__(kBlock) query_grad_kernel(Call call) {
  const Tile<kRowLanes> tile;
  const Batch& batch = call.batch;
  const Picked& picked = call.picked;
  const Saved& saved = call.saved;
  const int64_t node = tile.number();
  if (node >= batch.nodes) return;
  if (is_refused(call)) {
    if (tile.lane == 0) call.gradients.query[node] = call.gradients.key[node] = NAN;
    return;
  }
  const float query = batch.query[node], slope = call.settings.slope, temperature = call.settings.temperature;

  Sides<float> grad{0, 0};
  const auto add = [&](int64_t src, float edge_grad) {
    const bool upper = is_upper(query, batch.key[src]);
    grad = {grad.upper + (upper ? edge_grad : 0.0f), grad.lower + (upper ? 0.0f : edge_grad)};
    return upper ? edge_grad : slope * edge_grad;
  };
  const int64_t stop = picked.first_into(node + 1);
  for (int64_t at = picked.first_into(node) + tile.lane; at < stop; at += kRowLanes) {
    const float edge_grad = grad_via_outputs(call.upstream.score[at], call.upstream.prob[at], picked.score[at],
                                             picked.prob[at], temperature);
    write_term(call, batch.edges + at, picked.src[at], add(picked.src[at], edge_grad));
  }
  const int64_t begin = saved.row_ptr[node] + tile.lane, end = saved.row_ptr[node + 1];
  for (int64_t at = begin; at < end; at += kRowLanes) {
    const int64_t edge = saved.order[at], src = batch.src[edge];
    const float edge_grad = grad_via_logit(call.upstream.edge_logit[edge], saved.score[at], temperature);
    call.term[edge] = add(src, src == node ? 0.0f : edge_grad);
  }

  grad = {tile.sum(grad.upper), tile.sum(grad.lower)};
  const float row_grad = grad.upper + grad.lower;
  if (tile.lane == 0) {
    call.gradients.query[node] = query_gradient(grad, saved.share[node], slope);
    call.row_scale[node] = row_grad / saved.total[node];
  }
  for (int64_t at = begin; at < end; at += kRowLanes) {
    const int64_t edge = saved.order[at], src = batch.src[edge];
    const float through_total = (is_upper(query, batch.key[src]) ? 1.0f : slope) * row_grad * saved.score[at];
    write_term(call, edge, src, call.term[edge] - (saved.inner[at] ? through_total : 0.0f));
  }
}

// A thread for each edge: term_sum[src] += term, in fixed point.
//   reads   term [E + new edges], peak [N]
//   writes  term_sum [N]
__global__ void __launch_bounds__(kBlock) sum_terms_kernel(Call call) {
  const int64_t edge = thread_number(), existing = call.batch.edges;
  if (edge >= existing + call.picked.count || is_refused(call)) return;
  const int64_t key = edge < existing ? call.batch.src[edge] : call.picked.src[edge - existing];
  if (key < 0 || peak_exponent(call, key) == kNotFinite) return;
  const long long units = llrint(ldexp(static_cast<double>(call.term[edge]), -unit_exponent(call, key)));
  atomicAdd(call.term_sum + key, static_cast<unsigned long long>(units));
}

// A tile for each key: its edges' terms, less the sum of d G s over the rows of other groups.
//   reads   term_sum, peak, row_scale, top, query, key, group [N], or the skip sampler's tables
//   writes  gradients.key [N]
// Asked for more than four blocks on a multiprocessor, it would spill.
__global__ void __launch_bounds__(kBlock, 4) key_grad_kernel(Call call) {
  const Tile<kRowLanes> tile;
  const Batch& batch = call.batch;
  const int64_t node = tile.number();
  if (node >= batch.nodes || is_refused(call)) return;
  const float key = batch.key[node], slope = call.settings.slope;

  Sum sum;
  if (tile.lane == 0) {
    const auto units = static_cast<int64_t>(call.term_sum[node]);
    const double terms = ldexp(static_cast<double>(units), unit_exponent(call, node));
    sum.add(peak_exponent(call, node) == kNotFinite ? bit_cast<float>(call.peak[node]) : static_cast<float>(terms));
  }
  const Graph graph = graph_of(batch, node);
  if (!uses_skip(call, graph)) {
    const int64_t group = batch.group[node];
    for (int64_t row = graph.first + tile.lane; row < graph.first + graph.size; row += kRowLanes) {
      if (batch.group[row] == group) continue;
      const float weight = expf(shifted_logit(batch.query[row], key, call.saved.top[row], slope));
      sum.add(-(is_upper(batch.query[row], key) ? 1.0f : slope) * call.row_scale[row] * weight);
    }
  } else if (tile.lane == 0) {
    sum.add(-grad_via_totals(group_sums(call, graph, node, -key), key, leader_of(call, graph).maxima, slope));
  }
  const float gradient = tile.sum(sum.value);
  if (tile.lane == 0) call.gradients.key[node] = gradient;
}

}  // namespace

void write_gradients(const Call& call) {
  begin_pass(call.queue, call.peak, call.zeroed);
  launch(query_grad_kernel, call.batch.nodes * kRowLanes, call);
  launch(sum_terms_kernel, call.batch.edges + call.picked.count, call);
  if (call.any_skip) build_tables(call);
  launch(key_grad_kernel, call.batch.nodes * kRowLanes, call);
}

}  // namespace textssl::cuda
