#include "formats/dialect.h"

#include <algorithm>

namespace pdp::reading {
namespace {

// `quote` is 0 for a cell that is not in quotes.
uint8_t* unescape(std::string_view text, char quote, bool everything, uint8_t* out) {
  constexpr std::string_view kLetters = "tnrbfv0Z";
  constexpr std::string_view kMeanings("\t\n\r\b\f\v\0\x1a", 8);
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at], next = at + 1 < text.size() ? text[at + 1] : 0;
    if (c == '\\' && next && (everything ? next != 'N' : next == quote || next == '\\')) {
      const size_t letter = kLetters.find(next);
      *out++ = letter == kLetters.npos ? next : kMeanings[letter], ++at;
    } else if (quote && c == quote) {
      if (next != quote) return nullptr;
      *out++ = c, ++at;
    } else {
      *out++ = c;
    }
  }
  return out;
}

// Returns the end of the output, or null if a quote is neither doubled nor escaped.
uint8_t* unquote(std::string_view text, const Dialect& dialect, uint8_t* out) {
  const char quote = dialect.quote;
  size_t at = text.find(quote);
  const auto doubled = [&] { return at + 1 < text.size() && text[at + 1] == quote; };
  if (dialect.escape == Escape::kIfNeeded
          ? at != text.npos && !doubled() && follows_backslash(text, at)
          : dialect.escape != Escape::kNone) {
    return unescape(text, quote, dialect.escape == Escape::kAll, out);
  }
  for (; at != text.npos; at = text.find(quote)) {
    if (!doubled()) return nullptr;
    out = std::copy_n(text.data(), at + 1, out);
    text.remove_prefix(at + 2);
  }
  return std::copy(text.begin(), text.end(), out);
}

}  // namespace

size_t clean_cell(std::string_view cell, const Dialect& dialect, uint8_t* out) {
  cell = dialect.unpadded(cell);
  const char quote = dialect.quote;
  uint8_t* end = nullptr;
  if (quote && cell.size() >= 2 && cell.front() == quote && cell.back() == quote) {
    end = unquote(cell.substr(1, cell.size() - 2), dialect, out);
  }
  if (!end) {
    if (dialect.bare_na && cell == "NA") return 0;
    end = dialect.escape == Escape::kAll ? unescape(cell, 0, true, out)
                                         : std::copy(cell.begin(), cell.end(), out);
  }
  // The formula ="0042" keeps a spreadsheet from taking a code for a number.
  if (end - out > 2 && out[0] == '=' && out[1] == '"' && std::find(out + 2, end, '"') == end - 1) {
    end = std::copy(out + 2, end - 1, out);
  }
  return end - out;
}

}  // namespace pdp::reading
