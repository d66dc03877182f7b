// index[v] = the k candidates j with the largest score[v, j] + noise * gumbel(v, j), for up to 64 rows v.
//   reads   query [rows, d]; key [keys, d], key_label, adjacency [keys] of their graph
//   writes  index, score, weight [rows, k]
//
// Each lane holds one row and the columns are broadcast in turn, so no step crosses lanes. A stripe of columns goes
// through three loops, none with a branch on a score: multiply, queue the columns that beat some lane's k-th best,
// and insert those into the lanes' sorted lists. With a tree, only the leaves that may hold such a column do.
//
// The backward pass's sums of rows are here too.
//
// Use nothing from the standard library here: its inline functions would be shared between instruction sets.
#include "simd.h"
#include "topk.h"

namespace textssl::cpu {
namespace {

constexpr int kTileColumns = kWidth == 16 ? 8 : 6;  // times two vectors of rows: the sums that fit in registers
constexpr int kStripe = 48;                         // a multiple of that, and of the 4 columns of a Philox call
constexpr int kTogether = kWidth == 16 ? 4 : 2;     // columns that are inserted at once
constexpr float kNone = -INFINITY;

// One vector of rows, and the best columns that each has met, best first.
struct Rows {
  Ints row, label;
  Floats value[topk::kMaxK];
  Ints column[topk::kMaxK];
};

static_assert(sizeof(Rows) * (kTopkRows / kWidth) == sizeof(TopkLists) && kTopkLeaf <= kStripe);

struct Queue {
  Floats score[kStripe];
  Words word[kStripe];
  int32_t column[kStripe];
};

TEXTSSL_INLINE int32_t least(int64_t a, int64_t b) { return static_cast<int32_t>(a < b ? a : b); }

template <class Vector>
TEXTSSL_INLINE void swap_where(Ints wanted, Vector& a, Vector& b) {
  const Vector old = a;
  a = wanted ? b : a;
  b = wanted ? old : b;
}

bool all_usable(const float* values, int64_t count) {
  Ints largest{};  // without the sign, floats order as their bits do, and NaN comes last
  for (int64_t at = 0; at < count; at += kWidth) {
    const Ints bits = bit_cast<Ints>(load<Floats>(values + at, count - at)) & 0x7FFFFFFF;
    largest = bits > largest ? bits : largest;
  }
  return lanes_unequal(largest > bit_cast<int32_t>(topk::kMaxValue), Ints{}) == 0;
}

bool any_tiny(const float* values, int64_t count) {
  constexpr uint32_t kTiny = (127 - 39) << 23;  // two larger entries are equal, or at least 2^-62 apart
  Words smallest = ~Words{};
  for (int64_t at = 0; at < count; at += kWidth) {
    const Words bits = (bit_cast<Words>(load<Floats>(values + at, count - at)) & 0x7FFFFFFF) - 1;  // 0 comes last
    smallest = bits < smallest ? bits : smallest;
  }
  return lanes_unequal(smallest < kTiny, Ints{}) != 0;
}

// Subtracting first keeps a distance's digits at any offset from the origin.
template <bool Distance, class Key>
TEXTSSL_INLINE Floats add_feature(Floats score, Floats query, Key key) {
  if (!Distance) return score + query * key;
  const Floats difference = query - key;
  return score - difference * difference;
}

// scores[vector][column] for `Vectors` vectors of rows, whose queries lie as [d][2]. Every sum runs through the
// features in order, so that equal keys tie exactly. The last tile repeats the last key to fill up.
template <int Vectors, bool Distance>
void multiply(const Floats* queries, const float* keys, int64_t width, int columns, Floats (*scores)[kStripe]) {
  for (int start = 0; start < columns; start += kTileColumns) {
    const float* key[kTileColumns];
    Floats sum[kTileColumns][Vectors];
#pragma GCC unroll 8
    for (int c = 0; c < kTileColumns; ++c) {
      key[c] = keys + least(start + c, columns - 1) * width;
      for (int v = 0; v < Vectors; ++v) sum[c][v] = Floats{};
    }
#pragma GCC unroll 2
    for (int64_t i = 0; i < width; ++i) {
#pragma GCC unroll 8
      for (int c = 0; c < kTileColumns; ++c) {
        for (int v = 0; v < Vectors; ++v) sum[c][v] = add_feature<Distance>(sum[c][v], queries[2 * i + v], key[c][i]);
      }
    }
#pragma GCC unroll 8
    for (int c = 0; c < kTileColumns; ++c) {
      for (int v = 0; v < Vectors; ++v) scores[v][start + c] = sum[c][v];
    }
  }
}

// A tie goes to the lower column. Where the columns come in ascending order, a strict comparison sees to that.
template <bool Ascending>
TEXTSSL_INLINE Ints beats(Floats value, Ints column, Floats held, Ints held_column) {
  return Ascending ? value > held : (value > held) | ((value == held) & (column < held_column));
}

// Inserts `Count` entries for each lane in one pass over the lists, as its stores cost more than its arithmetic.
template <int Count, bool Ascending>
TEXTSSL_INLINE void insert(const Floats* value, const Ints* column, int k, Rows& rows) {
  Floats moving[Count];
  Ints moving_column[Count];
  for (int c = 0; c < Count; ++c) {
    moving[c] = value[c];
    moving_column[c] = column[c];
  }
  for (int place = 0; place < k; ++place) {
    Floats held = rows.value[place];
    Ints held_column = rows.column[place];
    for (int c = 0; c < Count; ++c) {
      const Ints wanted = beats<Ascending>(value[c], column[c], held, held_column);
      swap_where(wanted, held, moving[c]);
      swap_where(wanted, held_column, moving_column[c]);
    }
    rows.value[place] = held;
    rows.column[place] = held_column;
  }
}

// Inserts `Count` queued columns from `at`, except in the rows that they are linked to. `offset` is the first of
// these rows in the piece.
template <int Count, bool Ascending>
TEXTSSL_INLINE void insert_queued(const Queue& queue, int at, const uint64_t* adjacency, int offset, int k,
                                  Rows& rows) {
  const Ints lane_bit = (Ints{} + 1) << lane_numbers();
  Floats value[Count];
  Ints column[Count];
  for (int c = 0; c < Count; ++c) {
    const auto linked = static_cast<int32_t>(adjacency ? adjacency[queue.column[at + c]] >> offset : 0);
    value[c] = (lane_bit & linked) == 0 ? queue.score[at + c] : splat(kNone);
    column[c] = Ints{} + queue.column[at + c];
  }
  insert<Count, Ascending>(value, column, k, rows);
}

template <bool Ascending>
TEXTSSL_INLINE void insert_all(const Queue& queue, int queued, const uint64_t* adjacency, int offset, int k,
                               Rows& rows) {
  int at = 0;
  for (; at + kTogether <= queued; at += kTogether)
    insert_queued<kTogether, Ascending>(queue, at, adjacency, offset, k, rows);
  for (; at < queued; ++at) insert_queued<1, Ascending>(queue, at, adjacency, offset, k, rows);
}

// Far into a large graph, this dismisses most stripes.
TEXTSSL_INLINE bool none_above(const Floats* scores, Floats floor) {
  Floats top[4] = {floor, floor, floor, floor};
#pragma GCC unroll 48
  for (int c = 0; c < kStripe; ++c) top[c % 4] = Math<Floats>::max(top[c % 4], scores[c]);
  return lanes_at_most(larger(larger(top[0], top[1]), larger(top[2], top[3])), floor) == (1u << kWidth) - 1;
}

template <bool Noisy>
void offer(const topk::Forward& call, const TopkPiece& piece, const Floats* scores, int32_t start, int columns,
           int offset, Rows& rows) {
  const float noise = call.noise;
  const Floats floor = rows.value[call.k - 1];
  if (!Noisy && columns == kStripe && none_above(scores, floor)) return;
  Queue queue;
  int queued = 0;
  for (int at = 0; at < columns; at += 4) {
    Quad<Words> words{};
    if (Noisy) words = draw_lanes(Spread::of(Ints{} + (start + at) / 4), rows.row, kTopkStream, piece.seed);
#pragma GCC unroll 4
    for (int c = 0; c < 4; ++c) {
      if (at + c == columns) break;
      const int32_t column = start + at + c;
      const Floats score = rows.label != piece.key_label[column] ? scores[at + c] : splat(kNone);
      const Floats bound = Noisy ? score + noise * topk::gumbel_bound<Floats>(words.pick(c)) : score;
      queue.score[queued] = score;
      if (Noisy) queue.word[queued] = words.pick(c);
      queue.column[queued] = column;
      queued += lanes_at_most(bound, floor) != (1u << kWidth) - 1;
    }
  }
  if (Noisy) {  // in two loops, since the processor overlaps short chains of dependent steps better than a long one
    Floats time[kStripe];
    for (int at = 0; at < queued; ++at) time[at] = topk::exponential<Floats>(queue.word[at]);
    for (int at = 0; at < queued; ++at) queue.score[at] -= noise * Math<Floats>::log(time[at]);
  }
  insert_all<true>(queue, queued, piece.adjacency, offset, call.k, rows);
}

// One vector of rows on its way through a tree.
struct Descent {
  const topk::Forward& call;
  const TopkPiece& piece;
  const Floats* queries;
  int offset;
  Rows& rows;

