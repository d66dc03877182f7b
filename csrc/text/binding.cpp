// The part of dgl_textssl.ops._cpu that turns texts into tokens, graphs and terms, and fits an SVM to the terms.
#include <pybind11/stl.h>

#include "../common/arrays.h"
#include "graphs.h"
#include "sentences.h"
#include "svm.h"
#include "terms.h"
#include "words.h"

namespace py = pybind11;

namespace textssl::text {
namespace {

// Cuts texts into sentences of numbered words, as Tokenizer.sentences would. `rules` is a text.tokenizer.Rules.
// It holds the GIL, since whatever is unusual goes to the Python rules.
class Scanner {
 public:
  explicit Scanner(py::object rules)
      : rules_(std::move(rules)),
        closers_(rules_.attr("closers").cast<std::u32string>()),
        vocabulary_(py::hash(py::str("seed"))) {
    sentences_.abbreviations = listed("abbreviations");
    sentences_.starters = listed("starters");
    sentences_.dangling = listed("dangling");
    sentences_.stop_ends_sentence = [this, rule = py::object(rules_.attr("stop_ends_sentence"))](
                                        size_t stop, size_t end) { return rule(text_, stop, end).cast<bool>(); };
    sentences_.wraps = [this, rule = py::object(rules_.attr("wraps"))](View line, View following) {
      return rule(original(line), original(following)).cast<bool>();
    };
  }
  Scanner(const Scanner&) = delete;

  // Each token's word, the tokens in each sentence, and the sentences in each text.
  py::tuple scan(const std::vector<py::str>& texts) {
    std::vector<int32_t> ids;
    std::vector<int64_t> sentence_sizes, text_sizes;
    const py::object words_of = rules_.attr("chunk_words");
    const auto emit = [&](View word) { ids.push_back(vocabulary_.number(word)); };
    const auto unusual = [&](View chunk) {
      for (const py::handle word : words_of(original(chunk))) emit(word.cast<View>());
    };
    const bool keep_currency = py::len(words_of("$")) > 0;
    for (const py::str& text : texts) {
      const size_t sentences_before = sentence_sizes.size();
      size_t start = 0;
      for (const size_t end : open(text)) {
        const size_t ids_before = ids.size();
        sentence_words(view_.substr(start, end - start), keep_currency, emit, unusual);
        if (ids.size() > ids_before) sentence_sizes.push_back(ids.size() - ids_before);
        start = end;
      }
      text_sizes.push_back(sentence_sizes.size() - sentences_before);
    }
    return py::make_tuple(to_array(ids), to_array(sentence_sizes), to_array(text_sizes));
  }

  py::list words() const {
    py::list words(vocabulary_.size());
    for (size_t id = 0; id < vocabulary_.size(); ++id) words[id] = py::str(vocabulary_.word(id));
    return words;
  }

 private:
  // Asks Python's set each time, since copying the sets would take longer than scanning a short text.
  WordList listed(const char* name) const {
    return [set = py::frozenset(rules_.attr(name))](View word) { return all_ascii(word) && set.contains(py::str(word)); };
  }

  // Makes `text` the present text, and returns the ends of its sentences.
  std::vector<size_t> open(const py::str& text) {
    text_ = text;
    PyObject* object = text.ptr();
    const auto length = static_cast<size_t>(PyUnicode_GetLength(object));
    if (PyUnicode_IS_ASCII(object)) {
      view_ = View(static_cast<const char*>(PyUnicode_DATA(object)), length);
      return sentence_ends(view_, sentences_);
    }
    classes_.resize(length);
    for (size_t i = 0; i < length; ++i) classes_[i] = class_of(PyUnicode_READ_CHAR(object, i));
    view_ = classes_;
    if (rules_.attr("has_other_marks")(text).is_none()) return sentence_ends(view_, sentences_);
    std::vector<size_t> ends;
    for (const py::handle pair : rules_.attr("bounds")(text))
      ends.push_back(pair.cast<std::pair<size_t, size_t>>().second);
    return ends;
  }

  char class_of(Py_UCS4 c) const {
    if (c < 0x80) return static_cast<char>(c);
    if (Py_UNICODE_ISSPACE(c)) return Py_UNICODE_ISLINEBREAK(c) ? kLineEnd : kSpace;
    if (c == 0x2026) return kEllipsis;
    return closers_.find(c) == std::u32string::npos ? kOther : kCloser;
  }

