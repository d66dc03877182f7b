// Loops over rows of features. dense_lanes.cpp is compiled once for each instruction set.
// A row's result depends on no other row, so it is the same in any batch and on any number of threads.
#pragma once

#include <stdint.h>

namespace textssl::cpu {

constexpr int64_t kWidestVector = 16;  // floats. A "padded" width is a multiple of it.

struct Term {
  int64_t offset;  // of the row to add
  float factor;
};

struct DenseLanes {
  // out [rows, width]: row r is the sum of factor * in[offset:] over terms[ptr[r]] to terms[ptr[r + 1] - 1], in order.
  void (*sum_rows)(const int64_t* ptr, const Term* terms, int64_t rows, const float* in, int64_t width, float* out);
  // out [rows, width] = in [rows, depth] times weight [depth, width], plus bias [width] unless null. The width is
  // padded, and the rows of `in` and of `out` start `in_stride` and `out_stride` apart.
  void (*multiply)(const float* in, int64_t in_stride, int64_t rows, int64_t depth, const float* weight,
                   const float* bias, int64_t width, float* out, int64_t out_stride);
  // out [rows] = in [rows, width] times vector [width]. The width is padded.
  void (*dots)(const float* in, int64_t rows, int64_t width, const float* vector, float* out);
  // out [2, width] = the mean and the maximum over the rows of feat * sigmoid(logit). The width is padded.
  void (*pool)(const float* feat, const float* logit, int64_t rows, int64_t width, float* out);
  // values = max(values, 0), plus `addend` unless null. The count is padded.
  void (*rectify)(float* values, const float* addend, int64_t count);
};

extern const DenseLanes dense_portable, dense_avx2, dense_avx512;

}  // namespace textssl::cpu
