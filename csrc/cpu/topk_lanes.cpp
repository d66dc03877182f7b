// index[v] = the k candidates j with the largest query[v] . key[j] + noise * gumbel(v, j), for up to 64 rows v.
//   reads   query [rows, d]; key [size, d], label, adjacency [size] of their graph
//   writes  index, score, weight [rows, k]
//
// Each lane holds one row and the columns are broadcast in turn, so no step crosses lanes. A stripe of columns goes
// through three loops, none with a branch on a score: multiply, queue the columns that beat some lane's k-th best,
// and insert those into the lanes' sorted lists.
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
  int32_t offset;  // of its first row in the piece
  Floats value[topk::kMaxK];
  Ints column[topk::kMaxK];
};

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

// scores[vector][column] for `Vectors` vectors of rows, whose queries lie as [d][2]. Every sum runs through the
// features in order, so that equal keys tie exactly. The last tile repeats the last key to fill up.
template <int Vectors>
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
        for (int v = 0; v < Vectors; ++v) sum[c][v] += queries[2 * i + v] * key[c][i];
      }
    }
#pragma GCC unroll 8
    for (int c = 0; c < kTileColumns; ++c) {
      for (int v = 0; v < Vectors; ++v) scores[v][start + c] = sum[c][v];
    }
  }
}

// Inserts `Count` queued columns from `at` in one pass over the lists, as its stores cost more than its arithmetic.
// Columns come in ascending order, so a strict comparison gives a tie to the lower one.
template <int Count>
TEXTSSL_INLINE void insert(const Queue& queue, int at, const uint64_t* adjacency, int k, Rows& rows) {
  const Ints lane_bit = (Ints{} + 1) << lane_numbers();
  Floats value[Count], moving[Count];
  Ints moving_column[Count];
  for (int c = 0; c < Count; ++c) {
    const auto linked = static_cast<int32_t>(adjacency[queue.column[at + c]] >> rows.offset);
    moving[c] = value[c] = (lane_bit & linked) == 0 ? queue.score[at + c] : splat(kNone);
    moving_column[c] = Ints{} + queue.column[at + c];
  }
  for (int place = 0; place < k; ++place) {
    Floats held = rows.value[place];
    Ints held_column = rows.column[place];
    for (int c = 0; c < Count; ++c) {
      const Ints beats = value[c] > held;
      swap_where(beats, held, moving[c]);
      swap_where(beats, held_column, moving_column[c]);
    }
    rows.value[place] = held;
    rows.column[place] = held_column;
  }
}

