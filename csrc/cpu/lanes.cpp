// Where a loop visits all pairs, each lane holds one node and the partners are broadcast in turn. No sum then
// crosses lanes, and one Philox call serves four columns.
//
// Use nothing from the standard library here: its inline functions would be shared between instruction sets.
#include "lanes.h"

#include "../common/walk.h"
#include "simd.h"

namespace textssl::cpu {
namespace {

TEXTSSL_INLINE GroupSums<Floats> load_sums(const Chunk& chunk, int32_t node) {
  const int32_t at = node - chunk.begin, count = chunk.end - node;
  return {{load<Floats>(chunk.lead_upper + at, count), load<Floats>(chunk.lead_lower + at, count)},
          {load<Floats>(chunk.rest_upper + at, count), load<Floats>(chunk.rest_lower + at, count)}};
}

// Lanes past the end repeat the first pair, so that their gathers stay in bounds.
TEXTSSL_INLINE Ints load_ids(const int32_t* from, int64_t count) {
  if (count >= kWidth) return load<Ints>(from, count);
  return lane_numbers() < static_cast<int32_t>(count) ? load<Ints>(from, count) : Ints{} + from[0];
}

TEXTSSL_INLINE Floats pair_logit(const Graph& graph, Ints row, Floats key, float slope) {
  return shifted_logit(gather(graph.query, graph.size, row), key, gather(graph.top, graph.size, row), slope);
}

// The largest key outside each node's own group.
TEXTSSL_INLINE Floats other_top(const Graph& graph, int64_t node, int64_t count) {
  return load<Ints>(graph.label + node, count) == graph.lead ? splat(graph.maxima.rest) : splat(graph.maxima.lead);
}

TEXTSSL_INLINE void add_where(Ints wanted, Sides<Floats>& sum, Sides<Floats> part) {
  sum = {wanted ? sum.upper + part.upper : sum.upper, wanted ? sum.lower + part.lower : sum.lower};
}

void set_key_factors(const Graph& graph, float slope) {
  for (int64_t at = 0; at < graph.size; at += kWidth) {
    const int64_t count = graph.size - at;
    const Ints leads = load<Ints>(graph.label + at, count) == graph.lead;
    const Floats shift = leads ? splat(graph.maxima.lead) : splat(graph.maxima.rest);
    const Sides<Floats> factor = key_factors(load<Floats>(graph.key + at, count), shift, slope);
    store(graph.upper + at, factor.upper, count);
    store(graph.lower + at, factor.lower, count);
  }
}

void set_row_factors(const Graph& graph, const float* grad, float slope) {
  for (int64_t at = 0; at < graph.size; at += kWidth) {
    const int64_t count = graph.size - at;
    const Floats shift = other_top(graph, at, count);
    const Sides<Floats> factor =
        row_factors(load<Floats>(graph.query + at, count), shift, load<Floats>(graph.top + at, count), slope);
    const Floats scale = load<Floats>(grad + at, count) / load<Floats>(graph.total + at, count);
    store(graph.upper + at, factor.upper * scale, count);
    store(graph.lower + at, factor.lower * scale, count);
  }
}

void sum_pairs(const Graph& graph, const float* own, const float* other, Chunk& chunk) {
  constexpr int64_t kBlock = 128;  // summing in blocks keeps the rounding of a long row small
  for (int64_t node = chunk.begin; node < chunk.end; node += kWidth) {
    const int64_t count = chunk.end - node, at = node - chunk.begin;
    const Floats mine = load<Floats>(own + node, count);
    const Ints label = load<Ints>(graph.label + node, count);
    GroupSums<Floats> sums{};
    for (int64_t start = 0; start < graph.size; start += kBlock) {
      const int64_t stop = start + kBlock < graph.size ? start + kBlock : graph.size;
      GroupSums<Floats> block{};
      for (int64_t j = start; j < stop;) {
        // A run of one group is summed whole, and dropped afterwards in that group's own lanes.
        const int32_t run = graph.label[j];
        Sides<Floats> part{};
        do {
          const Floats value = splat(other[j]);
          part.upper = is_upper(mine, value) ? part.upper + graph.upper[j] : part.upper;
          part.lower = is_upper(mine, value) ? part.lower : part.lower + graph.lower[j];
        } while (++j < stop && graph.label[j] == run);
        if (run == graph.lead) {
          add_where(label != run, block.lead, part);
        } else {
          add_where(label != run, block.rest, part);
        }
      }
      add_where(~Ints{}, sums.lead, block.lead);
      add_where(~Ints{}, sums.rest, block.rest);
    }
    store(chunk.lead_upper + at, sums.lead.upper, count);
    store(chunk.lead_lower + at, sums.lead.lower, count);
    store(chunk.rest_upper + at, sums.rest.upper, count);
    store(chunk.rest_lower + at, sums.rest.lower, count);
  }
}

void normalise(const Graph& graph, Chunk& chunk, float slope) {
  for (int64_t row = chunk.begin; row < chunk.end; row += kWidth) {
    const int64_t count = chunk.end - row, at = row - chunk.begin;
    const Floats query = load<Floats>(graph.query + row, count), top = load<Floats>(graph.top + row, count);
    Sides<Floats> weight = row_weight(load_sums(chunk, row), row_factors(query, splat(graph.maxima.lead), top, slope),
                                      row_factors(query, splat(graph.maxima.rest), top, slope));
    weight.upper += load<Floats>(chunk.inner_upper + at, count);
    weight.lower += load<Floats>(chunk.inner_lower + at, count);
    const Floats total = larger(weight.upper + weight.lower, 1.0f);
    store(graph.total + row, total, count);
    store(graph.share + row, weight.upper / total, count);
    store(chunk.log_total + at, Math<Floats>::log(total), count);
  }
}

void subtract_total_grads(const Graph& graph, const Chunk& chunk, float slope, float* grad_key) {
  for (int64_t node = chunk.begin; node < chunk.end; node += kWidth) {
    const int64_t count = chunk.end - node;
    const Floats grad =
        grad_via_totals(load_sums(chunk, node), load<Floats>(graph.key + node, count), graph.maxima, slope);
    store(grad_key + node, load<Floats>(grad_key + node, count) - grad, count);
  }
}

bool mark_inner(const Graph& graph, const Chunk& chunk, Pairs pairs, int32_t* inner) {
  for (int64_t row = chunk.begin; row < chunk.end; row += kWidth) {
    store(graph.top + row, other_top(graph, row, chunk.end - row), chunk.end - row);
  }
  Ints crossing{};
  for (int64_t at = 0; at < pairs.count; at += kWidth) {
    const int64_t count = pairs.count - at;
    const Ints row = load_ids(pairs.row + at, count), column = load_ids(pairs.column + at, count);
    const Ints label = gather<Ints>(graph.label, graph.size, row);
    const Ints other = label ^ gather<Ints>(graph.label, graph.size, column);
    const Ints is_inner = (other == 0) & (row != column);
    store(inner + at, is_inner & 1, count);
    crossing |= other;
    // Only in the leading group can an inner edge bring a key above the other groups'.
    const Floats key = (is_inner & (label == graph.lead)) ? gather(graph.key, graph.size, column) : splat(2 * kNoKey);
    for (uint32_t left = lanes_at_most(splat(graph.maxima.rest), key); left != 0; left &= left - 1) {
      const int lane = __builtin_ctz(left);
      graph.top[row[lane]] = larger(graph.top[row[lane]], key[lane]);
    }
  }
  return lanes_unequal(crossing, Ints{}) != 0;
}

void weigh(const Graph& graph, Pairs pairs, const int32_t* inner, float slope, float* logit, Sides<float*> weight) {
  for (int64_t at = 0; at < pairs.count; at += kWidth) {
    const int64_t count = pairs.count - at;
    const Floats key = gather(graph.key, graph.size, load_ids(pairs.column + at, count));
    const Ints row = load_ids(pairs.row + at, count);
    const Floats query = gather(graph.query, graph.size, row);
    // Only a self-loop's key can be above its row's top.
    const Floats shifted = smaller(shifted_logit(query, key, gather(graph.top, graph.size, row), slope), 0.0f);
    const Floats added = load<Ints>(inner + at, count) != 0 ? Math<Floats>::exp(shifted) : Floats{};
    store(logit + at, shifted, count);
    store(weight.upper + at, is_upper(query, key) ? added : Floats{}, count);
    store(weight.lower + at, is_upper(query, key) ? Floats{} : added, count);
  }
}

void score_existing(const Graph& graph, const Chunk& chunk, Pairs pairs, float temperature, float* logit,
                    float* score) {
  for (int64_t at = 0; at < pairs.count; at += kWidth) {
    const int64_t count = pairs.count - at;
    const Ints row = load_ids(pairs.row + at, count), column = load_ids(pairs.column + at, count);
    const Words word = draw_lanes(Spread::of(column >> 2), row, kPairStream, graph.seed).pick(column);
    const Floats log_score =
        load<Floats>(logit + at, count) - gather(chunk.log_total, chunk.end - chunk.begin, row - chunk.begin);
    const Floats s = Math<Floats>::exp(log_score);
    const Floats selector = selector_logit(log_score, s, uniform(word, splat(1.0f)), temperature);
    store(logit + at, row == column ? splat(kSelfLoopLogit) : selector, count);
    store(score + at, s, count);
  }
}

// A pair's chance is at most s / min(cut, 1), so a word above that can be dropped after two products.
void draw(const Graph& graph, Span rows, Span columns, const Settings& settings, Proposals& out) {
  const float scale = settings.cut > 0 ? 1.001f * 0x1p31f / smaller(settings.cut, 1.0f) : 0.0f;
  const uint32_t always = settings.cut > 0 ? 0 : ~0u;
  int64_t size = out.count;
  for (int64_t row = rows.begin; row < rows.end; row += kWidth) {
    const int64_t count = rows.end - row;
    const uint32_t live = (1u << (count < kWidth ? count : kWidth)) - 1;
    const Ints row_ids = bit_cast<Ints>(bit_cast<Words>(lane_numbers()) + static_cast<uint32_t>(row));
    const Floats query = load<Floats>(graph.query + row, count), top = load<Floats>(graph.top + row, count);
    const Ints row_label = load<Ints>(graph.label + row, count);
    const Floats row_scale = scale / larger(load<Floats>(graph.total + row, count), 1.0f);
    Sides<Floats> factors[2] = {row_factors(query, splat(graph.maxima.rest), top, settings.slope),
                                row_factors(query, splat(graph.maxima.lead), top, settings.slope)};
    for (Sides<Floats>& factor : factors) factor = {factor.upper * row_scale, factor.lower * row_scale};

    for (int64_t first = columns.begin; first < columns.end; first += 64) {
      // A loop of its own, since Philox is one long chain and the processor must see several at once.
      const int width = columns.end - first < 64 ? columns.end - first : 64;
      Words words[64];
      for (int at = 0; at < width; at += 4) {
        const auto index = static_cast<uint32_t>((first + at) >> 2);
        const Quad<Words> quad = draw_lanes(Spread{} ^ index, row_ids, kPairStream, graph.seed);
        words[at] = quad.x, words[at + 1] = quad.y, words[at + 2] = quad.z, words[at + 3] = quad.w;
      }

      // Hits are rare and random, so they are noted without a branch and unpacked afterwards.
      const int32_t* label = graph.label + first;
      uint32_t hit_lanes[64];
      uint64_t hit_columns = 0;
      for (int at = width - 1; at >= 0; --at) {
        const Sides<Floats>& factor = factors[label[at] == graph.lead];
        const Floats bound = larger(factor.upper * graph.upper[first + at], factor.lower * graph.lower[first + at]);
        const Floats bits = Math<Floats>::from_bits31(words[at] >> 1);
        hit_lanes[at] = (lanes_at_most(bits, bound) | always) & lanes_unequal(row_label, Ints{} + label[at]) & live;
        hit_columns = 2 * hit_columns + (hit_lanes[at] != 0);
      }
      for (; hit_columns != 0; hit_columns &= hit_columns - 1) {
        const int at = __builtin_ctzll(hit_columns);
        for (uint32_t left = hit_lanes[at]; left != 0; left &= left - 1) {
          const int lane = __builtin_ctz(left);
          out.row[size] = static_cast<int32_t>(row + lane);
          out.column[size] = static_cast<int32_t>(first + at);
          out.word[size] = words[at][lane];
          out.bound[size++] = 1.0f;
        }
      }
    }
  }
  out.count = size;
}

void step(const Graph& graph, const Settings& settings, int32_t step, const float* ceiling, Proposals walkers,
          double* log_gap) {
  for (int64_t at = 0; at < walkers.count; at += kWidth) {
    const int64_t count = walkers.count - at;
    const Ints row = load_ids(walkers.row + at, count);
    const Floats logit = pair_logit(graph, row, load<Floats>(ceiling + at, count), settings.slope);
    const Floats score = Math<Floats>::exp(smaller(logit, 1.0f)) / gather(graph.total, graph.size, row);
    const Quad<Words> quad = draw_lanes(Spread{} ^ step, row, kSkipStream, graph.seed);
    store(walkers.bound + at, chance_bound<Floats, Words>(score, settings.cut), count);
    store(walkers.word + at, quad.y, count);
    for (int lane = 0; lane < kWidth && lane < count; ++lane) log_gap[at + lane] = log(gap_uniform(quad.x[lane]));
  }
}

void judge(const Graph& graph, const Chunk& chunk, Proposals proposals, const Settings& settings, float* score,
           float* prob) {
  for (int64_t at = 0; at < proposals.count; at += kWidth) {
    const int64_t count = proposals.count - at;
    const Ints row = load_ids(proposals.row + at, count);
    const Floats key = gather(graph.key, graph.size, load_ids(proposals.column + at, count));
    const Floats log_score = pair_logit(graph, row, key, settings.slope) -
                             gather(chunk.log_total, chunk.end - chunk.begin, row - chunk.begin);
    const Floats s = Math<Floats>::exp(log_score);
    const auto noise = uniform(load<Words>(proposals.word + at, count), load<Floats>(proposals.bound + at, count));
    store(score + at, is_selected(s, noise, settings.cut) ? s : splat(-1.0f), count);
    store(prob + at, sigmoid(selector_logit(log_score, s, noise, settings.temperature)), count);
  }
}

}  // namespace

extern const Lanes TEXTSSL_LANES = {
    kInstructionSet, set_key_factors, set_row_factors, sum_pairs, normalise, subtract_total_grads,
    mark_inner,      weigh,           score_existing,  draw,      step,      judge,
    &TEXTSSL_TOPK_LANES, &TEXTSSL_DENSE_LANES};

}  // namespace textssl::cpu
