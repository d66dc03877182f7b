// Sums over a node's other groups, from per-node factors.
//
// A graph's leading group is the one that holds its largest key. Keys in it are shifted by that key, and all
// others by the largest key outside it. Each kind is summed apart and scaled by its own row factor, so every term is
// at most 1 beside a denominator of at least 1. That makes it safe, in double, to take a group's sum away from
// its graph's, however far one group dominates.
#pragma once

#include "pair.h"

namespace textssl {

// A graph's largest key, and its largest outside the leading group.
struct Maxima {
  float lead, rest;
};

// The part of a sum that comes from the leading group, and the part from the rest.
template <class Real>
struct GroupSums {
  Sides<Real> lead, rest;
};

// The other groups' part of a row's denominator, from sums of key_factors.
template <class Real>
TEXTSSL_INLINE Sides<Real> row_weight(GroupSums<Real> sums, Sides<Real> on_lead, Sides<Real> on_rest) {
  return {on_lead.upper * sums.lead.upper + on_rest.upper * sums.rest.upper,
          on_lead.lower * sums.lead.lower + on_rest.lower * sums.rest.lower};
}

// What a key's gradient loses through the denominators of other groups' rows, from sums of weighted row_factors.
// A row is shifted by the largest key outside its own group, which for the leading group's rows is the rest's.
template <class Real>
TEXTSSL_INLINE Real grad_via_totals(GroupSums<Real> sums, Real key, Maxima maxima, float slope) {
  const Sides<Real> grad =
      row_weight(sums, key_factors(key, maxima.rest - Real{}, slope), key_factors(key, maxima.lead - Real{}, slope));
  return grad.upper + slope * grad.lower;
}

struct Span {
  int32_t begin, end;
};

// A node's GroupSums, from the sums over its whole graph, its own group and the leading group.
TEXTSSL_INLINE GroupSums<float> without_own(Sides<double> all, Sides<double> own, Sides<double> lead, bool leads) {
  if (leads) lead = {0, 0};
  return {
      {static_cast<float>(lead.upper), static_cast<float>(lead.lower)},
      {static_cast<float>(all.upper - lead.upper - own.upper), static_cast<float>(all.lower - lead.lower - own.lower)}};
}

}  // namespace textssl
