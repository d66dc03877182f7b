// What prediction without torch calls, on NumPy arrays: TextSSL's network, and the product of a sparse matrix.
#include <pybind11/stl.h>

#include <cmath>
#include <string>

#include "../common/arrays.h"
#include "../common/topk.h"
#include "network.h"
#include "sharing.h"

namespace py = pybind11;

namespace textssl::cpu {
namespace {

template <class At>
Matrix padded(Axis rows, Axis columns, At at) {
  Matrix matrix(rows.parts > 1 ? rows.padded() : rows.size, columns.padded());
  std::fill_n(matrix[0], matrix.rows * matrix.width, 0.0f);
  for (int64_t row = 0; row < rows.count(); ++row) {
    float* target = matrix[rows.place(row)];
    for (int64_t column = 0; column < columns.count(); ++column) target[columns.place(column)] = at(row, column);
  }
  return matrix;
}

// The state_dict of the torch network, as NumPy arrays.
class Weights {
 public:
  explicit Weights(py::dict arrays) : arrays_(std::move(arrays)) {}

  bool has(const std::string& name) const { return arrays_.contains(name); }
  py::array array(const std::string& name) const { return py::object(arrays_[name.c_str()]); }

  std::vector<float> values(const std::string& name, int64_t count) const {
    const Array<float> found(array(name));
    if (found.size() != count) throw std::invalid_argument("the network's " + name + " does not suit its settings");
    return {found.data(), found.data() + count};
  }

  Matrix rows(const std::string& name, int64_t count, Axis columns) const {
    const std::vector<float> found = values(name, count * columns.count());
    return padded({count}, columns, [&](int64_t row, int64_t column) { return found[row * columns.count() + column]; });
  }

  // A torch.nn.Linear.
  Linear linear(const std::string& name, Axis in, Axis out) const {
    const std::vector<float> weight = values(name + ".weight", in.count() * out.count());
    return {padded(in, out, [&](int64_t i, int64_t o) { return weight[o * in.count() + i]; }),
            has(name + ".bias") ? rows(name + ".bias", 1, out) : Matrix()};
  }

  // Format 1 has the number itself, and later ones its bits as signs.
  uint64_t salt(const std::string& name) const {
    if (array(name).ndim() == 0) return *Array<int64_t>(array(name)).data();
    const std::vector<float> signs = values(name, 64);
    uint64_t salt = 0;
    for (int bit = 0; bit < 64; ++bit) salt |= static_cast<uint64_t>(signs[bit] > 0) << bit;
    return salt;
  }

