// Each document's graph of words: the twin of _graphs in dgl_textssl/graphs/packed.py, where PackedCorpus has an
// example.
#pragma once

#include <stdint.h>

#include <vector>

namespace textssl::text {

struct Tokens {
  const int32_t* ids;           // [tokens], each below `words`
  const int64_t* sentence_ptr;  // [sentences + 1], cuts ids
  const int64_t* document_ptr;  // [documents + 1], cuts the sentences
  int64_t documents, words;
};

struct Graphs {
  std::vector<int64_t> node_counts, edge_counts;  // [documents]
  std::vector<int32_t> word, sentence;            // [nodes]
  std::vector<int32_t> src, dst;                  // [edges], counted within a document and sorted by (dst, src)
  std::vector<float> weight;                      // [edges]
  std::vector<int64_t> token_node;                // [kept tokens], counted over all documents
};

// `keep` is [words]. Without `sentences`, a document is one sentence.
Graphs document_graphs(const Tokens& tokens, const bool* keep, int64_t window, bool sentences);

}  // namespace textssl::text
