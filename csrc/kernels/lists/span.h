// A run of a pool's words, as one word. The lists of a history overlap, so they are kept as spans.
#pragma once

#include <cstdint>

namespace pdp {

struct Span {
  static constexpr int kCountBits = 21;

  Span(int64_t start, int64_t count) : start(start), count(count) {}
  explicit Span(int64_t word)
      : start(int64_t(uint64_t(word) >> kCountBits)), count(word & ((1 << kCountBits) - 1)) {}

  int64_t word() const { return start << kCountBits | count; }
  void prefetch(const void* pool) const {
    for (int64_t i = 0; i < count + 7 && i < 64; i += 8)
      __builtin_prefetch(static_cast<const char*>(pool) + 8 * (start + i));
  }

  int64_t start, count;
};

}  // namespace pdp
