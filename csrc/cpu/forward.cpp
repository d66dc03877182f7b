// The forward pass; cuda/forward.cu opens with its formula. Threads share out pieces of up to kChunk rows.
#include "parallel.h"
#include "passes.h"
#include "samplers.h"

namespace textssl::cpu {
namespace {

using Edge = Selection::Edge;

// Fills saved.row_ptr and saved.order, which lists the padding last, and returns the number of real edges.
// The sources are checked where they are first used.
int64_t index_edges(const Batch& batch, const Saved& saved, bool padded) {
  const int64_t *dst = batch.dst, nodes = batch.nodes, edges = batch.edges;
  const auto real_nodes = static_cast<uint64_t>(batch.graph_ptr[batch.graphs]);
  int64_t *row_ptr = saved.row_ptr, *order = saved.order, real = 0;
  std::fill_n(row_ptr, nodes + 1, 0);
  bool sorted = true;
  for (int64_t edge = 0, last = 0, back = edges; edge < edges; ++edge) {
    const int64_t row = dst[edge];
    if (static_cast<uint64_t>(row) < real_nodes) {
      sorted &= std::exchange(last, row) <= row;
      order[real++] = edge;
      row_ptr[row + 1] = real;
    } else if (padded && batch.is_padding(edge)) {
      order[--back] = edge;
    } else {
      throw Refused{};
    }
  }
  if (sorted) {
    for (int64_t row = 1, end = 0; row <= nodes; ++row) row_ptr[row] = end = std::max(end, row_ptr[row]);
  } else {
    const Buffer<int64_t> given(order, order + real);
    sort_into_bins(
        real, nodes, row_ptr, [&](int64_t at) { return dst[given[at]]; },
        [&](int64_t at, int64_t to) { order[to] = given[at]; });
  }
  return real;
}

// The outputs for the padding edges, and for the nodes after the last graph, whose rows are empty.
void fill_padding(const Batch& batch, const Saved& saved, int64_t real_edges, float* edge_logit) {
  for (int64_t at = real_edges; at < batch.edges; ++at) {
    edge_logit[saved.order[at]] = saved.score[at] = 0.0f;
    saved.inner[at] = false;
  }
  for (int64_t node = batch.graph_ptr[batch.graphs]; node < batch.nodes; ++node) {
    saved.top[node] = kNoKey;
    saved.total[node] = 1.0f;
    saved.share[node] = 0.0f;
  }
}

// One thread's work on one piece after another.
class alignas(64) Worker {
 public:
  Worker(const Batch& batch, const Saved& saved, const Settings& settings, float* edge_logit)
      : batch_(batch), saved_(saved), settings_(settings), edge_logit_(edge_logit) {}

  Buffer<Edge> run(const Graphs& graphs, const Piece& piece, const Line* line) {
    const Graph& graph = graphs[piece.graph];
    graphs.sum(piece, graph.query, graph.key, chunk_);
    read_edges(graph);
    normalise(graph);
    if (settings_.selects_nothing() || graph.labels == 1) return {};
    proposals_.all.count = 0;
    if (line) {
      line->propose(chunk_, settings_, proposals_);
    } else {
      propose_exhaustively(graph, chunk_, settings_, proposals_);
    }
    return pick(graph);
  }

 private:
  Pairs existing() { return {static_cast<int64_t>(row_.size()), row_.data(), column_.data()}; }

