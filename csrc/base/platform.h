// What differs between processors and systems.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

static_assert(std::endian::native == std::endian::little, "saved tables are little-endian");

// Compiles a function once per instruction set; the loader picks the best that the CPU has.
// Such a function must not throw. On Arm, NEON is the baseline and there is nothing to pick.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(PDP_NO_CLONES)
#define PDP_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define PDP_VECTORISED
#endif

#define PDP_INLINE inline __attribute__((always_inline))

namespace pdp {

template <class T>
PDP_INLINE T load(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

// memcpy without the call, for text that is mostly a few bytes long.
PDP_INLINE void copy_short(char* to, const char* from, size_t size) {
  if (size > 16) {
    std::memcpy(to, from, size);
  } else if (size >= 8) {
    std::memcpy(to, from, 8), std::memcpy(to + size - 8, from + size - 8, 8);
  } else if (size >= 4) {
    std::memcpy(to, from, 4), std::memcpy(to + size - 4, from + size - 4, 4);
  } else if (size > 0) {
    to[0] = from[0], to[size / 2] = from[size / 2], to[size - 1] = from[size - 1];
  }
}

}  // namespace pdp
