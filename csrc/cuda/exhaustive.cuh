// The exhaustive sampler. A block takes a piece, eight lanes share each of its rows, and the graph's columns stand in
// shared memory. A graph of more than kColumns nodes passes through in stages (kStaged). All threads must make each
// call.
#pragma once

#include "existing.cuh"

namespace textssl::cuda {

struct alignas(16) Column {
  float key, upper, lower;  // its key_factors
  int32_t group;
};

// Each lane's columns are followed by a gap, against bank conflicts.
TEXTSSL_DEVICE Column* staged_columns() {
  __shared__ Column columns[kColumns + kRowLanes];
  return columns;
}

// How many of a stage's columns each lane takes: a multiple of the four that one Philox call serves.
TEXTSSL_DEVICE int span_of(int columns) { return (columns + 4 * kRowLanes - 1) / (4 * kRowLanes) * 4; }

template <bool kStaged>
class Exhaustive {
 public:
  const Tile<kRowLanes> tile;
  const Seat seat;

  TEXTSSL_DEVICE Exhaustive(const Call& call, Piece piece)
      : seat(piece, threadIdx.x / kRowLanes),
        call_(call),
        piece_(piece),
        wide_groups_(call.header->wide_groups),
        group_(short_group(call, piece, wide_groups_, seat.node)),
        query_(call.batch.query[seat.node]),
        seed_(call.seed.of(piece.graph)),
        edge_bits_(call.edge_bits[int64_t{seat.node} * kRowLanes + tile.lane]) {
    PackedKey lead = 0;
#pragma unroll 1
    for (uint32_t at = threadIdx.x; at < static_cast<uint32_t>(piece.size); at += kBlock) {
      const PackedKey packed = packed_key(call, piece.first + at);
      lead = packed > lead ? packed : lead;
    }
    if (kStaged && threadIdx.x == 0) shared_seed() = seed_;
    lead = block_max(lead);
    shift_ = key_of(lead >> 32);
    leads_ = short_group(call, piece, wide_groups_, node_of(lead)) == group_;
    if (!kStaged) stage(0);
  }

  // Eq. 9's denominator.
  TEXTSSL_DEVICE Row normalise() {
    // Outside the leading group, a row's top is the graph's.
    float top = leads_ ? kNoKey : shift_;
    uint64_t inner = 0;
    for_each_stage([&] {
      inner = inner_bits();
      if (leads_)
        for_each_member(inner, [&](Column column, bool counts) { top = counts ? fmaxf(top, column.key) : top; });
    });
    top = tile.max(top);
    Sum all, upper;
    with_weight(top, [&](auto weight) {
      for_each_stage([&] {
        float stage_all = 0, stage_upper = 0;
        for_each_member(kStaged ? inner_bits() : inner, [&](Column column, bool counts) {
          const float term = counts ? weight(column) : 0.0f;
          stage_all += term;
          stage_upper += is_upper(query_, column.key) ? term : 0.0f;
        });
        all.add(stage_all);
        upper.add(stage_upper);
      });
    });
    const float total = fmaxf(tile.sum(all.value), 1.0f);
    return {top, total, tile.sum(upper.value) / total, piece_.graph};
  }

  // Eq. 11. For each stage it calls take(hits, source), with a bit for each new edge of this lane from `source` on.
  // The lanes' order is the edges' order.
  template <class Take>
  TEXTSSL_DEVICE void draw(Row row, Take take) {
    const float cut = call_.settings.cut, inverse = 1 / row.total;
    // A pair's chance is at most s / min(cut, 1). Only the few pairs under that bound get the full test.
    const float reach = 1.001f * inverse / fminf(cut, 1.0f);
    const bool draws = seat.real && !call_.settings.selects_nothing();
    with_weight(row.top, [&](auto weight) {
      for_each_stage([&] {
        const Column* own = own_columns();
        const uint32_t first = start_ + tile.lane * span_;
        uint64_t hits = 0;
#pragma unroll 1
        for (int at = 0; draws && at < span_; at += 4) {
          const Quad<uint32_t> words = draw_words<uint32_t>((first + at) / 4, seat.index, kPairStream, seed());
          unsigned near = 0;
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const float least = bit_cast<float>(words.pick(i) >> 9 | 0x3F800000u) - 1;  // u, rounded down
            near |= !(least > weight(own[at + i]) * reach) << i;                        // 0 x infinity passes too
          }
          for (; near != 0; near &= near - 1) {
            const int i = __ffs(near) - 1;
            const Column column = own[at + i];
            const bool candidate = column.group != group_ && column.key != kNoKey;
            const bool hit = candidate && is_selected(weight(column) * inverse, uniform(words.pick(i), 1.0f), cut);
            hits |= static_cast<uint64_t>(hit) << (at + i);
          }
        }
        const int64_t source = static_cast<int64_t>(piece_.first) + first;
        for (uint64_t bits = hits; bits != 0; bits &= bits - 1) {
          if (has_edge(call_, piece_, source + __ffsll(bits) - 1, seat.node)) hits ^= bits & -bits;
        }
        take(hits, source);
      });
    });
  }