  // The score of the nearest point of a node's box. Rounding is monotonic, so no key in the box scores higher.
  Floats ceiling(int64_t node) const {
    const float *low = piece.tree->box + node * 2 * call.width, *high = low + call.width;
    Floats score{};
    for (int64_t i = 0; i < call.width; ++i) {
      score = add_feature<true>(score, queries[2 * i], smaller(larger(queries[2 * i], low[i]), high[i]));
    }
    return score;
  }

  void offer_leaf(int32_t from, int32_t to) const {
    Floats scores[1][kStripe];
    multiply<1, true>(queries, piece.tree->key + from * call.width, call.width, to - from, scores);
    const Floats floor = rows.value[call.k - 1];
    const Ints floor_column = rows.column[call.k - 1];
    Queue queue;
    int queued = 0;
    for (int32_t at = from; at < to; ++at) {
      const int32_t column = queue.column[queued] = piece.tree->column[at];
      const Floats score = rows.label != piece.key_label[column] ? scores[0][at - from] : splat(kNone);
      queue.score[queued] = score;
      queued += lanes_unequal(beats<false>(score, Ints{} + column, floor, floor_column), Ints{}) != 0;
    }
    insert_all<false>(queue, queued, piece.adjacency, offset, call.k, rows);
  }

  void visit(int64_t node, int32_t from, int32_t to) const {
    if (to - from <= kTopkLeaf) return offer_leaf(from, to);
    const int32_t bounds[] = {from, topk_middle(from, to), to};
    const Floats ceilings[] = {ceiling(2 * node), ceiling(2 * node + 1)};
    // Equal points have their lower columns on the left. Once these are listed, the others lose the tie unseen.
    const int nearer = 2 * __builtin_popcount(lanes_at_most(ceilings[1], ceilings[0])) < kWidth;
    for (int turn = 0; turn < 2; ++turn) {
      const int side = nearer ^ turn;
      const Ints lowest = Ints{} + piece.tree->lowest[2 * node + side];
      const Ints hopeful = beats<false>(ceilings[side], lowest, rows.value[call.k - 1], rows.column[call.k - 1]);
      if (lanes_unequal(hopeful, Ints{})) visit(2 * node + side, bounds[side], bounds[side + 1]);
    }
  }
};

template <bool Distance>
float score_of(const float* query, const float* key, int64_t width) {
  Floats sum{};
  for (int64_t i = 0; i < width; i += kWidth) {
    sum = add_feature<Distance>(sum, load<Floats>(query + i, width - i), load<Floats>(key + i, width - i));
  }
  float total = 0.0f;
  for (int lane = 0; lane < kWidth; ++lane) total += sum[lane];
  return total;
}

void write(const topk::Forward& call, const TopkPiece& piece, int lanes, Rows& rows) {
  const int k = call.k;
  const int64_t width = call.width;
  for (int lane = 0; call.noise > 0.0f && lane < lanes; ++lane) {  // the lists hold the scores with their noise
    const float* query = call.batch.query + (piece.first + rows.row[lane]) * width;
    for (int place = 0; place < k && rows.column[place][lane] >= 0; ++place) {
      const float* key = call.batch.key + (piece.first_key + rows.column[place][lane]) * width;
      rows.value[place][lane] = call.distance ? score_of<true>(query, key, width) : score_of<false>(query, key, width);
    }
  }
  for (int place = 0; piece.zoom != 1.0f && place < k; ++place) {
    rows.value[place] = rows.value[place] / piece.zoom / piece.zoom;
  }
  Floats top = splat(-0x1.fffffep127f), total{}, weight[topk::kMaxK];
  for (int place = 0; place < k; ++place) top = larger(top, rows.value[place]);
  for (int place = 0; place < k; ++place) total += weight[place] = Math<Floats>::exp(rows.value[place] - top);
  for (int place = 0; place < k; ++place) {
    weight[place] /= larger(total, 1.0f);
    rows.value[place] = rows.column[place] < 0 ? Floats{} : rows.value[place];
  }
  for (int lane = 0; lane < lanes; ++lane) {
    for (int place = 0; place < k; ++place) {
      const int64_t slot = (piece.first + rows.row[lane]) * k + place, column = rows.column[place][lane];
      call.index[slot] = column < 0 ? -1 : piece.first_key + column;
      call.score[slot] = rows.value[place][lane];
      call.weight[slot] = weight[place][lane];
    }
  }
}

void write_rows(const topk::Forward& call, const TopkPiece& piece, int parts) {
  const int count = piece.end - piece.begin;
  for (int v = 0; v * kWidth < count; ++v) {
    Rows& rows = reinterpret_cast<Rows*>(piece.lists)[v];
    for (int part = 1; part < parts; ++part) {
      const Rows& later = reinterpret_cast<const Rows*>(piece.lists + part)[v];
      for (int at = 0; at < call.k; ++at) insert<1, true>(later.value + at, later.column + at, call.k, rows);
    }
    write(call, piece, least(kWidth, count - v * kWidth), rows);
  }
}

bool select_rows(const topk::Forward& call, const TopkPiece& piece) {
  const int count = piece.end - piece.begin, vectors = (count + kWidth - 1) / kWidth;
  const int64_t width = call.width;
  const float* query = call.batch.query + piece.first * width;
  if (!all_usable(query + piece.begin * width, count * width)) return false;

  // Lanes past the last row repeat its query, and their lists start full, so that they queue nothing.
  Floats* queries = reinterpret_cast<Floats*>(piece.queries);
  Rows* all = reinterpret_cast<Rows*>(piece.lists);
  for (int v = 0; v < vectors; ++v) {
    Rows& rows = all[v];
    for (int place = 0; place < call.k; ++place) {
      rows.value[place] = lane_numbers() + v * kWidth < count ? splat(kNone) : splat(-kNone);
      rows.column[place] = Ints{} - 1;
    }
    float* to = piece.queries + (v / 2 * 2 * width + v % 2) * kWidth;
    for (int lane = 0; lane < kWidth; ++lane) {
      const int32_t row = rows.row[lane] = piece.row(piece.begin + least(v * kWidth + lane, count - 1));
      rows.label[lane] = piece.label[row];
      const float* from = query + row * width;
#pragma GCC unroll 8
      for (int64_t i = 0; i < width; ++i) to[2 * kWidth * i + lane] = from[i];
    }
  }

  if (piece.tree) {
    for (int v = 0; v < vectors; ++v) {
      Descent{call, piece, queries + v / 2 * 2 * width + v % 2, v * kWidth, all[v]}.visit(1, piece.from, piece.to);
    }
    return true;
  }
  const auto multiply_one = call.distance ? multiply<1, true> : multiply<1, false>;
  const auto multiply_two = call.distance ? multiply<2, true> : multiply<2, false>;
  const auto offer_stripe = call.noise > 0.0f ? offer<true> : offer<false>;
  for (int64_t start = piece.from; start < piece.to; start += kStripe) {
    const int columns = least(kStripe, piece.to - start);
    const float* keys = call.batch.key + (piece.first_key + start) * width;
    if (piece.begin == 0 && !all_usable(keys, columns * width)) return false;
    for (int v = 0; v < vectors; v += 2) {
      Floats scores[2][kStripe];
      (v + 1 < vectors ? multiply_two : multiply_one)(queries + v * width, keys, width, columns, scores);
      for (int half = 0; half < least(2, vectors - v); ++half) {
        offer_stripe(call, piece, scores[half], start, columns, (v + half) * kWidth, all[v + half]);
      }
    }
  }
  return true;
}

// combine() for `Vectors` vectors of columns from `at`, each of `lanes` columns at most.
template <int Vectors>
TEXTSSL_INLINE void combine_columns(const TopkTerm* terms, int64_t count, const float* matrix, const float* own,
                                    int64_t width, int64_t at, int64_t lanes, float* out) {
  Floats sum[Vectors] = {}, origin[Vectors] = {};
  for (int v = 0; own && v < Vectors; ++v) origin[v] = load<Floats>(own + at + v * kWidth, lanes);
  for (const TopkTerm* term = terms; term < terms + count; ++term) {
    const float* row = matrix + term->node * width + at;
    for (int v = 0; v < Vectors; ++v) sum[v] += term->factor * (load<Floats>(row + v * kWidth, lanes) - origin[v]);
  }
  for (int v = 0; v < Vectors; ++v) store(out + at + v * kWidth, own ? 2.0f * sum[v] : sum[v], lanes);
}

void combine(const TopkTerm* terms, int64_t count, const float* matrix, const float* own, int64_t width, float* out) {
  int64_t at = 0;
  for (; at + 4 * kWidth <= width; at += 4 * kWidth)
    combine_columns<4>(terms, count, matrix, own, width, at, kWidth, out);
  for (; at < width; at += kWidth) combine_columns<1>(terms, count, matrix, own, width, at, width - at, out);
}

}  // namespace

const TopkLanes TEXTSSL_TOPK_LANES = {all_usable, any_tiny, select_rows, write_rows, combine};

}  // namespace textssl::cpu
