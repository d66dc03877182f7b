// The corpus goes through the whole network a few documents at a time, so that their features stay in the cache.
//
// A convolution is linear, so its products come before its sums: h W1 + (A h) W2 = h W1 + A (h W2). The first layer's
// products are then made once for each distinct word and each position, and not for each node.
#include "network.h"

#include <cmath>

#include "parallel.h"
#include "passes.h"
#include "topk.h"

namespace textssl::cpu {
namespace {

constexpr int64_t kBlockNodes = 128, kBlockWords = 256;
constexpr size_t kBlocksPerThread = 8;  // fewer take less time than a thread needs to wake
constexpr float kNegativeSlope = 0.2f;

const DenseLanes& dense() { return *lanes().dense; }

void apply(const Linear& linear, const float* in, int64_t stride, int64_t rows, float* out, int64_t out_stride) {
  const Matrix& weight = linear.weight;
  const float* bias = linear.bias.rows ? linear.bias[0] : nullptr;
  dense().multiply(in, stride, rows, weight.rows, weight[0], bias, weight.width, out, out_stride);
}

Matrix apply(const Linear& linear, const Matrix& in) {
  Matrix out(in.rows, linear.weight.width);
  apply(linear, in[0], in.width, in.rows, out[0], out.width);
  return out;
}

void rectify(Matrix& feat, const float* addend = nullptr) { dense().rectify(feat[0], addend, feat.rows * feat.width); }

void add(float* to, const float* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += values[i];
}

// Weighted sums of rows, listed one after the other.
class Sums {
 public:
  void add(int64_t offset, float factor = 1) { terms_.push_back({offset, factor}); }
  void end_row() { ptr_.push_back(terms_.size()); }

  Matrix of(const float* in, int64_t width) const {
    Matrix out(ptr_.size() - 1, width);
    dense().sum_rows(ptr_.data(), terms_.data(), out.rows, in, width, out[0]);
    return out;
  }