 private:
  // From a seed that stays in registers, the compiler keeps Philox's twenty round keys there too. Stages have no room
  // for those.
  TEXTSSL_DEVICE uint64_t seed() const { return kStaged ? shared_seed() : seed_; }

  static TEXTSSL_DEVICE volatile uint64_t& shared_seed() {
    __shared__ uint64_t seed;
    return seed;
  }

  TEXTSSL_DEVICE Column& column_at(int at) const { return staged_columns()[at + (at * per_span_ >> 16)]; }
  TEXTSSL_DEVICE const Column* own_columns() const { return staged_columns() + tile.lane * (span_ + 1); }

  // The column of this stage that the lowest of a lane's edge bits stands for.
  TEXTSSL_DEVICE int column_of(uint64_t bits) const {
    return (tile.lane * 64u + __ffsll(bits) - 1 - piece_.first) % kColumns;
  }

  TEXTSSL_DEVICE void stage(uint32_t start) {
    if (kStaged) __syncthreads();
    const int count = piece_.size - start < kColumns ? piece_.size - start : kColumns;
    const int64_t first = static_cast<int64_t>(piece_.first) + start;
    start_ = start;
    span_ = span_of(count);
    per_span_ = (1 << 16) / span_ + 1;
#pragma unroll 1
    for (int at = threadIdx.x; at < span_ * kRowLanes; at += kBlock) {
      Column column{kNoKey, 0, 0, 0};
      if (at < count) {
        const float key = call_.batch.key[first + at];
        const Sides<float> factor = key_factors(key, shift_, call_.settings.slope);
        column = {key, factor.upper, factor.lower, short_group(call_, piece_, wide_groups_, first + at)};
      }
      column_at(at) = column;
    }
    __syncthreads();
  }

  // Those of the lane's edge bits that stand for columns of this stage in the row's own group.
  TEXTSSL_DEVICE uint64_t inner_bits() const {
    uint64_t inner = 0;
    for (uint64_t bits = edge_bits_; bits != 0; bits &= bits - 1) {
      const uint32_t at = column_of(bits), column = start_ + at;
      if (column >= static_cast<uint32_t>(piece_.size) || column_at(at).group != group_) continue;
      if (confirms_edge(call_, piece_, piece_.first + column, seat.node)) inner |= bits & -bits;
    }
    return inner;
  }

  template <class Body>
  TEXTSSL_DEVICE void for_each_stage(Body body) {
    for (uint32_t start = 0; start < (kStaged ? static_cast<uint32_t>(piece_.size) : 1); start += kColumns) {
      if (kStaged) stage(start);
      body();
    }
  }

  // Calls visit(column, counts) for this lane's share of the stage. `counts` says whether it is in the row's softmax.
  template <class Visit>
  TEXTSSL_DEVICE void for_each_member(uint64_t inner, Visit visit) const {
    const Column* own = own_columns();
#pragma unroll 1
    for (int at = 0; at < span_; at += 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(own[at + i], own[at + i].group != group_);
    }
    for (uint64_t bits = inner; bits != 0; bits &= bits - 1) visit(column_at(column_of(bits)), true);
  }

  // LeakyReLU is the larger of two lines, so a pair's weight is the larger of two products, and needs no exp.
  // Where a row's top lies far below the graph's, the factors would underflow, and its warp takes exp for each pair.
  // With stages the whole block does, since it must meet the same barriers.
  template <class Body>
  TEXTSSL_DEVICE void with_weight(float top, Body body) const {
    constexpr float kFar = 20;
    const float slope = call_.settings.slope;
    const bool far = seat.real && top != kNoKey && !(shift_ - top < kFar);
    if (kStaged ? __syncthreads_or(far) : Tile<32>().any(far)) {
      body([&](Column column) {
        return column.key == kNoKey ? 0.0f : expf(shifted_logit(query_, column.key, top, slope));
      });
      return;
    }
    const Sides<float> line = leaky_lines(query_, top == kNoKey ? top : shift_, top, slope);
    const float upper = expf(line.upper), lower = expf(line.lower);
    body([&](Column column) { return fmaxf(upper * column.upper, lower * column.lower); });
  }

  const Call& call_;
  const Piece piece_;
  const bool wide_groups_;
  const int32_t group_;
  const float query_;
  const uint64_t seed_, edge_bits_;
  float shift_;         // the graph's largest key
  uint32_t start_ = 0;  // the stage's first column
  int span_ = 0;
  int per_span_ = 0;  // 2^16 / span_, rounded up, which divides a column's number exactly
  bool leads_;        // whether the row's group holds the largest key
};

}  // namespace textssl::cuda