  // Lists the chunk's existing edges, marks the inner ones, and sets each row's top.
  void read_edges(const Graph& graph) {
    first_edge_ = saved_.row_ptr[graph.first + chunk_.begin];
    const int64_t count = saved_.row_ptr[graph.first + chunk_.end] - first_edge_;
    row_.resize(count);
    column_.resize(count);
    inner_.resize(count);
    const int64_t *order = saved_.order + first_edge_, *src = batch_.src, *dst = batch_.dst;
    int32_t *rows = row_.data(), *columns = column_.data(), *inner = inner_.data();
    bool may_repeat = false;
    for (int64_t at = 0, last = -1; at < count; ++at) {
      const int64_t row = dst[order[at]] - graph.first, column = local_id(graph, src[order[at]]);
      rows[at] = static_cast<int32_t>(row);
      columns[at] = static_cast<int32_t>(column);
      may_repeat |= std::exchange(last, row << 32 | column) >= (row << 32 | column);
    }
    crosses_ = lanes().mark_inner(graph, chunk_, existing(), inner);
    if (may_repeat) {
      int32_t* reaches = reaches_of(graph);
      for (int64_t at = 0; at < count; ++at) {
        const auto node = static_cast<int32_t>(graph.first + rows[at]);
        inner[at] &= std::exchange(reaches[columns[at]], node) != node;
      }
    }
    std::copy_n(inner, count, saved_.inner + first_edge_);
  }

  // For each column, a node of the batch that it is known to have an edge to.
  int32_t* reaches_of(const Graph& graph) {
    if (reaches_.size() < static_cast<size_t>(graph.size)) reaches_.resize(graph.size, -1);
    return reaches_.data();
  }

  // Eq. 9's denominators, then Eq. 10 for the existing edges.
  void normalise(const Graph& graph) {
    const Pairs edges = existing();
    for (Buffer<float>* buffer : {&logit_, &upper_, &lower_}) buffer->resize(edges.count);
    const Sides<float*> weight{upper_.data(), lower_.data()};
    lanes().weigh(graph, edges, inner_.data(), settings_.slope, logit_.data(), weight);
    // One running sum serves all the rows, whose lengths no branch could predict.
    before_.resize(edges.count + 1);
    Sides<double>* before = before_.data();
    Sides<double> sum = before[0] = {0, 0};
    for (int64_t at = 0; at < edges.count; ++at) {
      before[at + 1] = sum = {sum.upper + weight.upper[at], sum.lower + weight.lower[at]};
    }
    const int64_t* row_ptr = saved_.row_ptr + graph.first + chunk_.begin;
    for (int32_t at = 0; at < chunk_.end - chunk_.begin; ++at) {
      const Sides<double> from = before[row_ptr[at] - row_ptr[0]], to = before[row_ptr[at + 1] - row_ptr[0]];
      chunk_.inner_upper[at] = static_cast<float>(to.upper - from.upper);
      chunk_.inner_lower[at] = static_cast<float>(to.lower - from.lower);
    }
    lanes().normalise(graph, chunk_, settings_.slope);
    if (!edge_logit_) return;
    lanes().score_existing(graph, chunk_, edges, settings_.temperature, logit_.data(), saved_.score + first_edge_);
    const int64_t* order = saved_.order + first_edge_;
    for (int64_t at = 0; at < edges.count; ++at) edge_logit_[order[at]] = logit_[at];
  }

  // Eq. 11: the proposals that pass and are not edges already, sorted.
  Buffer<Edge> pick(const Graph& graph) {
    const Proposals& all = proposals_.all;
    score_.resize(all.count);
    prob_.resize(all.count);
    passed_.resize(all.count);
    lanes().judge(graph, chunk_, all, settings_, score_.data(), prob_.data());
    const auto first = static_cast<int32_t>(graph.first);
    int64_t count = 0;
    for (int64_t at = 0; at < all.count; ++at) {
      passed_[count] = {first + all.column[at], first + all.row[at], score_[at], prob_[at]};
      count += score_[at] >= 0;
    }

    Buffer<Edge> edges(count);
    const int32_t rows = chunk_.end - chunk_.begin, first_row = first + chunk_.begin;
    int64_t start[kChunk + 1];
    sort_into_bins(
        count, rows, start, [&](int64_t at) { return passed_[at].dst - first_row; },
        [&](int64_t at, int64_t to) { edges[to] = passed_[at]; });
    const auto by_src = [](const Edge& a, const Edge& b) { return a.src < b.src; };
    for (int64_t at = 1; at < count; ++at) {
      if ((edges[at - 1].dst == edges[at].dst) & (edges[at - 1].src > edges[at].src)) {
        const int64_t* row = &start[edges[at].dst - first_row];
        std::sort(edges.begin() + row[0], edges.begin() + row[1], by_src);
      }
    }
    if (crosses_) drop_existing(graph, edges);
    return edges;
  }

