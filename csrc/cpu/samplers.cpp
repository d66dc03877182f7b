#include "samplers.h"

#include <array>
#include <iterator>

#include "../common/walk.h"

namespace textssl::cpu {
namespace {

// A bound has three significant bits and is at most 1, so its top eleven bits index a small table.
constexpr int kBoundShift = 21, kBounds = (0x3F800000 >> kBoundShift) + 1;

const std::array<double, kBounds> kLogMiss = [] {
  std::array<double, kBounds> table{};
  for (uint32_t index = 0; index < kBounds; ++index) table[index] = log_miss(bit_cast<float>(index << kBoundShift));
  return table;
}();

}  // namespace

void ProposalList::make_room(int64_t more) {
  if (static_cast<size_t>(all.count + more) <= row_.size()) return;
  const size_t size = std::max<size_t>(all.count + more, 2 * row_.size());
  row_.resize(size);
  column_.resize(size);
  word_.resize(size);
  bound_.resize(size);
  all = {{all.count, row_.data(), column_.data()}, word_.data(), bound_.data()};
}

void propose_exhaustively(const Graph& graph, const Chunk& chunk, const Settings& settings, ProposalList& list) {
  const auto span = [](int64_t begin, int64_t most, int64_t end) {
    return Span{static_cast<int32_t>(begin), static_cast<int32_t>(std::min(begin + most, end))};
  };
  for (int64_t row = chunk.begin; row < chunk.end; row += kDrawRows) {
    for (int64_t column = 0; column < graph.size; column += kDrawColumns) {
      list.make_room(kDrawRows * kDrawColumns);
      lanes().draw(graph, span(row, kDrawRows, chunk.end), span(column, kDrawColumns, graph.size), settings, list.all);
    }
  }
}

Line::Line(const Graph& graph, const Buffer<int32_t>& by_key)
    : graph_(graph), places_(graph.size), group_ptr_(graph.labels + size_t{1}), outsiders_before_(graph.size) {
  // Number the distinct ceilings from the highest down.
  Buffer<int32_t> level(graph.size);
  std::vector<float> ceilings;
  for (int32_t at = graph.size - 1; at >= 0; --at) {
    const int32_t node = by_key[at];
    const float ceiling = key_ceiling(graph.key[node]);
    if (ceilings.empty() || ceiling != ceilings.back()) ceilings.push_back(ceiling);
    level[node] = static_cast<int32_t>(ceilings.size() - 1);
  }
  Buffer<int32_t> start(ceilings.size() + 1);
  sort_into_bins(
      graph.size, ceilings.size(), start.data(), [&](int64_t node) { return level[node]; },
      [&](int64_t node, int32_t to) { places_[to] = {static_cast<int32_t>(node), ceilings[level[node]]}; });

  sort_into_bins(
      graph.size, graph.labels, group_ptr_.data(), [&](int64_t place) { return graph.label[places_[place].node]; },
      [&](int64_t place, int32_t to) { outsiders_before_[to] = static_cast<int32_t>(place); });
  for (int32_t label = 0; label < graph.labels; ++label) {
    const int32_t begin = group_ptr_[label], members = group_ptr_[label + 1] - begin;
    for (int32_t member = 0; member < members; ++member) outsiders_before_[begin + member] -= member;
    if (members > graph.size / 2) majority_ = label;
  }
  if (majority_ < 0) return;
  std::copy_if(places_.begin(), places_.end(), std::back_inserter(minority_),
               [&](Place place) { return graph.label[place.node] != majority_; });
}

inline Line::Place Line::outsider(int32_t label, int32_t rank) const {
  if (label == majority_) return minority_[rank];
  const int32_t begin = group_ptr_[label], members = group_ptr_[label + 1] - begin;
  return places_[rank + count_up_to(&outsiders_before_[begin], members, rank)];
}

// All rows take each step together. A single walk is one long chain of dependent loads and branches.
void Line::propose(const Chunk& chunk, const Settings& settings, ProposalList& list) const {
  int32_t row[kChunk], rank[kChunk], walking = 0;
  uint32_t word[kChunk];
  float ceiling[kChunk], bound[kChunk];
  double log_gap[kChunk];
  const Maxima first{key_ceiling(graph_.maxima.lead), key_ceiling(graph_.maxima.rest)};
  for (int32_t node = chunk.begin; node < chunk.end; ++node, ++walking) {
    row[walking] = node;
    rank[walking] = 0;
    ceiling[walking] = graph_.label[node] == graph_.lead ? first.rest : first.lead;
  }
  for (int32_t step = 0; walking > 0; ++step) {
    lanes().step(graph_, settings, step, ceiling, {{walking, row, nullptr}, word, bound}, log_gap);
    list.make_room(walking);
    Proposals& out = list.all;
    int32_t landed = 0;
    for (int32_t at = 0; at < walking; ++at) {
      const int32_t* own = &group_ptr_[graph_.label[row[at]]];
      const int32_t left = graph_.size - (own[1] - own[0]) - rank[at];
      const double gap = log_gap[at] / kLogMiss[bit_cast<uint32_t>(bound[at]) >> kBoundShift];
      const auto jump = static_cast<int32_t>(std::min<double>(gap, left));
      out.row[out.count + landed] = row[landed] = row[at];
      out.word[out.count + landed] = word[at];
      out.bound[out.count + landed] = bound[at];
      rank[landed] = rank[at] + jump;
      landed += jump < left;
    }
    for (int32_t at = 0; at < landed; ++at) {
      const Place place = outsider(graph_.label[row[at]], rank[at]++);
      out.column[out.count + at] = place.node;
      ceiling[at] = place.ceiling;
    }
    out.count += walking = landed;
  }
}

}  // namespace textssl::cpu
