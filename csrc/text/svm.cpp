// Coordinate descent on the dual problem. Each row has a multiplier alpha >= 0, and the weights are the sum of
// alpha * y * row. The dual's slope along one alpha is y * score - 1 + alpha / (2 * cost).
#include "svm.h"

#include <algorithm>
#include <random>
#include <vector>

namespace textssl::text {
namespace {

constexpr int kMostPasses = 1000;
// An unused row that lies this far beyond the margin is set aside until the others have converged.
constexpr double kSafelyBeyond = 0.05;

double dot(const SparseRows& x, int64_t row, const double* weight) {
  double sums[4] = {};  // one sum would make each addition wait for the last
  int64_t i = x.ptr[row];
  for (; i + 4 <= x.ptr[row + 1]; i += 4) {
    for (int j = 0; j < 4; ++j) sums[j] += x.values[i + j] * weight[x.columns[i + j]];
  }
  for (; i < x.ptr[row + 1]; ++i) sums[0] += x.values[i] * weight[x.columns[i]];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

double squared_length(const SparseRows& x, int64_t row) {
  double sum = 0;
  for (int64_t i = x.ptr[row]; i < x.ptr[row + 1]; ++i) sum += x.values[i] * x.values[i];
  return sum;
}

}  // namespace

double fit_svm(const SparseRows& x, const bool* positive, const double* cost, double tolerance, double* weight) {
  std::vector<int64_t> order;
  for (int64_t row = 0; row < x.rows; ++row) {
    if (cost[row] > 0) order.push_back(row);
  }
  std::vector<double> alpha(x.rows), curvature(x.rows);
  std::mt19937_64 random;  // the standard fixes its numbers, but not what std::shuffle does with them
  double bias = 0;
  size_t active = order.size();
  for (int pass = 0; pass < kMostPasses; ++pass) {
    for (size_t i = active; i > 1; --i) std::swap(order[i - 1], order[random() % i]);
    const bool whole = active == order.size();
    double least = 0, most = 0;  // of the slopes that could be followed
    size_t kept = 0;
    for (size_t i = 0; i < active; ++i) {
      const int64_t row = order[i];
      const double y = positive[row] ? 1 : -1, ridge = 0.5 / cost[row];
      const double slope = y * (dot(x, row, weight) + bias) - 1 + ridge * alpha[row];
      if (alpha[row] > 0 || slope < kSafelyBeyond) std::swap(order[kept++], order[i]);
      if (alpha[row] == 0 && slope >= 0) continue;
      least = std::min(least, slope);
      most = std::max(most, slope);
      if (curvature[row] == 0) curvature[row] = squared_length(x, row) + 1 + ridge;
      const double step = std::max(-alpha[row], -slope / curvature[row]);
      alpha[row] += step;
      bias += step * y;
      for (int64_t j = x.ptr[row]; j < x.ptr[row + 1]; ++j) weight[x.columns[j]] += step * y * x.values[j];
    }
    const bool converged = most - least <= tolerance;
    if (converged && whole) break;
    // A loose solution already shows which rows were set aside too early, so all come back now and then.
    active = converged || pass % 8 == 5 ? order.size() : kept;
  }
  return bias;
}

}  // namespace textssl::text
