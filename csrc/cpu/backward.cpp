// The backward pass; cuda/backward.cu opens with its formula. Each sum has one owner and a fixed order.
// In this file an edge's `grad` is the loss's gradient at its log s.
#include "parallel.h"
#include "passes.h"

namespace textssl::cpu {
namespace {

struct Term {
  int32_t row, column;
  float slope, grad;
};

struct alignas(64) Scratch {
  Buffer<Term> terms;
  Buffer<float> row_grad;
};

// The gradients but for the other groups' part of the denominators. Leaves each row's summed grad in the scratch.
void add_edge_grads(const Graph graph, const Batch& batch, const Picked& picked, const Saved& saved,
                    const Upstream& upstream, const Settings& settings, const Gradients& gradients, Scratch& scratch) {
  const int64_t last = graph.first + graph.size - 1;
  const int64_t begin = saved.row_ptr[graph.first], count = saved.row_ptr[last + 1] - begin;
  scratch.terms.resize(count);
  scratch.row_grad.resize(graph.size);
  Term* terms = scratch.terms.data();
  float *grad_query = gradients.query + graph.first, *grad_key = gradients.key + graph.first;
  float* row_grad = scratch.row_grad.data();
  for (float* values : {grad_query, grad_key, row_grad}) std::fill_n(values, graph.size, 0.0f);

  // Until the rows are done, grad_query holds the upper side's grad and row_grad the lower side's.
  float* const sides[2] = {row_grad, grad_query};
  const float slopes[2] = {settings.slope, 1.0f}, temperature = settings.temperature;
  const auto add_to_row = [&](int64_t src, int64_t dst, float grad) {
    const int32_t row = local_id(graph, dst), column = local_id(graph, src);
    const bool upper = is_upper(graph.query[row], graph.key[column]);
    sides[upper][row] += grad;
    return Term{row, column, slopes[upper], grad};
  };
  const int64_t stop = picked.first_into(last + 1);
  for (int64_t at = picked.first_into(graph.first); at < stop; ++at) {
    const float grad =
        grad_via_outputs(upstream.score[at], upstream.prob[at], picked.score[at], picked.prob[at], temperature);
    const Term term = add_to_row(picked.src[at], picked.dst[at], grad);
    grad_key[term.column] += term.slope * grad;
  }
  const float* score = saved.score + begin;
  for (int64_t at = 0; at < count; ++at) {
    const int64_t edge = saved.order[begin + at], src = batch.src[edge], dst = batch.dst[edge];
    terms[at] =
        add_to_row(src, dst, src == dst ? 0.0f : grad_via_logit(upstream.edge_logit[edge], score[at], temperature));
  }

  for (int32_t row = 0; row < graph.size; ++row) {
    const Sides<float> grad{grad_query[row], row_grad[row]};
    grad_query[row] = query_gradient(grad, graph.share[row], slopes[0]);
    row_grad[row] = grad.upper + grad.lower;
  }
  const uint8_t* inner = saved.inner + begin;
  for (int64_t at = 0; at < count; ++at) {
    const Term term = terms[at];
    grad_key[term.column] += term.slope * (term.grad - row_grad[term.row] * score[at] * inner[at]);
  }
}

}  // namespace

void backward(const Batch& batch, const Picked& picked, const Saved& saved, const Upstream& upstream,
              const Settings& settings, int threads, const Gradients& gradients) {
  if (saved.status->failed) {
    for (float* grad : {gradients.query, gradients.key}) std::fill_n(grad, batch.nodes, NAN);
    return;
  }
  Graphs graphs(batch, saved, settings, threads);
  for (float* grad : {gradients.query, gradients.key}) {
    std::fill(grad + batch.graph_ptr[batch.graphs], grad + batch.nodes, 0.0f);
  }
  const auto finish = [&](const Piece& piece) {
    const Graph& graph = graphs[piece.graph];
    Chunk chunk;
    graphs.sum(piece, graph.key, graph.query, chunk);
    lanes().subtract_total_grads(graph, chunk, settings.slope, gradients.key + graph.first);
  };
  std::vector<Scratch> scratch(graphs.threads());
  parallel_for(batch.graphs, graphs.threads(), [&](int64_t index, int worker) {
    const Graph& graph = graphs.prepare(index);
    if (graph.size == 0) return;
    add_edge_grads(graph, batch, picked, saved, upstream, settings, gradients, scratch[worker]);
    lanes().set_row_factors(graph, scratch[worker].row_grad.data(), settings.slope);
    graphs.prepare_sums(index, graph.key, graph.query);
    if (graph.size <= kChunk) finish({index, 0, graph.size});
  });
  // Only a graph of several pieces is worth sharing out.
  std::vector<Piece> shared;
  for (const Piece& piece : graphs.pieces()) {
    if (graphs[piece.graph].size > kChunk) shared.push_back(piece);
  }
  parallel_for(shared.size(), graphs.threads(), [&](int64_t index, int) { finish(shared[index]); });
}

}  // namespace textssl::cpu
