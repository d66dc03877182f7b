// Cuts arrays from one allocation, since each allocation costs the host about as much as a launch.
#pragma once

#include <stdint.h>

namespace textssl::cuda {

// At address 0 it only measures.
struct Cutter {
  uintptr_t memory;
  int64_t used = 0;

  template <class T>
  void cut(T*& array, int64_t count) {
    array = reinterpret_cast<T*>(memory + used);
    used += (count * sizeof(T) + 127) / 128 * 128;
  }
};

}  // namespace textssl::cuda
