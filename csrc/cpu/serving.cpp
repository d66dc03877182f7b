// The CPU kernels on NumPy arrays, for prediction without torch. Each call takes one thread and releases the GIL.
#include "features.h"  // first, as it defines Where

#include <pybind11/stl.h>

#include <cmath>
#include <optional>

#include "../common/arrays.h"
#include "passes.h"
#include "topk.h"

namespace py = pybind11;

namespace textssl::cpu {
namespace {

constexpr Where kOneThread{1};
constexpr float kNegativeSlope = 0.2f;

struct Edges {
  std::vector<int64_t> src, dst;
  std::vector<float> weight;

  int64_t count() const { return src.size(); }
  EdgeList list(int64_t begin, int64_t end) const {
    return {src.data() + begin, dst.data() + begin, weight.data() + begin, nullptr, end - begin};
  }
  void add(int64_t from, int64_t to, float value) {
    src.push_back(from);
    dst.push_back(to);
    weight.push_back(value);
  }
};

// SplitMix64's finaliser.
uint64_t mix(uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

// The twin of selection_cut in dgl_textssl/ops/threshold/problem.py.
float selection_cut(double temperature, double threshold) {
  if (threshold == 0 || threshold == 1) return threshold == 0 ? 0.0f : INFINITY;
  return static_cast<float>(std::exp(std::clamp(temperature * std::log(threshold / (1 - threshold)), -60.0, 60.0)));
}

// Some documents' graphs, which gain learned edges layer by layer: the twin of Structure in dgl_textssl/nn.
class Structure {
 public:
  // The documents from `start` to `stop` of a PackedCorpus. With `pairs`, two make one graph, and each is a group.
  Structure(const py::object& corpus, int64_t start, int64_t stop, bool pairs) {
    const Array<int64_t> node_ptr(corpus.attr("node_ptr")), edge_ptr(corpus.attr("edge_ptr"));
    const Array<int32_t> sentence(corpus.attr("sentence")), src(corpus.attr("src")), dst(corpus.attr("dst"));
    const Array<float> weight(corpus.attr("weight"));
    require(0 <= start && start <= stop && stop < std::min(node_ptr.size(), edge_ptr.size()), "no such documents");
    const int64_t *nodes = node_ptr.data(), *edges = edge_ptr.data();
    require(nodes[stop] <= sentence.size() && edges[stop] <= std::min({src.size(), dst.size(), weight.size()}),
            "the corpus's offsets pass its arrays");
    group_.assign(sentence.data() + nodes[start], sentence.data() + nodes[stop]);
    edges_.src.assign(src.data() + edges[start], src.data() + edges[stop]);
    edges_.dst.assign(dst.data() + edges[start], dst.data() + edges[stop]);
    edges_.weight.assign(weight.data() + edges[start], weight.data() + edges[stop]);
    static_count_ = edges_.count();
    for (int64_t document = start; document < stop; ++document) {
      const int64_t first = document_ptr_.back(), last = nodes[document + 1] - nodes[start];
      for (int64_t edge = edges[document] - edges[start]; edge < edges[document + 1] - edges[start]; ++edge) {
        edges_.src[edge] += first;
        edges_.dst[edge] += first;
      }
      if (pairs) std::fill(group_.begin() + first, group_.begin() + last, document);
      document_ptr_.push_back(last);
      if (!pairs || (document - start) % 2) graph_ptr_.push_back(last);
    }
  }

  // As gather_forward: [N, 2 F], or [N, 3 F] once there are learned edges.
  Array<float> messages(const Array<float>& feat) const {
    const int64_t width = width_of(feat);
    std::vector<EdgeList> kinds{edges_.list(0, static_count_)};
    if (edges_.count() > static_count_) kinds.push_back(edges_.list(static_count_, edges_.count()));
    Array<float> out({nodes(), width * static_cast<int64_t>(1 + kinds.size())});
    float* target = out.mutable_data();
    {
      py::gil_scoped_release unlocked;
      Buffer<float> norm(nodes());
      gather_forward(feat.data(), nodes(), width, kinds, norm.data(), target, kOneThread);
    }
    return out;
  }

  // Adds the edges of the paper's sampler, each of weight 1. `scores` [2, N] has the queries and the keys.
  py::tuple sample(const Array<float>& scores, uint64_t salt, double temperature, double threshold, int64_t skip_from) {
    require(scores.size() == 2 * nodes(), "there must be a query and a key for each node");
    Edges chosen;
    {
      py::gil_scoped_release unlocked;
      const int64_t n = nodes(), count = edges_.count();
      Buffer<float> rows(3 * n), score(count), logit(count);
      Buffer<int64_t> row_ptr(n + 1), order(count);
      Buffer<uint8_t> inner(count);
      Status status;
      const Saved saved{rows.data(),  rows.data() + n, rows.data() + 2 * n, row_ptr.data(),
                        order.data(), score.data(),    inner.data(),        &status};
      const Settings settings{static_cast<float>(temperature), selection_cut(temperature, threshold), kNegativeSlope,
                              skip_from, false};
      const std::vector<int64_t> seeds = content_seeds(salt);
      const Selection selection =
          forward(batch(scores.data(), scores.data() + n), {seeds.data(), false}, settings, 1, logit.data(), saved);
      for (const Buffer<Selection::Edge>& piece : selection.pieces) {
        for (const Selection::Edge& edge : piece) {
          chosen.add(edge.src, edge.dst, edge.score);
          edges_.add(edge.src, edge.dst, 1.0f);
        }
      }
    }
    return as_csr(chosen);
  }

  // Adds each node's k best edges, which weigh `gate` times their softmax. `query` and `key` are [N, d].
  py::tuple take_best(const Array<float>& query, const Array<float>& key, int k, float gate) {
    const int64_t width = width_of(query);
    require(width_of(key) == width && k >= 1 && k <= topk::kMaxK, "the keys or k do not suit the queries");
    Edges chosen;
    {
      py::gil_scoped_release unlocked;
      Buffer<int64_t> index(nodes() * k);
      Buffer<float> score(nodes() * k), weight(nodes() * k);
      const topk::Keys keys{nodes(), graph_ptr_.data(), group_.data(), false};
      const Batch queries = batch(query.data(), key.data());
      topk_forward({queries, keys, false, width, k, 0.0f, {}, index.data(), score.data(), weight.data()}, 1);
      for (int64_t slot = 0; slot < nodes() * k; ++slot) {
        if (index[slot] < 0) continue;
        chosen.add(index[slot], slot / k, weight[slot]);
        edges_.add(index[slot], slot / k, weight[slot] * gate);
      }
    }
    return as_csr(chosen);
  }

  // As readout_forward, for each document.
  Array<float> readout(const Array<float>& feat, const std::optional<Array<float>>& gate) const {
    const int64_t width = width_of(feat), documents = document_ptr_.size() - 1;
    require(!gate || width_of(*gate) == width, "the gate must have the features' shape");
    Array<float> out({documents, gate ? 2 * width : width});
    float* target = out.mutable_data();
    {
      py::gil_scoped_release unlocked;
      Buffer<int32_t> winner(documents * width);
      readout_forward(feat.data(), gate ? gate->data() : nullptr, nodes(), width, document_ptr_.data(), documents,
                      target, winner.data(), kOneThread);
    }
    return out;
  }

 private:
  int64_t nodes() const { return group_.size(); }
  int64_t graphs() const { return graph_ptr_.size() - 1; }

  int64_t width_of(const Array<float>& feat) const {
    require(feat.ndim() == 2 && feat.shape(0) == nodes(), "there must be a row for each node");
    return feat.shape(1);
  }

  Batch batch(const float* query, const float* key) const {
    return {nodes(),           graphs(),      edges_.count(),    query,            key,
            graph_ptr_.data(), group_.data(), edges_.src.data(), edges_.dst.data()};
  }

  // The twin of Structure.content_seeds. The static edges are sorted by destination.
  std::vector<int64_t> content_seeds(uint64_t salt) const {
    std::vector<int64_t> seeds(graphs());
    for (int64_t graph = 0, edge = 0; graph < graphs(); ++graph) {
      const int64_t first = graph_ptr_[graph], last = graph_ptr_[graph + 1];
      uint64_t total = mix(last - first);
      for (int64_t node = first; node < last; ++node) {
        uint64_t own = (static_cast<uint64_t>(node - first) << 32) + group_[node] - group_[first];
        for (; edge < static_count_ && edges_.dst[edge] == node; ++edge) own += mix(edges_.src[edge] - first + 1);
        total += mix(own);
      }
      seeds[graph] = static_cast<int64_t>(mix(total ^ salt));
    }
    return seeds;
  }

  // Edges that are sorted by destination, as the data, indices and offsets of a matrix [destinations, sources].
  py::tuple as_csr(const Edges& edges) const {
    std::vector<int64_t> row_ptr(nodes() + 1);
    for (const int64_t node : edges.dst) ++row_ptr[node + 1];
    for (int64_t node = 0; node < nodes(); ++node) row_ptr[node + 1] += row_ptr[node];
    return py::make_tuple(to_array(edges.weight), to_array(edges.src), to_array(row_ptr));
  }

  std::vector<int64_t> document_ptr_{0}, graph_ptr_{0}, group_;
  Edges edges_;  // the static ones, and then the learned ones
  int64_t static_count_ = 0;
};

// A matrix with the attributes of dgl_textssl.graphs.sparse.Csr.
struct Csr {
  Array<float> data;
  Array<int32_t> indices;
  py::array indptr;  // left in its own type: a model's may be large, and only a few of its entries are read
  int64_t rows, columns;

  explicit Csr(const py::object& matrix)
      : data(matrix.attr("data")), indices(matrix.attr("indices")), indptr(matrix.attr("indptr")) {
    std::tie(rows, columns) = matrix.attr("shape").cast<std::pair<int64_t, int64_t>>();
    narrow_ = py::isinstance<Array<int32_t>>(indptr);
    if (!narrow_) indptr = Array<int64_t>(indptr);
    require(indptr.size() == rows + 1 && indices.size() == data.size(), "the sparse matrix's arrays do not agree");
    entries_ = data.size();
  }

  // Calls visit(column, value) for each entry of a row.
  template <class Visit>
  void each(int64_t row, Visit visit) const {
    const int64_t begin = offset(row), end = offset(row + 1);
    require(begin >= 0 && end <= entries_, "the sparse matrix's offsets pass its entries");
    const int32_t* column = indices.data();
    const float* value = data.data();
    for (int64_t at = begin; at < end; ++at) {
      require(column[at] >= 0 && column[at] < columns, "the sparse matrix names a column that it does not have");
      visit(column[at], value[at]);
    }
  }

 private:
  int64_t offset(int64_t row) const {
    return narrow_ ? static_cast<const int32_t*>(indptr.data())[row] : static_cast<const int64_t*>(indptr.data())[row];
  }

  bool narrow_;
  int64_t entries_;
};

// The dense product left @ right, where add_row(j, factor, out) adds factor * right[j] to out.
template <class AddRow>
Array<float> product(const Csr& left, int64_t rows, int64_t width, AddRow add_row) {
  require(left.columns == rows, "the matrices' shapes do not agree");
  Array<float> out({left.rows, width});
  float* target = out.mutable_data();
  {
    py::gil_scoped_release unlocked;
    std::fill_n(target, left.rows * width, 0.0f);
    for (int64_t row = 0; row < left.rows; ++row) {
      left.each(row, [&](int64_t column, float factor) { add_row(column, factor, target + row * width); });
    }
  }
  return out;
}

Array<float> sparse_product(const py::object& left, const py::object& right) {
  if (!py::isinstance<py::array>(right)) {
    const Csr matrix(right);
    return product(Csr(left), matrix.rows, matrix.columns, [&](int64_t row, float factor, float* out) {
      matrix.each(row, [=](int64_t column, float value) { out[column] += factor * value; });
    });
  }
  const Array<float> matrix(right);
  require(matrix.ndim() == 2, "the dense factor must be a matrix");
  const float* table = matrix.data();
  const int64_t width = matrix.shape(1);
  return product(Csr(left), matrix.shape(0), width, [=](int64_t row, float factor, float* out) {
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) out[i] += factor * table[row * width + i];
  });
}

}  // namespace

void bind_serving(py::module_& module) {
  py::class_<Structure>(module, "Structure", py::module_local())
      .def(py::init<const py::object&, int64_t, int64_t, bool>())
      .def("messages", &Structure::messages)
      .def("sample", &Structure::sample)
      .def("take_best", &Structure::take_best)
      .def("readout", &Structure::readout);
  module.def("sparse_product", sparse_product);
}

}  // namespace textssl::cpu
