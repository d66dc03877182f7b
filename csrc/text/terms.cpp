#include "terms.h"

#include <algorithm>

namespace textssl::text {
namespace {

enum Kind : int64_t { kWord, kPair, kLead, kStem };
constexpr int32_t kNone = -1;

constexpr int64_t key_of(Kind kind, int64_t number, int64_t second = 0) { return kind << 60 | second << 30 | number; }

// The columns of one word's terms. The pairs that end in it are neighbours among the keys.
struct Columns {
  int32_t word, lead, stem, first_pair, pairs_end;
  bool found = false;
};

class Terms {
 public:
  Terms(int64_t words, const int64_t* number, const int64_t* keys, const int64_t* keys_end)
      : number_(number), keys_(keys), count_(static_cast<int32_t>(keys_end - keys)), columns_(words) {}

  const Columns& of(int32_t word) {
    Columns& columns = columns_[word];
    if (!columns.found) {
      const int64_t own = number_[2 * word], stem = number_[2 * word + 1];
      columns = {column(key_of(kWord, own), 0, count_),
                 column(key_of(kLead, own), 0, count_),
                 column(key_of(kStem, stem), 0, count_),
                 place(key_of(kPair, 0, own), 0, count_),
                 place(key_of(kPair, 0, own + 1), 0, count_),
                 true};
    }
    return columns;
  }

  int32_t pair(int32_t first, const Columns& second) const {
    if (second.first_pair == second.pairs_end) return kNone;
    const int64_t ending = keys_[second.first_pair] >> 30 << 30;
    return column(ending | number_[2 * first], second.first_pair, second.pairs_end);
  }

 private:
  // A binary search without branches, which no predictor could guess.
  int32_t place(int64_t key, int32_t begin, int32_t end) const {
    if (begin == end) return begin;
    for (int32_t size = end - begin; size > 1; size -= size / 2) {
      begin += (keys_[begin + size / 2 - 1] < key) * (size / 2);
    }
    return begin + (keys_[begin] < key);
  }

  int32_t column(int64_t key, int32_t begin, int32_t end) const {
    const int32_t at = place(key, begin, end);
    return at < end && keys_[at] == key ? at : kNone;
  }

  const int64_t *number_, *keys_;
  const int32_t count_;
  std::vector<Columns> columns_;
};

// Sorts columns below `limit` by radix, a byte at a time. On a document's few hundred, comparing takes thrice as long.
void sort_columns(std::vector<int32_t>& columns, std::vector<int32_t>& spare, int64_t limit) {
  spare.resize(columns.size());
  for (int shift = 0; limit >> shift; shift += 8) {
    uint32_t start[257] = {};
    for (const int32_t column : columns) ++start[(column >> shift & 255) + 1];
    for (int byte = 0; byte < 256; ++byte) start[byte + 1] += start[byte];
    for (const int32_t column : columns) spare[start[column >> shift & 255]++] = column;
    columns.swap(spare);
  }
}

}  // namespace

TermCounts count_terms(const Tokens& tokens, const int64_t* number, const int64_t* keys, const int64_t* keys_end) {
  Terms terms(tokens.words, number, keys, keys_end);
  TermCounts result;
  std::vector<int32_t> found, spare;
  const auto add = [&](int32_t column) {
    if (column != kNone) found.push_back(column);
  };
  for (int64_t document = 0; document < tokens.documents; ++document) {
    const int64_t first = tokens.document_ptr[document], last = tokens.document_ptr[document + 1];
    found.clear();
    for (int64_t sentence = first; sentence < last; ++sentence) {
      for (int64_t token = tokens.sentence_ptr[sentence]; token < tokens.sentence_ptr[sentence + 1]; ++token) {
        const Columns& columns = terms.of(tokens.ids[token]);
        add(columns.word);
        add(columns.stem);
        if (sentence == first && last - first > 1) add(columns.lead);
        if (token > tokens.sentence_ptr[sentence]) add(terms.pair(tokens.ids[token - 1], columns));
      }
    }
    sort_columns(found, spare, keys_end - keys);
    for (size_t at = 0; at < found.size(); ++at) {
      if (at && found[at] == found[at - 1]) {
        ++result.counts.back();
      } else {
        result.columns.push_back(found[at]);
        result.counts.push_back(1);
      }
    }
    result.row_ptr.push_back(result.columns.size());
  }
  return result;
}

}  // namespace textssl::text
