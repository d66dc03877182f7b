// A linear SVM on sparse rows, with the squared hinge loss and a bias that is regularised like a weight. Its twin is
// scikit-learn's LinearSVC, which solves the same problem, but copies the rows for each class and shares one random
// generator between all threads.
#pragma once

#include <stdint.h>

namespace textssl::text {

struct SparseRows {
  const float* values;
  const int32_t* columns;
  const int64_t* ptr;
  int64_t rows;
};

// Minimises (|weight|^2 + bias^2) / 2 + the sum over the rows of cost * max(0, 1 - y * (row . weight + bias))^2,
// where y is 1 for a `positive` row and -1 for any other. `weight` must hold zeros. Returns the bias.
double fit_svm(const SparseRows& rows, const bool* positive, const double* cost, double tolerance, double* weight);

}  // namespace textssl::text