 private:
  py::dict arrays_;
};

Layer read_convolution(const Weights& weights, const std::string& name, int64_t f) {
  const std::vector<float> stacked = weights.values(name + ".weight", 3 * f * f);
  Layer layer;
  layer.near.weight = padded({f}, {f, 2}, [&](int64_t i, int64_t o) { return stacked[(o / f * f + i) * f + o % f]; });
  layer.far.weight = padded({f}, {f}, [&](int64_t i, int64_t o) { return stacked[(2 * f + i) * f + o]; });
  return layer;
}

void read_selector(const Weights& weights, const std::string& name, const Network& network, Layer& layer) {
  const int64_t f = network.hidden.size;
  const std::vector<float> weight = weights.values(name + ".weight", f * f);
  if (network.k) {
    const std::vector<float> relation = weights.values(name + ".relation", f * f);
    const auto key = [&](int64_t i, int64_t o) { return weight[o * f + i] + (i == o); };
    layer.key.weight = padded({f}, {f}, key);
    layer.query.weight = padded({f}, {f}, [&](int64_t i, int64_t o) { return key(i, o) + relation[o * f + i]; });
    layer.scale = static_cast<float>(std::exp(weights.values(name + ".log_scale", 1)[0]) / network.temperature);
    layer.gate = std::exp(weights.values(name + ".log_gate", 1)[0]);
    return;
  }
  const std::vector<float> attention = weights.values(name + ".attention", 2 * f);
  layer.attention = padded({2}, {f}, [&](int64_t side, int64_t i) {
    double sum = 0;
    for (int64_t o = 0; o < f; ++o) sum += attention[side * f + o] * weight[o * f + i];
    return static_cast<float>(sum);
  });
  layer.salt = weights.salt(name + ".salt");
  layer.skip_from = std::llround(weights.values(name + ".skip_from", 1)[0]);
}

// Which parts the network has follows from the names of its weights.
Network read_network(const py::dict& arrays, const py::object& settings) {
  const Weights weights(arrays);
  const auto f = settings["hidden"].cast<int64_t>();
  Network network;
  network.pairs = weights.has("combine.weight");
  network.residual = settings["residual"].cast<bool>();
  network.k = settings["k"].cast<int>();
  network.temperature = settings["temperature"].cast<double>();
  network.threshold = settings["threshold"].cast<double>();
  network.hidden = {f};
  network.classes = {weights.array("classify.bias").size()};
  require(f > 0 && network.classes.size > 0 && network.k >= 0 && network.k <= topk::kMaxK, "a setting is out of range");

  if (weights.has("project.bias")) {
    network.project = weights.linear("project", {weights.array("project.weight").shape(1)}, {f});
  }
  if (weights.has("context.weight")) {
    const int64_t depth = weights.array("context_mean").size();
    network.context = weights.linear("context", {depth}, {f});
    network.context_mean = weights.values("context_mean", depth);
    network.context_scale = weights.values("context_scale", depth);
  }
  if (weights.has("position")) network.position = weights.rows("position", weights.array("position").shape(0), {f});
  network.layers.push_back(read_convolution(weights, "first", f));
  for (int depth = 0; depth + 1 < settings["layers"].cast<int>(); ++depth) {
    const std::string number = std::to_string(depth);
    Layer layer = read_convolution(weights, "layers." + number + ".conv", f);
    read_selector(weights, "layers." + number + ".selector", network, layer);
    if (network.pairs) layer.compare = weights.linear("compare." + number, {f, 2}, {f});
    network.layers.push_back(std::move(layer));
  }
  if (weights.has("gate.weight")) network.gate = weights.linear("gate", {f}, {f});
  network.pooled = {f, network.gate ? 2 : 1};
  if (network.pairs) {
    network.combine = weights.linear("combine", {f, 4 * network.pooled.parts}, {f, 2});
    network.pooled = {f, 2};
  }
  network.classify = weights.linear("classify", network.pooled, network.classes);
  return network;
}

// The logits and the vectors of a PackedCorpus, whose edges are trusted to be as `pack` makes them. With `listed`,
// also each learned edge as (layer, dst, src, score).
py::dict run_network(const Network& network, const py::object& packed, const Array<float>& inputs, int threads,
                     bool listed) {
  const Array<int64_t> node_ptr(packed.attr("node_ptr")), edge_ptr(packed.attr("edge_ptr"));
  const Array<int32_t> word(packed.attr("word")), sentence(packed.attr("sentence"));
  const Array<int32_t> src(packed.attr("src")), dst(packed.attr("dst"));
  const Array<float> weight(packed.attr("weight"));
  const Array<uint16_t> context(packed.attr("context").attr("view")("u2"));
  check_offsets(node_ptr, word.size());
  check_offsets(edge_ptr, src.size());
  const int64_t documents = node_ptr.size() - 1, samples = network.pairs ? documents / 2 : documents;
  const int64_t input_width = network.project ? network.project->weight.rows : network.hidden.size;
  require(inputs.ndim() == 2 && inputs.shape(1) == input_width && all_below(word, inputs.shape(0)) &&
              context.size() == word.size() * static_cast<int64_t>(network.context_mean.size()),
          "the inputs do not suit the network");
  const Corpus corpus{documents,   inputs.shape(0), input_width, inputs.data(), node_ptr.data(), edge_ptr.data(),
                      word.data(), sentence.data(), src.data(),  dst.data(),    weight.data(),   context.data()};

  Array<float> logits({samples, network.classes.count()}), vectors({samples, network.pooled.count()});
  float *logits_out = logits.mutable_data(), *vectors_out = vectors.mutable_data();
  std::vector<LearnedEdge> edges;
  {
    py::gil_scoped_release unlocked;
    predict(network, corpus, threads, logits_out, vectors_out, listed ? &edges : nullptr);
  }
  py::list found;
  for (const LearnedEdge& edge : edges) found.append(py::make_tuple(edge.layer, edge.dst, edge.src, edge.score));
  return py::dict(py::arg("logits") = logits, py::arg("documents") = vectors, py::arg("edges") = found);
}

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
  py::class_<Network>(module, "Network", py::module_local()).def(py::init(&read_network)).def("run", run_network);
  module.def("sparse_product", sparse_product);
  py::class_<CoreSharing>(module, "CoreSharing", py::module_local())
      .def(py::init<int>())
      .def("close", &CoreSharing::close);
}

}  // namespace textssl::cpu
