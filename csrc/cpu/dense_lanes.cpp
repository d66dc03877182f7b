// The loops of dense.h. Each keeps a tile of its output in registers until the tile is complete.
//
// Use nothing from the standard library here: its inline functions would be shared between instruction sets.
#include "../common/pair.h"
#include "dense.h"
#include "simd.h"

namespace textssl::cpu {
namespace {

// A product's tile is so many rows of three vectors, which with the operands just fills the registers.
constexpr int kTileRows = kWidth == 16 ? 8 : 4;

TEXTSSL_INLINE Floats whole(const float* from) { return load<Floats>(from, kWidth); }

// Vectors of columns, the last of which has `count` or more.
template <int Vectors>
TEXTSSL_INLINE void sum_columns(const Term* first, const Term* last, const float* in, int64_t count, float* out) {
  Floats sum[Vectors] = {};
  for (const Term* term = first; term != last; ++term) {
#pragma GCC unroll 16
    for (int i = 0; i < Vectors; ++i) sum[i] += term->factor * load<Floats>(in + term->offset + i * kWidth, count);
  }
#pragma GCC unroll 16
  for (int i = 0; i < Vectors; ++i) store(out + i * kWidth, sum[i], count);
}

void sum_rows(const int64_t* ptr, const Term* terms, int64_t rows, const float* in, int64_t width, float* out) {
  for (int64_t row = 0; row < rows; ++row, out += width) {
    const Term *first = terms + ptr[row], *last = terms + ptr[row + 1];
    int64_t at = 0;
    for (; at + 12 * kWidth <= width; at += 12 * kWidth) sum_columns<12>(first, last, in + at, kWidth, out + at);
    for (; at + 6 * kWidth <= width; at += 6 * kWidth) sum_columns<6>(first, last, in + at, kWidth, out + at);
    for (; at + 2 * kWidth <= width; at += 2 * kWidth) sum_columns<2>(first, last, in + at, kWidth, out + at);
    for (; at < width; at += kWidth) sum_columns<1>(first, last, in + at, width - at, out + at);
  }
}

struct Factors {
  const float *in, *weight, *bias;
  int64_t in_stride, depth, width, out_stride;
  float* out;
};

template <int Rows, int Vectors>
TEXTSSL_INLINE void multiply_tile(const Factors& f, int64_t row, int64_t column) {
  Floats sum[Rows][Vectors];
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) {
    sum[i / Vectors][i % Vectors] = f.bias ? whole(f.bias + column + i % Vectors * kWidth) : Floats{};
  }
  const float *in = f.in + row * f.in_stride, *weight = f.weight + column;
  for (int64_t k = 0; k < f.depth; ++k, weight += f.width) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      const Floats value = splat(in[r * f.in_stride + k]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sum[r][v] += value * whole(weight + v * kWidth);
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < Rows * Vectors; ++i) {
    float* out = f.out + (row + i / Vectors) * f.out_stride + column;
    store(out + i % Vectors * kWidth, sum[i / Vectors][i % Vectors], kWidth);
  }
}

template <int Vectors>
void multiply_columns(const Factors f, int64_t begin, int64_t end, int64_t column) {
  for (; begin + kTileRows <= end; begin += kTileRows) multiply_tile<kTileRows, Vectors>(f, begin, column);
  for (; begin < end; ++begin) multiply_tile<1, Vectors>(f, begin, column);
}

void multiply(const float* in, int64_t in_stride, int64_t rows, int64_t depth, const float* weight, const float* bias,
              int64_t width, float* out, int64_t out_stride) {
  constexpr int64_t kCachedRows = 64;
  const Factors factors{in, weight, bias, in_stride, depth, width, out_stride, out};
  for (int64_t begin = 0; begin < rows; begin += kCachedRows) {
    const int64_t end = begin + kCachedRows < rows ? begin + kCachedRows : rows;
    int64_t column = 0;
    for (; column + 3 * kWidth <= width; column += 3 * kWidth) multiply_columns<3>(factors, begin, end, column);
    for (; column < width; column += kWidth) multiply_columns<1>(factors, begin, end, column);
  }
}

void dots(const float* in, int64_t rows, int64_t width, const float* vector, float* out) {
  for (int64_t row = 0; row < rows; ++row, in += width) {
    Floats sum{};
    for (int64_t at = 0; at < width; at += kWidth) sum += whole(in + at) * whole(vector + at);
    float total = 0;
    for (int lane = 0; lane < kWidth; ++lane) total += sum[lane];
    out[row] = total;
  }
}

void pool(const float* feat, const float* logit, int64_t rows, int64_t width, float* out) {
  float *mean = out, *peak = out + width;
  for (int64_t at = 0; at < width; ++at) mean[at] = peak[at] = 0;
  for (int64_t row = 0; row < rows; ++row, feat += width, logit += width) {
    for (int64_t at = 0; at < width; at += kWidth) {
      const Floats value = whole(feat + at) * sigmoid(whole(logit + at));
      store(mean + at, whole(mean + at) + value, kWidth);
      store(peak + at, row ? larger(whole(peak + at), value) : value, kWidth);
    }
  }
  for (int64_t at = 0; rows && at < width; ++at) mean[at] /= static_cast<float>(rows);
}

void rectify(float* values, const float* addend, int64_t count) {
  for (int64_t at = 0; at < count; at += kWidth) {
    const Floats value = larger(whole(values + at), 0.0f);
    store(values + at, addend ? value + whole(addend + at) : value, kWidth);
  }
}

}  // namespace

const DenseLanes TEXTSSL_DENSE_LANES = {sum_rows, multiply, dots, pool, rectify};

}  // namespace textssl::cpu
