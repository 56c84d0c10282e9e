// Sorting by 64-bit keys.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <vector>

namespace pdp {

// An integer that sorts as the number does.
inline uint64_t ordered_bits(double value) {
  const uint64_t bits = std::bit_cast<uint64_t>(value);
  return bits ^ (uint64_t(int64_t(bits) >> 63) | uint64_t(1) << 63);
}

struct Ordered {
  uint64_t key;
  size_t index;
};

// A stable radix sort, which skips the bits that all keys share.
inline void sort_by_key(std::vector<Ordered>& items) {
  constexpr int kBits = 11;
  if (items.size() < 256) return void(std::ranges::stable_sort(items, {}, &Ordered::key));
  uint64_t varying = 0;
  for (const Ordered& item : items) varying |= item.key ^ items[0].key;
  std::vector<Ordered> other(items.size());
  while (varying != 0) {
    const int shift = std::countr_zero(varying);
    constexpr uint64_t kMask = (1 << kBits) - 1;
    std::array<size_t, kMask + 1> starts{};
    for (const Ordered& item : items) ++starts[item.key >> shift & kMask];
    size_t total = 0;
    for (size_t& start : starts) total += start, start = total - start;
    for (const Ordered& item : items) other[starts[item.key >> shift & kMask]++] = item;
    items.swap(other);
    varying &= ~(kMask << shift);
  }
}

}  // namespace pdp
