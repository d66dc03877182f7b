// How often each of the linear path's terms occurs in each document: the twin of _terms in
// dgl_textssl/classifiers/textssl/linear.py, which describes the terms and their keys.
#pragma once

#include "graphs.h"

namespace textssl::text {

// A CSR matrix [documents, keys], with sorted columns.
struct TermCounts {
  std::vector<double> counts;
  std::vector<int32_t> columns;
  std::vector<int64_t> row_ptr{0};
};

// `number` [words, 2] has each word's own number and its stem's, or 0. The keys, up to `keys_end`, are sorted.
TermCounts count_terms(const Tokens& tokens, const int64_t* number, const int64_t* keys, const int64_t* keys_end);

}  // namespace textssl::text
