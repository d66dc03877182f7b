// How the kernels of common/features.h run on a CPU. No result depends on the number of threads.
#pragma once

#include <algorithm>

#include "../common/features.h"
#include "parallel.h"

namespace textssl {

struct Where {
  int place;  // the number of threads
};

// Calls body(begin, end) on even parts of [0, items), which hold `elements` floats in all.
template <class Body>
void in_parts(const Where& where, int64_t items, int64_t elements, Body body) {
  constexpr int64_t kElementsPerThread = 1 << 14;  // below this, waking a thread costs more than it saves
  const int64_t parts = std::clamp<int64_t>(elements / kElementsPerThread, 1, std::max(where.place, 1));
  cpu::parallel_for(parts, where.place,
                    [&](int64_t part, int) { body(items * part / parts, items * (part + 1) / parts); });
}

}  // namespace textssl
