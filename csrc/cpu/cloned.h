// For loops that are plain enough for the compiler to vectorise. The loader picks the widest clone that the CPU has.
#pragma once

#include <cstdint>  // defines __GLIBC__

#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
#define TEXTSSL_HAS_CLONES
#define TEXTSSL_CLONED __attribute__((target_clones("avx512f", "avx2", "default"), flatten))
#else
#define TEXTSSL_CLONED
#endif
