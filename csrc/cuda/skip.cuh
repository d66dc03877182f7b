// The skip sampler. One thread reads its row's sums from the tables, and walks the line of common/walk.h.
#pragma once

#include "../common/walk.h"
#include "existing.cuh"
#include "tables.cuh"

namespace textssl::cuda {

struct Skip {
  const Call& call;
  const Piece piece;
  const Seat seat;
  const Leader leader;
  const float query;

  TEXTSSL_DEVICE Skip(const Call& call, Piece piece, Seat seat)
      : call(call), piece(piece), seat(seat), leader(call, piece), query(call.batch.query[seat.node]) {}

  // Eq. 9's denominator.
  TEXTSSL_DEVICE Row normalise() const {
    const float slope = call.settings.slope, inner_top = key_of(call.tables.inner_top[seat.node]);
    const float top = larger(inner_top, leader.other_top(call, seat.node));
    const Sides<double> inner = call.tables.inner_sum[seat.node];
    const float inner_scale = expf(shifted_logit(query, inner_top, top, slope));
    const Sides<float> other = row_weight(group_sums(call, piece, leader, kByKey, seat.node, -query),
                                          row_factors(query, leader.maxima.lead, top, slope),
                                          row_factors(query, leader.maxima.rest, top, slope));
    const float upper = other.upper + inner_scale * static_cast<float>(inner.upper);
    const float total = larger(upper + other.lower + inner_scale * static_cast<float>(inner.lower), 1.0f);
    return {top, total, upper / total, piece.graph};
  }

  // Eq. 11. It calls take(number, src, p-hat) for each new edge, in the order of the line, and returns their count.
  template <class Take>
  TEXTSSL_DEVICE int32_t draw(Row row, Take take) const {
    const Span own = group_span(call, seat.node);
    const int32_t members = own.end - own.begin, outsiders = call.settings.selects_nothing() ? 0 : piece.size - members;
    const int32_t* line = call.tables.node + start_in(call, piece, kLine);
    const int32_t* member = call.tables.node + start_in(call, piece, kByGroupAndLine) + own.begin;
    const float slope = call.settings.slope, cut = call.settings.cut, log_total = logf(row.total);
    const auto log_score = [&](float key) { return shifted_logit(query, key, row.top, slope) - log_total; };
    const uint64_t seed = call.seed.of(piece.graph);
    float key = leader.other_top(call, seat.node);
    int32_t count = 0;
    for (int32_t step = 0, rank = 0; rank < outsiders; ++step, ++rank) {
      const Quad<uint32_t> words = draw_words<uint32_t>(step, seat.index, kSkipStream, seed);
      const float bound = chance_bound<float, uint32_t>(expf(log_score(key_ceiling(key))), cut);
      const double gap = log(gap_uniform(words.x)) / log_miss(bound);
      if (gap >= outsiders - rank) break;
      rank += static_cast<int32_t>(gap);
      // A member's place in the line, less the members before it, is the number of outsiders before it.
      const auto is_passed = [&](int32_t at) { return call.tables.place[member[at]] - at <= rank; };
      const int64_t src = line[rank + count_while(members, is_passed)];
      const Uniform<float> noise = uniform(words.y, bound);
      key = call.batch.key[src];
      const float score = expf(log_score(key));
      if (!is_selected(score, noise, cut) || has_edge(call, piece, src, seat.node)) continue;
      take(count++, src, sigmoid(selector_logit(log_score(key), score, noise, call.settings.temperature)));
    }
    return count;
  }
};

}  // namespace textssl::cuda
