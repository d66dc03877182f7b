// The skip sampler's draws, after Miller and Hagberg's method for Chung-Lu graphs. Saved models depend on every
// constant here.
//
// A graph's nodes stand in a line, by falling key_ceiling and then by number. A row walks the line without its own
// group; the nodes that remain are its outsiders. Chances only fall along the line, so the row repeats:
//
//   1. bound = chance_bound at the ceiling where it last landed, or at first that of its first outsider.
//   2. Pass over floor(log(u0) / log(1 - bound)) outsiders, and land on the next one.
//   3. Give that pair u = bound * u1, and select it if is_selected, as the exhaustive sampler would.
//
// Given a landing, u is uniform below the bound, as it is in the exhaustive sampler given that it is that small. So
// edges and p-hat have the same distribution in both. Keys and bounds are rounded coarsely, so that a change in a
// float's last bit almost never reorders the line or moves a jump.
//
// Five nodes in groups a and b:
//
//   node      0      1      2      3      4
//   group     a      a      b      b      b
//   key       0.0    1.0    2.0    0.9   -1.0
//   ceiling   0.09   1.09   2.09   1.09  -0.91        the line: 2 1 3 0 4
//
// A row of group a has the outsiders 2, 3 and 4, with ranks 0, 1 and 2. If its first jump passes over one, it lands on
// node 3, and its next bound comes from the ceiling 1.09. No list of outsiders is stored. Each member of a group
// notes how many outsiders stand before it, here 1 for node 1 and 2 for node 0. An outsider's place in the line is
// its rank plus the number of notes that are at most that rank: rank 1 is at place 1 + 1 = 2, which holds node 3.
#pragma once

#include "pair.h"

namespace textssl {

// A key, rounded up to a grid of quarters that is offset from the round numbers at which keys tend to tie.
TEXTSSL_INLINE float key_ceiling(float key) { return static_cast<float>((ceil(4.0 * key - 0.37) + 0.37) / 4.0); }

// A score's chance of selection, raised by 1% against rounding, then rounded up to three significant bits.
template <class Real, class Word>
TEXTSSL_INLINE Real chance_bound(Real score, float cut) {
  score = smaller(larger(score, 1e-37f), kMaxScore);
  const Real chance = larger(1.01f * score / (score + cut * (1.0f - score)), 0x1p-60f);
  return smaller(bit_cast<Real>((bit_cast<Word>(chance) + 0x1FFFFFu) & 0xFFE00000u), 1.0f);
}

// The uniform behind a gap, in double: a float's error, times a gap of 10^5, would often move the landing.
TEXTSSL_INLINE double gap_uniform(uint32_t word) { return (word + 0.5) * 0x1p-32; }

// log(1 - bound). A gap is log(gap_uniform) over this, rounded down; at a bound of 1 that is 0.
TEXTSSL_INLINE double log_miss(float bound) { return bound < 1.0f ? log1p(-static_cast<double>(bound)) : -1e300; }

}  // namespace textssl
