#include "kernels/keys/keys.h"

#include <array>

namespace pdp {
namespace {

struct Masks {
  uint64_t word;
  uint32_t tail, length;
};

// By length + 1, so that a missing cell masks everything.
constexpr auto kMasks = [] {
  std::array<Masks, kInlineBytes + 2> masks{};
  for (size_t length = 0; length <= kInlineBytes; ++length) {
    masks[length + 1] = {length >= 8 ? ~uint64_t(0) : (uint64_t(1) << 8 * length) - 1,
                         length <= 8 ? 0 : (uint32_t(1) << 8 * (length - 8)) - 1,
                         uint32_t(length + 1) << 24};
  }
  return masks;
}();

PDP_VECTORISED void place_keys(const uint64_t* __restrict words, const uint32_t* __restrict tags,
                               int64_t count, uint32_t slots, uint32_t* __restrict homes) {
  for (int64_t i = 0; i < count; ++i) {
    homes[i] = home_slot(words[i], tags[i], slots - 1) + (tags[i] != 0);
  }
}

struct Extent {
  uint32_t bytes;  // if no key is long
  int32_t longest;
};

// Writes the tags that keys of up to eight bytes have.
PDP_VECTORISED Extent short_tags(const int32_t* __restrict lengths, int64_t count,
                                 uint32_t* __restrict tags) {
  uint32_t bytes = 0;
  int32_t longest = 0;
  for (int64_t i = 0; i < count; ++i) {
    tags[i] = (uint32_t(lengths[i]) + 1) << 24;
    bytes += uint32_t(lengths[i] > 0 ? lengths[i] : 0);
    longest = lengths[i] > longest ? lengths[i] : longest;
  }
  return {bytes, longest};
}

PDP_VECTORISED void read_whole_words(const char* __restrict at, int64_t count,
                                     uint64_t* __restrict words, const char** __restrict starts) {
  for (int64_t i = 0; i < count; ++i) words[i] = load<uint64_t>(at + 8 * i), starts[i] = at + 8 * i;
}

// The four digits of a number below 10,000, one in each byte.
PDP_INLINE uint32_t four_digits(uint32_t number) {
  const uint32_t hundreds = number * 10486 >> 20, twos = hundreds | (number - 100 * hundreds) << 16;
  const uint32_t tens = (twos * 103 >> 10) & 0x000F000F;
  return tens | (twos - 10 * tens) << 8;
}

template <class T>
PDP_INLINE bool spell_all(const T* __restrict values, int64_t count, uint64_t* __restrict words,
                          uint32_t* __restrict tags) {
  uint32_t refused = 0;
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t value = int64_t(load<T>(values + i));
    const uint32_t number = uint32_t(value), high = number / 10000;
    refused |= uint32_t(value >> 32) | (high > 9999);
    uint32_t length = 1;
#pragma GCC unroll 7
    for (int32_t power = 10; power < 100'000'000; power *= 10) length += int32_t(number) >= power;
    const uint64_t digits = four_digits(high) | uint64_t(four_digits(number - 10000 * high)) << 32;
    words[i] = (digits | 0x3030303030303030) >> uint64_t(64 - 8 * length);
    tags[i] = (length + 1) << 24;
  }
  return refused == 0;
}

PDP_VECTORISED bool spell_wide(const int64_t* values, int64_t count, uint64_t* words,
                               uint32_t* tags) {
  return spell_all(values, count, words, tags);
}

PDP_VECTORISED bool spell_narrow(const int32_t* values, int64_t count, uint64_t* words,
                                 uint32_t* tags) {
  return spell_all(values, count, words, tags);
}

}  // namespace

bool KeyTile::spell(const int64_t* values, int64_t size) {
  lengths = nullptr, has_long_keys = false;
  return spell_wide(values, count = size, words, tags);
}

bool KeyTile::spell(const int32_t* values, int64_t size) {
  lengths = nullptr, has_long_keys = false;
  return spell_narrow(values, count = size, words, tags);
}

void KeyTile::read(const Cells& cells) {
  const int64_t size = count = cells.count;
  const int32_t* const sizes = lengths = cells.lengths;
  const char* at = cells.data;
  const char* const end = cells.readable_end;
  const auto [bytes, longest] = short_tags(sizes, size, tags);
  has_long_keys = longest > int32_t(kInlineBytes);
  if (longest == 8 && bytes == 8 * size) return read_whole_words(at, size, words, starts);
  if (longest <= 8 && end - at >= bytes + 8) {
    for (int64_t i = 0; i < size; ++i) {
      const int32_t length = sizes[i];
      starts[i] = at;
      words[i] = load<uint64_t>(at) & kMasks[length + 1].word;
      at += length & ~(length >> 31);
    }
    return;
  }
  for (int64_t i = 0; i < size; ++i) {
    const int32_t length = sizes[i];
    starts[i] = at;
    if (length <= int32_t(kInlineBytes) && end - at >= 12) [[likely]] {
      const Masks& masks = kMasks[length + 1];
      words[i] = load<uint64_t>(at) & masks.word;
      tags[i] = (load<uint32_t>(at + 8) & masks.tail) | masks.length;
    } else {
      const Key key = length < 0 ? Key{} : key_of({at, size_t(length)});
      words[i] = key.word, tags[i] = key.tag;
    }
    at += length & ~(length >> 31);
  }
}

void KeyTile::place(uint32_t slots) {
  place_keys(words, tags, count, slots, homes);
  std::fill_n(homes + count, kAhead, 0);
}

}  // namespace pdp