 private:
  std::vector<int64_t> ptr_{0};
  std::vector<Term> terms_;
};

// For a finite float16: move the fields into place, and correct the exponent's bias.
float widened(uint16_t half) {
  const float size = bit_cast<float>(static_cast<uint32_t>(half & 0x7FFF) << 13) * 0x1p112f;
  return half & 0x8000 ? -size : size;
}

// SplitMix64's finaliser.
uint64_t mix(uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

// Each row at the length `scale`. A row of zeros stays so.
Matrix scaled_rows(Matrix rows, float scale) {
  for (int64_t row = 0; row < rows.rows; ++row) {
    float squares;
    dense().dots(rows[row], 1, rows.width, rows[row], &squares);
    const float factor = squares > 0 ? scale / std::sqrt(squares) : 0;
    for (int64_t i = 0; i < rows.width; ++i) rows[row][i] *= factor;
  }
  return rows;
}

// [h | h W1 | h W2] for each word and then for each position, where h is what it adds to a node's first features.
Matrix word_table(const Network& network, const Corpus& corpus, int threads) {
  const int64_t width = network.hidden.padded();
  Matrix table(corpus.words + network.position.rows, 3 * width);
  const auto convolve = [&](int64_t first, int64_t rows) {
    apply(network.layers[0].near, table[first], table.width, rows, table[first] + width, table.width);
  };
  parallel_for((corpus.words + kBlockWords - 1) / kBlockWords, threads, [&](int64_t block, int) {
    const int64_t first = block * kBlockWords, rows = std::min(kBlockWords, corpus.words - first);
    const float* inputs = corpus.inputs + first * corpus.input_width;
    if (network.project) {
      apply(*network.project, inputs, corpus.input_width, rows, table[first], table.width);
    } else {
      for (int64_t row = first; row < first + rows; ++row, inputs += corpus.input_width) {
        std::fill(std::copy_n(inputs, corpus.input_width, table[row]), table[row] + width, 0.0f);
      }
    }
    convolve(first, rows);
  });
  for (int64_t row = 0; row < network.position.rows; ++row) {
    std::copy_n(network.position[row], width, table[corpus.words + row]);
  }
  convolve(corpus.words, network.position.rows);
  return table;
}

// Some documents, whose graphs gain learned edges layer by layer. Nodes count from the block's first.
class Block {
 public:
  Block(const Network& network, const Corpus& corpus, int64_t start, int64_t stop)
      : network_(network),
        corpus_(corpus),
        first_node_(corpus.node_ptr[start]),
        nodes_(corpus.node_ptr[stop] - first_node_),
        width_(network.hidden.padded()),
        group_(corpus.sentence + first_node_, corpus.sentence + first_node_ + nodes_),
        static_ptr_(nodes_ + 1),
        degree_(nodes_, 1.0f) {
    const int64_t first_edge = corpus.edge_ptr[start];
    src_.assign(corpus.src + first_edge, corpus.src + corpus.edge_ptr[stop]);
    dst_.assign(corpus.dst + first_edge, corpus.dst + corpus.edge_ptr[stop]);
    weight_.assign(corpus.weight + first_edge, corpus.weight + corpus.edge_ptr[stop]);
    for (int64_t document = start, edge = 0; document < stop; ++document) {
      const int64_t first = document_ptr_.back(), last = corpus.node_ptr[document + 1] - first_node_;
      for (; edge < corpus.edge_ptr[document + 1] - first_edge; ++edge) {
        src_[edge] += first;
        dst_[edge] += first;
        degree_[dst_[edge]] += weight_[edge];
        ++static_ptr_[dst_[edge] + 1];
      }
      document_ptr_.push_back(last);
      // Two documents make a pair's graph, and each is a group.
      if (network.pairs) std::fill(group_.begin() + first, group_.begin() + last, document);
      if (!network.pairs || (document - start) % 2) graph_ptr_.push_back(last);
    }
    for (int64_t node = 0; node < nodes_; ++node) static_ptr_[node + 1] += static_ptr_[node];
  }

  // The vector of each sample.
  Matrix run(const Matrix& table, std::vector<LearnedEdge>* edges) {
    const Matrix first = embedded(table);
    Matrix feat = network_.context ? convolved(network_.layers[0], first) : convolved_words(table);
    for (size_t depth = 1; depth < network_.layers.size(); ++depth) {
      rectify(feat);
      const Layer& layer = network_.layers[depth];
      const Matrix& scored = network_.pairs ? first : feat;
      std::vector<LearnedEdge> chosen = network_.k ? take_best(layer, scored) : sample(layer, scored);
      for (const LearnedEdge& edge : chosen) {
        src_.push_back(edge.src);
        dst_.push_back(edge.dst);
        weight_.push_back(network_.k ? edge.score * layer.gate : 1.0f);
        degree_[edge.dst] += weight_.back();
        if (edges) edges->push_back({int64_t(depth), first_node_ + edge.dst, first_node_ + edge.src, edge.score});
      }
      feat = convolved(layer, feat);
      if (network_.pairs) add(feat[0], apply(layer.compare, compared(chosen, first))[0], nodes_ * width_);
    }
    rectify(feat, network_.residual ? first[0] : nullptr);
    Matrix documents = pooled(feat);
    return network_.pairs ? combined(documents) : std::move(documents);
  }

 private:
  // Where the rows of a node's word and of its position start in the table.
  int64_t word_of(int64_t node) const { return corpus_.word[first_node_ + node] * 3 * width_; }
  int64_t position_of(int64_t node) const {
    return (corpus_.words + std::min<int64_t>(corpus_.sentence[first_node_ + node], network_.position.rows - 1)) * 3 *
           width_;
  }

  Matrix embedded(const Matrix& table) const {
    Sums sums;
    for (int64_t node = 0; node < nodes_; ++node) {
      sums.add(word_of(node));
      if (network_.position.rows) sums.add(position_of(node));
      sums.end_row();
    }
    Matrix first = sums.of(table[0], width_);
    if (network_.context) {
      const int64_t depth = network_.context_mean.size();
      Buffer<float> context(nodes_ * depth);
      for (int64_t at = 0; at < nodes_ * depth; at += depth) {
        const uint16_t* given = corpus_.context + first_node_ * depth + at;
        for (int64_t i = 0; i < depth; ++i) {
          context[at + i] = (widened(given[i]) - network_.context_mean[i]) * network_.context_scale[i];
        }
      }
      Matrix extra(nodes_, width_);
      apply(*network_.context, context.data(), depth, nodes_, extra[0], width_);
      add(first[0], extra[0], nodes_ * width_);
    }
    return first;
  }

  std::vector<float> norms() const {
    std::vector<float> norm(nodes_);
    for (int64_t node = 0; node < nodes_; ++node) norm[node] = 1 / std::sqrt(degree_[node]);
    return norm;
  }

  // Lists a node's h W1 + A (h W2) over the static edges, where row_of(node) is the offset of its [h W1 | h W2].
  // Returns the sum of its row of A.
  template <class RowOf>
  float add_static(Sums& sums, int64_t node, const std::vector<float>& norm, RowOf row_of) const {
    float total = norm[node] * norm[node];
    sums.add(row_of(node));
    sums.add(row_of(node) + width_, total);
    for (int64_t edge = static_ptr_[node]; edge < static_ptr_[node + 1]; ++edge) {
      const float factor = weight_[edge] * norm[src_[edge]] * norm[node];
      sums.add(row_of(src_[edge]) + width_, factor);
      total += factor;
    }
    return total;
  }

  // The first convolution. A static edge stays within a sentence, so its two ends have one position.
  Matrix convolved_words(const Matrix& table) const {
    const std::vector<float> norm = norms();
    Sums sums;
    for (int64_t node = 0; node < nodes_; ++node) {
      const float total = add_static(sums, node, norm, [&](int64_t other) { return word_of(other); });
      if (network_.position.rows) {
        sums.add(position_of(node));
        sums.add(position_of(node) + width_, total);
      }
      sums.end_row();
    }
    return sums.of(table[0] + width_, width_);
  }

  // Eq. 5-7, before the activation. Many nodes have no learned edge, and only the others are multiplied by W3.
  Matrix convolved(const Layer& layer, const Matrix& feat) const {
    const std::vector<float> norm = norms();
    const int64_t first = static_ptr_.back(), count = src_.size() - first;
    Buffer<int64_t> ptr(nodes_ + 1), order(count);
    sort_into_bins(
        count, nodes_, ptr.data(), [&](int64_t at) { return dst_[first + at]; },
        [&](int64_t at, int64_t place) { order[place] = first + at; });

    Sums learned, sums;
    int64_t receivers = 0;
    for (int64_t node = 0; node < nodes_; ++node) {
      add_static(sums, node, norm, [&](int64_t other) { return other * 2 * width_; });
      if (ptr[node] < ptr[node + 1]) {
        for (int64_t at = ptr[node]; at < ptr[node + 1]; ++at) {
          learned.add(src_[order[at]] * width_, weight_[order[at]] * norm[src_[order[at]]] * norm[node]);
        }
        learned.end_row();
        sums.add((2 * nodes_ + receivers++) * width_);
      }
      sums.end_row();
    }
    Matrix products(2 * nodes_ + receivers, width_);  // [h W1 | h W2] of each node, then m W3 of each receiver
    apply(layer.near, feat[0], width_, nodes_, products[0], 2 * width_);
    apply(layer.far, learned.of(feat[0], width_)[0], width_, receivers, products[2 * nodes_], width_);
    return sums.of(products[0], width_);
  }

  Batch batch(const float* query, const float* key) const {
    const int64_t graphs = graph_ptr_.size() - 1, edges = src_.size();
    return {nodes_, graphs, edges, query, key, graph_ptr_.data(), group_.data(), src_.data(), dst_.data()};
  }

  // The twin of Structure.content_seeds in dgl_textssl/nn/structure.py.
  std::vector<int64_t> content_seeds(uint64_t salt) const {
    std::vector<int64_t> seeds;
    for (size_t graph = 0; graph + 1 < graph_ptr_.size(); ++graph) {
      const int64_t first = graph_ptr_[graph], last = graph_ptr_[graph + 1];
      uint64_t total = mix(last - first);
      for (int64_t node = first; node < last; ++node) {
        uint64_t own = (static_cast<uint64_t>(node - first) << 32) + group_[node] - group_[first];
        for (int64_t edge = static_ptr_[node]; edge < static_ptr_[node + 1]; ++edge) own += mix(src_[edge] - first + 1);
        total += mix(own);
      }
      seeds.push_back(static_cast<int64_t>(mix(total ^ salt)));
    }
    return seeds;
  }

  // The paper's sampler. Like take_best, it returns its edges sorted by destination.
  std::vector<LearnedEdge> sample(const Layer& layer, const Matrix& feat) const {
    const int64_t n = nodes_, count = src_.size();
    Buffer<float> query(n), key(n), rows(3 * n), score(count);
    dense().dots(feat[0], n, width_, layer.attention[0], query.data());
    dense().dots(feat[0], n, width_, layer.attention[1], key.data());
    Buffer<int64_t> row_ptr(n + 1), order(count);
    Buffer<uint8_t> inner(count);
    Status status;
    const Saved saved{rows.data(),  rows.data() + n, rows.data() + 2 * n, row_ptr.data(),
                      order.data(), score.data(),    inner.data(),        &status};
    const Settings settings{static_cast<float>(network_.temperature),
                            selection_cut(network_.temperature, network_.threshold), kNegativeSlope, layer.skip_from,
                            false};
    const std::vector<int64_t> seeds = content_seeds(layer.salt);
    const Selection selection =
        forward(batch(query.data(), key.data()), {seeds.data(), false}, settings, 1, nullptr, saved);
    std::vector<LearnedEdge> chosen;
    for (const Buffer<Selection::Edge>& piece : selection.pieces) {
      for (const Selection::Edge& edge : piece) chosen.push_back({0, edge.dst, edge.src, edge.score});
    }
    return chosen;
  }

  std::vector<LearnedEdge> take_best(const Layer& layer, const Matrix& feat) const {
    const int k = network_.k;
    const Matrix query = scaled_rows(apply(layer.query, feat), layer.scale),
                 key = scaled_rows(apply(layer.key, feat), 1);
    Buffer<int64_t> index(nodes_ * k);
    Buffer<float> score(nodes_ * k), weight(nodes_ * k);
    const topk::Keys keys{nodes_, graph_ptr_.data(), group_.data(), false};
    topk_forward({batch(query[0], key[0]), keys, false, width_, k, 0.0f, {}, index.data(), score.data(), weight.data()},
                 1);
    std::vector<LearnedEdge> chosen;
    for (int64_t slot = 0; slot < nodes_ * k; ++slot) {
      if (index[slot] >= 0) chosen.push_back({0, slot / k, index[slot], weight[slot]});
    }
    return chosen;
  }

  // Writes the product of a and b, and then the size of their difference.
  static void contrast(const float* a, const float* b, int64_t count, float* out) {
    for (int64_t i = 0; i < count; ++i) {
      out[i] = a[i] * b[i];
      out[count + i] = std::abs(a[i] - b[i]);
    }
  }

  // Each word of a pair against the message from its matches.
  Matrix compared(const std::vector<LearnedEdge>& chosen, const Matrix& first) const {
    Sums sums;
    auto edge = chosen.begin();
    for (int64_t node = 0; node < nodes_; ++node) {
      for (; edge != chosen.end() && edge->dst == node; ++edge) sums.add(edge->src * width_, edge->score);
      sums.end_row();
    }
    const Matrix message = sums.of(first[0], width_);
    Matrix both(nodes_, 2 * width_);
    for (int64_t node = 0; node < nodes_; ++node) contrast(first[node], message[node], width_, both[node]);
    return both;
  }

  Matrix pooled(const Matrix& feat) const {
    const Matrix logit = network_.gate ? apply(*network_.gate, feat) : Matrix();
    Matrix out(document_ptr_.size() - 1, network_.gate ? 2 * width_ : width_);
    for (int64_t document = 0; document < out.rows; ++document) {
      const int64_t first = document_ptr_[document], last = document_ptr_[document + 1];
      if (network_.gate) {
        dense().pool(feat[first], logit[first], last - first, width_, out[document]);
      } else {
        std::fill_n(out[document], width_, 0.0f);
        for (int64_t node = first; node < last; ++node) add(out[document], feat[node], width_);
      }
    }
    return out;
  }

  Matrix combined(const Matrix& documents) const {
    Matrix all(documents.rows / 2, 4 * documents.width);
    for (int64_t pair = 0; pair < all.rows; ++pair) {
      float* rest = std::copy_n(documents[2 * pair], 2 * documents.width, all[pair]);
      contrast(documents[2 * pair], documents[2 * pair + 1], documents.width, rest);
    }
    Matrix out = apply(network_.combine, all);
    rectify(out);
    return out;
  }

  const Network& network_;
  const Corpus& corpus_;
  const int64_t first_node_, nodes_, width_;
  std::vector<int64_t> document_ptr_{0}, graph_ptr_{0}, group_;
  std::vector<int64_t> src_, dst_, static_ptr_;  // the static edges, sorted by destination, and then the learned ones
  std::vector<float> weight_, degree_;
};

// Writes a matrix without its padding.
void unpad(const Matrix& matrix, Axis axis, float* out) {
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t part = 0; part < axis.parts; ++part) {
      out = std::copy_n(matrix[row] + axis.place(part * axis.size), axis.size, out);
    }
  }
}

}  // namespace

void predict(const Network& network, const Corpus& corpus, int threads, float* logits, float* vectors,
             std::vector<LearnedEdge>* edges) {
  const int64_t step = network.pairs ? 2 : 1;
  std::vector<int64_t> starts{0};
  for (int64_t stop = step; stop <= corpus.documents; stop += step) {
    const int64_t size = corpus.node_ptr[stop] - corpus.node_ptr[starts.back()] + stop - starts.back();
    if (size >= kBlockNodes || stop == corpus.documents) starts.push_back(stop);
  }
  threads = std::clamp<int64_t>(starts.size() / kBlocksPerThread, 1, std::max(threads, 1));
  const Matrix table = word_table(network, corpus, threads);
  parallel_for(starts.size() - 1, edges ? 1 : threads, [&](int64_t block, int) {
    const Matrix found = Block(network, corpus, starts[block], starts[block + 1]).run(table, edges);
    const int64_t sample = starts[block] / step;
    unpad(found, network.pooled, vectors + sample * network.pooled.count());
    unpad(apply(network.classify, found), network.classes, logits + sample * network.classes.count());
  });
}

}  // namespace textssl::cpu