template <bool Noisy>
void offer(const topk::Forward& call, const TopkPiece& piece, const Floats* scores, int32_t start, int columns,
           Rows& rows) {
  const int k = call.k;
  const float noise = call.noise;
  const Floats floor = rows.value[k - 1];
  Queue queue;
  int queued = 0;
  for (int at = 0; at < columns; at += 4) {
    Quad<Words> words{};
    if (Noisy) words = draw_lanes(Spread::of(Ints{} + (start + at) / 4), rows.row, kTopkStream, piece.seed);
#pragma GCC unroll 4
    for (int c = 0; c < 4; ++c) {
      if (at + c == columns) break;
      const int32_t column = start + at + c;
      const Floats score = rows.label != piece.label[column] ? scores[at + c] : splat(kNone);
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
  int at = 0;
  for (; at + kTogether <= queued; at += kTogether) insert<kTogether>(queue, at, piece.adjacency, k, rows);
  for (; at < queued; ++at) insert<1>(queue, at, piece.adjacency, k, rows);
}

TEXTSSL_INLINE float dot(const float* a, const float* b, int64_t width) {
  Floats sum{};
  for (int64_t i = 0; i < width; i += kWidth) sum += load<Floats>(a + i, width - i) * load<Floats>(b + i, width - i);
  float total = 0.0f;
  for (int lane = 0; lane < kWidth; ++lane) total += sum[lane];
  return total;
}

void write(const topk::Forward& call, const TopkPiece& piece, Rows& rows) {
  const int k = call.k, lanes = least(kWidth, piece.end - rows.row[0]);
  const int64_t node = piece.first + rows.row[0], width = call.width;
  for (int lane = 0; call.noise > 0.0f && lane < lanes; ++lane) {  // the lists hold the scores with their noise
    for (int place = 0; place < k && rows.column[place][lane] >= 0; ++place) {
      const float* key = call.batch.key + (piece.first + rows.column[place][lane]) * width;
      rows.value[place][lane] = dot(call.batch.query + (node + lane) * width, key, width);
    }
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
      const int64_t slot = (node + lane) * k + place, column = rows.column[place][lane];
      call.index[slot] = column < 0 ? -1 : piece.first + column;
      call.score[slot] = rows.value[place][lane];
      call.weight[slot] = weight[place][lane];
    }
  }
}

bool select_rows(const topk::Forward& call, const TopkPiece& piece) {
  const int count = piece.end - piece.begin, vectors = (count + kWidth - 1) / kWidth;
  const int64_t width = call.width;
  const float* query = call.batch.query + (piece.first + piece.begin) * width;
  const float* keys = call.batch.key + piece.first * width;
  if (!all_usable(query, count * width) || !all_usable(keys + piece.begin * width, count * width)) return false;

  // Lanes past the last row repeat its query, and their lists start full, so that they queue nothing.
  Floats* queries = reinterpret_cast<Floats*>(piece.queries);
  Rows all[kTopkRows / kWidth];
  for (int v = 0; v < vectors; ++v) {
    Rows& rows = all[v];
    rows.offset = v * kWidth;
    rows.row = lane_numbers() + (piece.begin + rows.offset);
    rows.label = load<Ints>(piece.label + rows.row[0], count - rows.offset);
    for (int place = 0; place < call.k; ++place) {
      rows.value[place] = rows.row < piece.end ? splat(kNone) : splat(-kNone);
      rows.column[place] = Ints{} - 1;
    }
    float* to = piece.queries + (v / 2 * 2 * width + v % 2) * kWidth;
    for (int lane = 0; lane < kWidth; ++lane) {
      const float* from = query + least(rows.offset + lane, count - 1) * width;
#pragma GCC unroll 8
      for (int64_t i = 0; i < width; ++i) to[2 * kWidth * i + lane] = from[i];
    }
  }

  for (int64_t start = 0; start < piece.size; start += kStripe) {
    const int columns = least(kStripe, piece.size - start);
    for (int v = 0; v < vectors; v += 2) {
      Floats scores[2][kStripe];
      (v + 1 < vectors ? multiply<2> : multiply<1>)(queries + v * width, keys + start * width, width, columns, scores);
      for (int half = 0; half < least(2, vectors - v); ++half) {
        (call.noise > 0.0f ? offer<true> : offer<false>)(call, piece, scores[half], start, columns, all[v + half]);
      }
    }
  }
  for (int v = 0; v < vectors; ++v) write(call, piece, all[v]);
  return true;
}

// combine() for `Vectors` vectors of columns, each of `lanes` columns at most.
template <int Vectors>
TEXTSSL_INLINE void combine_columns(const TopkTerm* terms, int64_t count, const float* matrix, int64_t width,
                                    int64_t lanes, float* out) {
  Floats sum[Vectors] = {};
  for (const TopkTerm* term = terms; term < terms + count; ++term) {
    const float* row = matrix + term->node * width;
    for (int v = 0; v < Vectors; ++v) sum[v] += term->factor * load<Floats>(row + v * kWidth, lanes);
  }
  for (int v = 0; v < Vectors; ++v) store(out + v * kWidth, sum[v], lanes);
}

void combine(const TopkTerm* terms, int64_t count, const float* matrix, int64_t width, float* out) {
  int64_t at = 0;
  for (; at + 4 * kWidth <= width; at += 4 * kWidth)
    combine_columns<4>(terms, count, matrix + at, width, kWidth, out + at);
  for (; at < width; at += kWidth) combine_columns<1>(terms, count, matrix + at, width, width - at, out + at);
}

}  // namespace

const TopkLanes TEXTSSL_TOPK_LANES = {select_rows, combine};

}  // namespace textssl::cpu
