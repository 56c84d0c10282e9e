// Case, accents and canonical forms by a fixed version of Unicode, whatever the locale.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace pdp::unicode {

enum Flag : uint8_t {
  kWord = 1,  // a letter or a digit
  kSpace = 2,
  kMark = 4,
  kCased = 8,
  kCaseIgnorable = 16,
  kComposes = 32,  // it may join the character before it
};

uint8_t flags_of(char32_t code);

// Replaces `out` with the text in normal form C. A byte that is not UTF-8 becomes U+FFFD.
void normalize(std::string_view text, bool lowercase, bool strip_accents, std::u32string& out);

// Replaces `out` with the text in lower or upper case, and changes nothing else in it.
void change_case(std::string_view text, bool upper, std::string& out);

// Removes the first character of a text that is not empty, and returns it.
char32_t take_first(std::string_view& text);

// Whether the text is surely in normal form C. It is quick, and false for a few that are.
bool is_normal(std::string_view text);

// Whether the bytes are UTF-8 without control characters, other than spaces and line breaks.
bool is_text(std::string_view bytes);

// Writes up to four bytes, and returns their end.
inline char* encode(char32_t code, char* to) {
  if (code < 0x80) return *to = char(code), to + 1;
  const int tails = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  *to++ = char((0xFF80 >> tails) | (code >> 6 * tails));
  for (int tail = tails; tail-- > 0;) *to++ = char(0x80 | ((code >> 6 * tail) & 0x3F));
  return to;
}

inline bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

}  // namespace pdp::unicode
