// Runs common/elementwise.h on the CPU: rows on threads, and columns in vector lanes.
#include "cloned.h"
#include "features.h"

#define TEXTSSL_COLUMNS _Pragma("omp simd")

namespace textssl {
namespace {

constexpr int kRowLanes = 1, kSpan = 2048, kStrip = 1;

inline float row_sum(float value) { return value; }
inline float row_max(float value) { return value; }
inline void add_to(float* address, float value) { *address += value; }

void clear(const Where&, float* address, int64_t count) { std::fill_n(address, count, 0.0f); }

// The body comes by value, so that the compiler knows that no store changes it.
template <class Body>
TEXTSSL_CLONED void run_rows(const Body body, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) body(row, 0, 1);
}

template <class Body>
void for_each_row(const Where& where, int64_t rows, int64_t width, Body body) {
  in_parts(where, rows, rows * width, [&](int64_t begin, int64_t end) { run_rows(body, begin, end); });
}

// One thread, so that each sum has a fixed order.
template <class Body>
void for_each_row_adding(const Where&, int64_t rows, int64_t, Body body) {
  run_rows(body, 0, rows);
}

template <class Body>
void for_each_index(const Where& where, int64_t count, Body body) {
  in_parts(where, count, count * 16, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) body(index);
  });
}

int64_t parts_for(int64_t count, int) { return std::clamp<int64_t>(count / 256, 1, kMostParts); }

template <int kLanes, class Body>
void sum_in_parts(const Where& where, int64_t count, int64_t parts, Body body, float* sums, float* counts) {
  in_parts(where, parts, count * 16, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      double sum = 0, counted = 0;
      for (int64_t item = count * part / parts, last = count * (part + 1) / parts; item < last; ++item) {
        const Tally tally = body(item, 0, kLanes);
        sum += tally.sum;
        counted += tally.count;
      }
      sums[part] = static_cast<float>(sum);
      counts[part] = static_cast<float>(counted);
    }
  });
}

}  // namespace
}  // namespace textssl

#include "../common/elementwise.h"