  // The characters of the present text for which a part of view_ stands.
  py::object original(View part) const {
    const Py_ssize_t start = part.data() - view_.data();
    PyObject* result = PyUnicode_Substring(text_.ptr(), start, start + part.size());
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }

  const py::object rules_;
  const std::u32string closers_;
  SentenceRules sentences_;
  Vocabulary vocabulary_;
  py::object text_;
  std::string classes_;
  View view_;
};

Tokens read_tokens(const Array<int32_t>& ids, const Array<int64_t>& sentence_ptr, const Array<int64_t>& document_ptr,
                   int64_t words) {
  check_offsets(sentence_ptr, ids.size());
  check_offsets(document_ptr, sentence_ptr.size() - 1);
  require(all_below(ids, words), "there must be an entry for each word");
  return {ids.data(), sentence_ptr.data(), document_ptr.data(), document_ptr.size() - 1, words};
}

py::tuple bound_terms(const Array<int32_t>& ids, const Array<int64_t>& sentence_ptr, const Array<int64_t>& document_ptr,
                      const Array<int64_t>& number, const Array<int64_t>& keys) {
  const Tokens tokens = read_tokens(ids, sentence_ptr, document_ptr, number.size() / 2);
  TermCounts found;
  {
    py::gil_scoped_release unlocked;
    found = count_terms(tokens, number.data(), keys.data(), keys.data() + keys.size());
  }
  return py::make_tuple(to_array(found.counts), to_array(found.columns), to_array(found.row_ptr));
}

py::tuple bound_graphs(const Array<int32_t>& ids, const Array<int64_t>& sentence_ptr,
                       const Array<int64_t>& document_ptr, const Array<bool>& keep, int64_t window, bool sentences) {
  const Tokens tokens = read_tokens(ids, sentence_ptr, document_ptr, keep.size());
  const bool* kept = keep.data();
  Graphs g;
  {
    py::gil_scoped_release unlocked;
    g = document_graphs(tokens, kept, std::clamp<int64_t>(window, 1, INT32_MAX), sentences);
  }
  return py::make_tuple(to_array(g.node_counts), to_array(g.edge_counts), to_array(g.word), to_array(g.sentence),
                        to_array(g.src), to_array(g.dst), to_array(g.weight), to_array(g.token_node));
}

// Checks a sparse matrix once, for all the classes that are fitted to it. Any number of threads may fit at once.
class Svm {
 public:
  Svm(Array<float> values, Array<int32_t> columns, Array<int64_t> ptr, int64_t width)
      : values_(std::move(values)), columns_(std::move(columns)), ptr_(std::move(ptr)), width_(width) {
    check_offsets(ptr_, values_.size());
    require(columns_.size() == values_.size() && all_below(columns_, width), "each value must have a column");
  }

  // The weights and the bias.
  py::tuple fit(const Array<bool>& positive, const Array<double>& cost, double tolerance) const {
    const SparseRows rows{values_.data(), columns_.data(), ptr_.data(), ptr_.size() - 1};
    require(positive.size() == rows.rows && cost.size() == rows.rows, "each row must have a label and a cost");
    Array<double> weight(width_);
    double *out = weight.mutable_data(), bias;
    {
      py::gil_scoped_release unlocked;
      std::fill_n(out, width_, 0.0);
      bias = fit_svm(rows, positive.data(), cost.data(), tolerance, out);
    }
    return py::make_tuple(weight, bias);
  }

 private:
  const Array<float> values_;
  const Array<int32_t> columns_;
  const Array<int64_t> ptr_;
  const int64_t width_;
};

}  // namespace

void bind(py::module_& module) {
  py::class_<Scanner>(module, "Scanner", py::module_local())
      .def(py::init<py::object>())
      .def("scan", &Scanner::scan)
      .def("words", &Scanner::words);
  module.def("document_graphs", bound_graphs);
  module.def("count_terms", bound_terms);
  py::class_<Svm>(module, "Svm", py::module_local())
      .def(py::init<Array<float>, Array<int32_t>, Array<int64_t>, int64_t>())
      .def("fit", &Svm::fit);
}

}  // namespace textssl::text
