// How a delimited file writes its cells, and how to get a cell's text back.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace pdp::reading {

// What a backslash does. pdp/sources/formats/parsers.py has the same values.
enum class Escape : uint8_t {
  kNone,
  kQuoted,  // Within quotes, it precedes a quote or a backslash, as Spark writes.
  kAll,     // Anywhere, it precedes a mark or spells a control character, as databases dump.
  // As kQuoted, but only in a cell whose first inner quote follows a backslash and is not doubled.
  kIfNeeded,
};

struct Dialect {
  std::string delimiter;
  char quote = '"';  // 0 for none.
  Escape escape = Escape::kNone;
  // The delimiter is spaces, and any longer run of them counts as one.
  bool aligned = false;
  // Quotes may be plain text: one that does not close at the end of a cell opens nothing.
  bool loose_quotes = false;
  // NA without quotes is missing, as R writes it.
  bool bare_na = false;

  bool is_padding(char c) const {
    return (c == ' ' || c == '\t') && (aligned || c != delimiter[0]);
  }

  std::string_view unpadded(std::string_view cell) const {
    while (!cell.empty() && is_padding(cell.front())) cell.remove_prefix(1);
    while (!cell.empty() && is_padding(cell.back())) cell.remove_suffix(1);
    return cell;
  }
};

// Whether an odd number of backslashes precedes this position.
inline bool follows_backslash(std::string_view text, size_t at) {
  size_t first = at;
  while (first > 0 && text[first - 1] == '\\') --first;
  return (at - first) % 2;
}

// Writes a cell without its padding, quotes and escapes, and returns its length, which is at most
// that of `cell`.
size_t clean_cell(std::string_view cell, const Dialect& dialect, uint8_t* out);

}  // namespace pdp::reading
