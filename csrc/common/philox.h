// Philox4x32-10 (Salmon et al., 2011) and the layout of its counters. Saved models depend on both.
#pragma once

#include "portable.h"

namespace textssl {

// The counter is (index, row, stream, 0), with rows and columns counted from their graph's first node.
constexpr uint32_t kPairStream = 0;  // index = column / 4, and the pair's word is column % 4
constexpr uint32_t kSkipStream = 1;  // index = step of the row's walk: word 0 draws the gap, word 1 thins
constexpr uint32_t kTopkStream = 2;  // laid out as kPairStream

// The halves of a 32 x 32 bit product. cpu/simd.h specialises this for vectors.
template <class Word>
struct Product {
  Word high, low;
  TEXTSSL_INLINE Product(Word a, uint32_t b) {
    const uint64_t wide = static_cast<uint64_t>(a) * b;
    high = static_cast<Word>(wide >> 32);
    low = static_cast<Word>(wide);
  }
};

template <class Word>
struct Quad {
  Word x, y, z, w;

  template <class Index>
  TEXTSSL_INLINE Word pick(Index index) const {
    return (index & 2) != 0 ? ((index & 1) != 0 ? w : z) : ((index & 1) != 0 ? y : x);
  }
};

template <class Word>
TEXTSSL_INLINE Quad<Word> philox(Quad<Word> c, uint64_t seed) {
  uint32_t low = static_cast<uint32_t>(seed), high = static_cast<uint32_t>(seed >> 32);
#ifdef __CUDA_ARCH__
#pragma unroll
#elif !defined(__CUDACC__)
#pragma GCC unroll 10
#endif
  for (int round = 0; round < 10; ++round) {
    const Product<Word> first(c.x, 0xD2511F53u), second(c.z, 0xCD9E8D57u);
    c = {second.high ^ c.y ^ low, second.low, first.high ^ c.w ^ high, first.low};
    low += 0x9E3779B9u;
    high += 0xBB67AE85u;
  }
  return c;
}

template <class Word>
TEXTSSL_INLINE Quad<Word> draw_words(Word index, Word row, uint32_t stream, uint64_t seed) {
  return philox(Quad<Word>{index, row, Word{} ^ stream, Word{}}, seed);
}

// u and 1 - u. Each is rounded on its own, so neither is ever 0.
template <class Real>
struct Uniform {
  Real u, not_u;
};

// Uniform on (0, bound): a word's top 31 bits, plus a half, times bound / 2^31.
template <class Real, class Word>
TEXTSSL_INLINE Uniform<Real> uniform(Word word, Real bound) {
  const Real unit = bound * 0x1p-31f;
  return {(Math<Real>::from_bits31(word >> 1) + 0.5f) * unit,
          (Math<Real>::from_bits31(~word >> 1) + 0.5f) * unit + (1.0f - bound)};
}

}  // namespace textssl
