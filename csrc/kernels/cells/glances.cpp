#include "kernels/cells/glances.h"

#include <utility>

#include "base/platform.h"

namespace pdp {
namespace {

PDP_VECTORISED std::pair<uint8_t, uint8_t> byte_range(const char* bytes, int64_t size) {
  uint8_t least = UINT8_MAX, most = 0;
  for (int64_t i = 0; i < size; ++i) {
    const uint8_t c = bytes[i];
    least = c < least ? c : least, most = c > most ? c : most;
  }
  return {least, most};
}

// The first bytes of accented Latin letters, Cyrillic, Chinese and most of Hangul are not rare.
PDP_VECTORISED bool any_rare_character(const char* bytes, int64_t size) {
  uint8_t rare = 0;
  for (int64_t i = 0; i < size; ++i) {
    const uint8_t c = bytes[i];
    // Compilers vectorise this, and not a chain of comparisons.
    const auto beyond = [c](uint8_t first, uint8_t last) {
      return uint8_t(c - std::min(std::max(c, first), last));
    };
    const uint8_t low = std::min(std::min(beyond(0, 0xBF), beyond(0xC3, 0xCB)), beyond(0xD0, 0xD1));
    rare |= std::min(low, std::min(beyond(0xE4, 0xE9), beyond(0xEB, 0xED)));
  }
  return rare;
}

PDP_VECTORISED uint32_t least_length(const int32_t* lengths, int64_t count) {
  uint32_t least = UINT32_MAX;
  for (int64_t i = 0; i < count; ++i) least = std::min(least, uint32_t(lengths[i]));
  return least;
}

PDP_VECTORISED bool only_number_bytes(const char* bytes, int64_t size, char mark) {
  uint8_t others = 0;
  for (int64_t i = 0; i < size; ++i) {
    const char c = bytes[i];
    others |= uint8_t(uint8_t(c - '0') > 9) & uint8_t(c != '-') & uint8_t(c != mark);
  }
  return !others;
}

// Seven bytes of text at most, and its length above them.
uint64_t word_of(const char* text, size_t size, const char* readable_end) {
  uint64_t word = 0;
  const size_t kept = std::min<size_t>(size, 7);
  if (readable_end - text >= 8) [[likely]] {
    word = load<uint64_t>(text) & ((uint64_t(1) << 8 * kept) - 1);
  } else {
    copy_short(reinterpret_cast<char*>(&word), text, kept);
  }
  return word | std::min<uint64_t>(size, 8) << 56;
}

}  // namespace

uint32_t shortest_of(const Cells& cells) { return least_length(cells.lengths, cells.count); }

Glance::Glance(const Cells& cells)
    : bytes(total_length(cells.lengths, cells.count, -1)), shortest(shortest_of(cells)) {
  const auto [least, most] = byte_range(cells.data, bytes);
  only_digits = least >= '0' && most <= '9';
  has_spaces = least <= ' ';
  has_backslashes = most >= '\\' && std::memchr(cells.data, '\\', bytes);
  has_rare_characters = most >= 0xC0 && any_rare_character(cells.data, bytes);
}

bool has_clean_edges(const Cells& cells) {
  bool found = false;
  cells.for_each([&](int64_t, std::string_view cell, bool) {
    const char* const first = cell.empty() ? "x" : cell.data();
    const uint8_t last = first[cell.size() - !cell.empty()];
    found |= (uint8_t(*first) <= ' ') | (*first == '\\') | (last <= ' ');
  });
  return !found;
}

bool only_words(const Cells& cells, std::string_view first, std::string_view second) {
  if (first.size() > 7 || second.size() > 7) return false;
  const uint64_t one = word_of(first.data(), first.size(), first.data());
  const uint64_t other = word_of(second.data(), second.size(), second.data());
  bool found = false;
  cells.for_each([&](int64_t, std::string_view cell, bool present) {
    const uint64_t word = word_of(cell.data(), cell.size(), cells.readable_end);
    found |= present & (word != one) & (word != other);
  });
  return !found;
}

bool only_plain_numbers(const Cells& cells, char mark) {
  return only_number_bytes(cells.data, total_length(cells.lengths, cells.count, -1), mark);
}

bool has_three_decimals(const Cells& cells, char mark) {
  bool found = false;
  cells.for_each([&](int64_t, std::string_view cell, bool) {
    found |= *(cell.size() > 4 ? &cell[cell.size() - 4] : "x") == mark;
  });
  return found;
}

}  // namespace pdp
