// weight(u, v) = the number of (window, token of u, token of v) with both tokens inside the window, for u != v.
#include "graphs.h"

#include <algorithm>

namespace textssl::text {
namespace {

// Adds the edges of one sentence at a time. Its buffers serve every sentence.
class EdgeBuilder {
 public:
  EdgeBuilder(Graphs& graphs, int64_t window) : graphs_(graphs), window_(window) {}

  // `node` has each token's node, from 0 to `nodes`. `base` is the first node's number within the document.
  void add(const std::vector<int32_t>& node, int32_t nodes, int32_t base) {
    const auto length = static_cast<int64_t>(node.size()), last_window = std::max<int64_t>(length - window_, 0);
    first_token_.assign(nodes, -1);
    next_token_.resize(length);
    for (int64_t i = length - 1; i >= 0; --i) {
      next_token_[i] = first_token_[node[i]];
      first_token_[node[i]] = i;
    }
    shared_.assign(nodes, 0);
    for (int32_t dst = 0; dst < nodes; ++dst) {
      sources_.clear();
      for (int64_t i = first_token_[dst]; i >= 0; i = next_token_[i]) {
        for (int64_t j = std::max<int64_t>(i - window_ + 1, 0); j < std::min(i + window_, length); ++j) {
          if (node[j] == dst) continue;
          if (!shared_[node[j]]) sources_.push_back(node[j]);
          shared_[node[j]] += std::min({i, j, last_window}) - std::max<int64_t>(std::max(i, j) - window_ + 1, 0) + 1;
        }
      }
      if (!std::is_sorted(sources_.begin(), sources_.end())) std::sort(sources_.begin(), sources_.end());
      for (const int32_t src : sources_) {
        graphs_.src.push_back(base + src);
        graphs_.dst.push_back(base + dst);
        graphs_.weight.push_back(static_cast<float>(shared_[src]));
        shared_[src] = 0;
      }
    }
  }

 private:
  Graphs& graphs_;
  const int64_t window_;
  std::vector<int64_t> first_token_, next_token_;  // each node's tokens, as linked lists
  std::vector<int64_t> shared_;                    // the weight from each source to the present dst
  std::vector<int32_t> sources_;
};

}  // namespace

Graphs document_graphs(const Tokens& tokens, const bool* keep, int64_t window, bool sentences) {
  Graphs graphs;
  const int64_t total = tokens.sentence_ptr[tokens.document_ptr[tokens.documents]];
  graphs.src.reserve(4 * total), graphs.dst.reserve(4 * total), graphs.weight.reserve(4 * total);
  graphs.word.reserve(total), graphs.sentence.reserve(total), graphs.token_node.reserve(total);
  EdgeBuilder edges(graphs, window);
  std::vector<int64_t> latest_node(tokens.words, -1);
  std::vector<int32_t> node;
  const auto node_count = [&] { return static_cast<int64_t>(graphs.word.size()); };

  for (int64_t document = 0; document < tokens.documents; ++document) {
    const int64_t document_start = node_count(), edge_start = graphs.src.size();
    const int64_t first = tokens.document_ptr[document], last = tokens.document_ptr[document + 1];
    const int64_t step = sentences ? 1 : last - first;
    int32_t number = 0;
    for (int64_t sentence = first; sentence < last; sentence += step) {
      const int64_t start = node_count();
      node.clear();
      for (int64_t token = tokens.sentence_ptr[sentence]; token < tokens.sentence_ptr[sentence + step]; ++token) {
        const int32_t word = tokens.ids[token];
        if (!keep[word]) continue;
        if (latest_node[word] < start) {
          latest_node[word] = node_count();
          graphs.word.push_back(word);
          graphs.sentence.push_back(number);
        }
        graphs.token_node.push_back(latest_node[word]);
        node.push_back(static_cast<int32_t>(latest_node[word] - start));
      }
      if (node.empty()) continue;
      edges.add(node, static_cast<int32_t>(node_count() - start), static_cast<int32_t>(start - document_start));
      ++number;
    }
    graphs.node_counts.push_back(node_count() - document_start);
    graphs.edge_counts.push_back(graphs.src.size() - edge_start);
  }
  return graphs;
}

}  // namespace textssl::text
