// The instructions that came with sm_80. They compile to nothing for an older card, on which no kernel that uses them
// is launched. Without nvcc they are those of the emulator in tests/ops/simt.
#pragma once

#include "tile.cuh"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define TEXTSSL_AMPERE(...) asm volatile(__VA_ARGS__)
#else
#define TEXTSSL_AMPERE(...)
#endif

namespace textssl::cuda {

#ifdef __CUDACC__

// Both rounded to the nearest half.
TEXTSSL_DEVICE uint32_t to_halves(float low, float high) {
  uint32_t both = 0;
  TEXTSSL_AMPERE("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}

// c [16, 8] += a [16, 16] b [16, 8], each spread over the warp's lanes.
TEXTSSL_DEVICE void mma(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
#endif
}

// 16 bytes from global to shared memory.
TEXTSSL_DEVICE void start_copy(void* to, const void* from) {
  TEXTSSL_AMPERE("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(static_cast<uint32_t>(__cvta_generic_to_shared(to))),
                 "l"(from)
                 : "memory");
}

// Makes one group of the copies that this thread has started since the last.
TEXTSSL_DEVICE void commit_copies() { TEXTSSL_AMPERE("cp.async.commit_group;"); }

// Waits until at most `Pending` of this thread's groups are under way.
template <int Pending>
TEXTSSL_DEVICE void await_copies() {
  TEXTSSL_AMPERE("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

#else

using simt::commit_copies, simt::mma, simt::start_copy, simt::to_halves;

template <int Pending>
void await_copies() {
  simt::await_copies(Pending);
}

#endif

TEXTSSL_DEVICE int warp_sum(int value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
  return Tile<32>().sum(value);
#else
  return __reduce_add_sync(~0u, value);
#endif
}

}  // namespace textssl::cuda
