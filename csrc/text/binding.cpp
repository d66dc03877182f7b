// The part of dgl_textssl.ops._cpu that turns texts into tokens and graphs. Its callers are in dgl_textssl/graphs.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "graphs.h"
#include "sentences.h"
#include "words.h"

namespace py = pybind11;

namespace textssl::text {
namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

template <class T>
Array<T> to_array(const std::vector<T>& values) {
  return Array<T>(values.size(), values.data());
}

// Cuts texts into sentences of numbered words, as Tokenizer.sentences would. `rules` is a text.tokenizer.Rules.
// It holds the GIL, since whatever is unusual goes to the Python rules.
class Scanner {
 public:
  explicit Scanner(py::object rules)
      : rules_(std::move(rules)),
        closers_(rules_.attr("closers").cast<std::u32string>()),
        vocabulary_(py::hash(py::str("seed"))) {
    sentences_.abbreviations = strings("abbreviations");
    sentences_.starters = strings("starters");
    sentences_.dangling = strings("dangling");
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
  std::unordered_set<std::string> strings(const char* name) const {
    std::unordered_set<std::string> set;
    for (const py::handle word : rules_.attr(name)) {
      if (PyUnicode_Check(word.ptr()) && PyUnicode_IS_ASCII(word.ptr())) set.insert(word.cast<std::string>());
    }
    return set;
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

void check_offsets(const Array<int64_t>& ptr, int64_t total) {
  const int64_t *first = ptr.data(), *end = first + ptr.size();
  if (first == end || *first != 0 || end[-1] != total || !std::is_sorted(first, end)) {
    throw std::invalid_argument("offsets must rise from 0 to the number of items");
  }
}

py::tuple bound_graphs(const Array<int32_t>& ids, const Array<int64_t>& sentence_ptr,
                       const Array<int64_t>& document_ptr, const Array<bool>& keep, int64_t window, bool sentences) {
  check_offsets(sentence_ptr, ids.size());
  check_offsets(document_ptr, sentence_ptr.size() - 1);
  const Tokens tokens{ids.data(), sentence_ptr.data(), document_ptr.data(), document_ptr.size() - 1, keep.size()};
  if (std::any_of(ids.data(), ids.data() + ids.size(), [&](int32_t id) { return id < 0 || id >= tokens.words; })) {
    throw std::invalid_argument("keep must have an entry for each word");
  }
  const bool* kept = keep.data();
  Graphs g;
  {
    py::gil_scoped_release unlocked;
    g = document_graphs(tokens, kept, std::clamp<int64_t>(window, 1, INT32_MAX), sentences);
  }
  return py::make_tuple(to_array(g.node_counts), to_array(g.edge_counts), to_array(g.word), to_array(g.sentence),
                        to_array(g.src), to_array(g.dst), to_array(g.weight), to_array(g.token_node));
}

}  // namespace

void bind(py::module_& module) {
  py::class_<Scanner>(module, "Scanner", py::module_local())
      .def(py::init<py::object>())
      .def("scan", &Scanner::scan)
      .def("words", &Scanner::words);
  module.def("document_graphs", bound_graphs);
}

}  // namespace textssl::text