  void drop_existing(const Graph& graph, Buffer<Edge>& edges) {
    int32_t* reaches = reaches_of(graph);
    size_t kept = 0;
    int32_t node = -1;
    for (const Edge edge : edges) {
      if (std::exchange(node, edge.dst) != edge.dst) {
        for (int64_t at = saved_.row_ptr[node]; at < saved_.row_ptr[node + 1]; ++at) {
          reaches[column_[at - first_edge_]] = node;
        }
      }
      edges[kept] = edge;
      kept += reaches[edge.src - graph.first] != node;
    }
    edges.resize(kept);
  }

  const Batch& batch_;
  const Saved& saved_;
  const Settings& settings_;
  float* const edge_logit_;

  Chunk chunk_;
  bool crosses_ = false;  // whether any of the chunk's existing edges joins two groups
  int64_t first_edge_ = 0;
  Buffer<int32_t> row_, column_, inner_;
  std::vector<int32_t> reaches_;
  Buffer<float> logit_, upper_, lower_, score_, prob_;
  Buffer<Sides<double>> before_;
  ProposalList proposals_;
  Buffer<Edge> passed_;
};

}  // namespace

Selection forward(const Batch& batch, Seeds seed, const Settings& settings, int threads, float* edge_logit,
                  const Saved& saved) {
  Graphs graphs(batch, saved, settings, threads);
  std::vector<std::unique_ptr<Line>> lines(batch.graphs);
  parallel_for(batch.graphs + 1, graphs.threads(), [&](int64_t task, int) {
    if (task == 0) return fill_padding(batch, saved, index_edges(batch, saved, settings.padded), edge_logit);
    const int64_t index = task - 1;
    Graph& graph = graphs.prepare(index);
    graph.seed = seed.of(index);
    lanes().set_key_factors(graph, settings.slope);
    graphs.prepare_sums(index, graph.query, graph.key);
    if (graphs.sorted(index) && !settings.selects_nothing()) {
      lines[index] = std::make_unique<Line>(graph, graphs.sorted(index)->order());
    }
  });

  Selection selection{std::vector<Buffer<Edge>>(graphs.pieces().size()), graphs.threads()};
  std::vector<std::unique_ptr<Worker>> workers(graphs.threads());
  parallel_for(graphs.pieces().size(), graphs.threads(), [&](int64_t index, int worker) {
    if (!workers[worker]) workers[worker] = std::make_unique<Worker>(batch, saved, settings, edge_logit);
    const Piece& piece = graphs.pieces()[index];
    selection.pieces[index] = workers[worker]->run(graphs, piece, lines[piece.graph].get());
  });
  return selection;
}

int64_t Selection::count() const {
  int64_t count = 0;
  for (const Buffer<Edge>& piece : pieces) count += piece.size();
  return count;
}

void Selection::write(const Picked& picked) const {
  std::vector<int64_t> start(pieces.size() + 1);
  for (size_t index = 0; index < pieces.size(); ++index) start[index + 1] = start[index] + pieces[index].size();
  parallel_for(pieces.size(), threads, [&](int64_t index, int) {
    int64_t at = start[index];
    for (const Edge& edge : pieces[index]) {
      picked.src[at] = edge.src;
      picked.dst[at] = edge.dst;
      picked.score[at] = edge.score;
      picked.prob[at++] = edge.prob;
    }
  });
  for (int64_t at = start.back(); at < picked.count; ++at) picked.fill(at, -1, 0.0f);
}

}  // namespace textssl::cpu
