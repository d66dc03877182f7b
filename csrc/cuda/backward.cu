// The backward pass. Every output depends on the inputs through its edge's log s alone. Let g[v, j] be the loss's
// gradient at log s[v, j] (0 where j -> v is no edge), G[v] its sum over the row, and d[v, j] the LeakyReLU's
// derivative, which is 1 or the slope. Then
//
//   grad_query[v] = sum over j of d[v, j] (g[v, j] - G[v] s[v, j])
//   grad_key[j]   = sum over v of d[v, j] (g[v, j] - G[v] s[v, j])
//
// The edges add their terms to NodeSums. Then each key takes away its sum of d G s.
#include "existing.cuh"
#include "tables.cuh"

namespace textssl::cuda {
namespace {

TEXTSSL_DEVICE double* bins_of(const NodeSums& sums, int64_t node, NodeSums::Part part) {
  return sums.values + (node * NodeSums::kParts + part) * sums.bins;
}

TEXTSSL_DEVICE void add_term(const NodeSums& sums, int64_t node, NodeSums::Part part, float term) {
  const int exponent = bit_cast<uint32_t>(term) >> 23 & 255;
  if (term != 0) atomicAdd(bins_of(sums, node, part) + exponent * sums.bins / 256, static_cast<double>(term));
}

TEXTSSL_DEVICE double sum_of(const NodeSums& sums, int64_t node, NodeSums::Part part) {
  const double* bins = bins_of(sums, node, part);
  double sum = bins[0];
#pragma unroll 1
  for (int bin = 1; bin < sums.bins; ++bin) sum += bins[bin];
  return sum;
}

// G
TEXTSSL_DEVICE float row_grad(const Call& call, int64_t node) {
  return static_cast<float>(sum_of(call.sums, node, NodeSums::kUpper) + sum_of(call.sums, node, NodeSums::kLower));
}

TEXTSSL_DEVICE float times_derivative(const Call& call, float query, float key, float value) {
  return is_upper(query, key) ? value : call.settings.slope * value;
}

// A thread for each existing edge, and then for each new one.
//   reads   query, key [N]; src, dst, edge_score [E]; picked; upstream
//   writes  sums
__global__ void __launch_bounds__(kBlock) edge_grad_kernel(Call call) {
  const Batch& batch = call.batch;
  const Picked& picked = call.picked;
  const int64_t edge = thread_number(), at = edge - batch.edges;
  if (at >= picked.count) return;
  const int64_t src = at < 0 ? batch.src[edge] : picked.src[at], dst = at < 0 ? batch.dst[edge] : picked.dst[at];
  if (has_failed(call) || src == dst) return;
  const float temperature = call.settings.temperature, query = batch.query[dst], key = batch.key[src];
  const float grad = at < 0 ? grad_via_logit(call.upstream.edge_logit[edge], call.edge_score[edge], temperature)
                            : grad_via_outputs(call.upstream.score[at], call.upstream.prob[at], picked.score[at],
                                               picked.prob[at], temperature);
  add_term(call.sums, dst, is_upper(query, key) ? NodeSums::kUpper : NodeSums::kLower, grad);
  add_term(call.sums, src, NodeSums::kKey, times_derivative(call, query, key, grad));
}

// For the skip sampler: a block scans the rows' factors over one run, in one of the two orders by query.
// To save a launch, further blocks take d G s away from the keys of the inner edges.
//   reads   sums of the rows; rows, edge_score, and the saved tables
//   writes  the prefix sums; sums of the keys
__global__ void __launch_bounds__(kRun) row_scan_kernel(Call call, int64_t run_blocks) {
  const Batch& batch = call.batch;
  if (has_failed(call)) return;
  if (blockIdx.x >= run_blocks) {
    const int64_t edge = thread_number() - run_blocks * blockDim.x;
    if (edge >= batch.edges || !call.tables.inner[edge]) return;
    const int64_t src = batch.src[edge], dst = batch.dst[edge];
    const float term =
        times_derivative(call, batch.query[dst], batch.key[src], row_grad(call, dst) * call.edge_score[edge]);
    add_term(call.sums, src, NodeSums::kKey, -term);
    return;
  }
  const Piece run = call.tables.runs[blockIdx.x / 2];
  if (run.size == 0) return;
  const int order = kByQuery + blockIdx.x % 2;
  const Seat seat(run, threadIdx.x);
  const int64_t node = call.tables.node[start_in(call, run, order) + seat.index];
  const Row row = call.rows[node];
  const Sides<float> factor =
      row_factors(batch.query[node], Leader(call, run).other_top(call, node), row.top, call.settings.slope);
  const float scale = seat.real ? row_grad(call, node) / row.total : 0.0f;
  PrefixSums(call, run, order).scan(run, {factor.upper * scale, factor.lower * scale});
}

// The sum of d G s over the rows that hold this key, which eight lanes share. The rows pass through shared memory.
TEXTSSL_DEVICE float sum_over_rows(const Call& call, Piece piece, Seat seat) {
  struct alignas(16) Staged {
    float query, top, scale;  // scale = G / total
    int32_t group;
  };
  __shared__ Staged rows[kColumns];
  const Tile<kRowLanes> tile;
  const bool wide_groups = call.header->wide_groups;
  const int32_t group = short_group(call, piece, wide_groups, seat.node);
  const float key = call.batch.key[seat.node], slope = call.settings.slope;
  const auto term = [&](Staged row) {
    return times_derivative(call, row.query, key, row.scale) * __expf(shifted_logit(row.query, key, row.top, slope));
  };
  Sum total;
  for (uint32_t start = 0; start < static_cast<uint32_t>(piece.size); start += kColumns) {
    const int count = piece.size - start < kColumns ? piece.size - start : kColumns;
    const int64_t first = static_cast<int64_t>(piece.first) + start;
    if (start > 0) __syncthreads();
    for (int at = threadIdx.x; at < count; at += kBlock) {
      const Row row = call.rows[first + at];
      rows[at] = {call.batch.query[first + at], row.top, row_grad(call, first + at) / row.total,
                  short_group(call, piece, wide_groups, first + at)};
    }
    __syncthreads();
    float sum = 0;
    uint64_t same = 0;  // a bit for each of this lane's rows in the key's own group
#pragma unroll 4
    for (int at = tile.lane; at < count; at += kRowLanes) {
      const Staged row = rows[at];
      sum += row.group != group ? term(row) : 0.0f;
      same |= static_cast<uint64_t>(row.group == group) << at / kRowLanes;
    }
    for (; same != 0; same &= same - 1) {
      const int at = (__ffsll(same) - 1) * kRowLanes + tile.lane;
      if (has_edge(call, piece, seat.node, first + at)) sum += term(rows[at]);
    }
    total.add(sum);
  }
  return tile.sum(total.value);
}

// A block for each piece. Under the skip sampler, its first warp does all the work.
//   reads   sums; query, key, group [N]; rows, and edge_bits or the tables
//   writes  gradients.query, key [N]
__global__ void __launch_bounds__(kBlock, 4) node_grad_kernel(Call call) {
  const Gradients& gradients = call.gradients;
  const Piece piece = call.pieces[blockIdx.x];
  if (has_failed(call)) {  // the pieces may then miss some nodes
    if (thread_number() < call.batch.nodes) gradients.query[thread_number()] = gradients.key[thread_number()] = NAN;
    return;
  }
  const bool skips = uses_skip(call, piece);
  if (piece.size == 0 || (skips && threadIdx.x >= kRows)) return;
  const Seat seat(piece, skips ? threadIdx.x : threadIdx.x / kRowLanes);
  const bool writes = seat.real && (skips || threadIdx.x % kRowLanes == 0);
  if (!has_graph(call, piece)) {
    if (writes) gradients.query[seat.node] = gradients.key[seat.node] = 0.0f;
    return;
  }
  const float key = call.batch.key[seat.node], slope = call.settings.slope;
  const auto own = [&](NodeSums::Part part) { return static_cast<float>(sum_of(call.sums, seat.node, part)); };
  const float grad_query =
      query_gradient({own(NodeSums::kUpper), own(NodeSums::kLower)}, call.rows[seat.node].share, slope);
  float grad_key = own(NodeSums::kKey);
  if (skips) {
    const Leader leader(call, piece);
    grad_key -= grad_via_totals(group_sums(call, piece, leader, kByQuery, seat.node, -key), key, leader.maxima, slope);
  } else {
    grad_key -= sum_over_rows(call, piece, seat);
  }
  if (!writes) return;
  gradients.query[seat.node] = grad_query;
  gradients.key[seat.node] = grad_key;
}

}  // namespace

void write_gradients(const Call& call) {
  Call measured = call;
  begin_pass(call.queue, call.sums.values, lay_out_backward(measured, 0));
  launch(edge_grad_kernel, call.batch.edges + call.picked.count, call);
  if (call.any_skip) {
    const int threads = run_threads(call);
    const int64_t blocks = 2 * call.most_runs();
    launch_blocks(row_scan_kernel, blocks + blocks_for(call.batch.edges, threads), threads, call, blocks);
  }
  launch_blocks(node_grad_kernel, call.piece_count(), kBlock, call);
}

}  // namespace textssl::cuda
