#include "kernels/text/list_text.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string>

#include "base/spelling.h"
#include "kernels/text/unicode.h"

namespace pdp {
namespace {

constexpr const char* kSpaces = " \t\r\n";

bool take_hex(std::string_view& text, size_t digits, uint32_t& value) {
  if (text.size() < digits) return false;
  const char* const end = text.data() + digits;
  if (std::from_chars(text.data(), end, value, 16).ptr != end) return false;
  text.remove_prefix(digits);
  return true;
}

// Takes what follows a backslash.
bool take_escape(std::string_view& text, std::string& out) {
  constexpr std::string_view kLetters = "ntrbf", kMeanings = "\n\t\r\b\f";
  const char letter = text[0];
  text.remove_prefix(1);
  const size_t digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  if (digits == 0) {
    const size_t found = kLetters.find(letter);
    out += found == kLetters.npos ? letter : kMeanings[found];
    return true;
  }
  uint32_t code = 0, low = 0;
  if (!take_hex(text, digits, code) || code > 0x10FFFF) return false;
  if (code >= 0xD800 && code < 0xDC00 && text.starts_with("\\u")) {
    text.remove_prefix(2);
    if (!take_hex(text, 4, low)) return false;
    code = 0x10000 + ((code - 0xD800) << 10) + (low & 0x3FF);
  }
  char bytes[4];
  out.append(bytes, unicode::encode(code, bytes));
  return true;
}

bool take_quoted(std::string_view& text, std::string& out) {
  const char quote = text[0];
  text.remove_prefix(1);
  out.clear();
  while (!text.empty()) {
    const char c = text[0];
    text.remove_prefix(1);
    if (c == quote) return true;
    if (c != '\\') {
      out += c;
    } else if (text.empty() || !take_escape(text, out)) {
      return false;
    }
  }
  return false;
}

bool is_null(std::string_view item) {
  return item == "null" || item == "None" || item == "nan" || item == "NaN";
}

// Whether spaces part the items, as NumPy prints them. It quotes all text, so bare words are
// one item, such as [New York].
bool is_spaced(std::string_view text) {
  if (text.find(',') != text.npos) return false;
  while (!(text = trimmed(text)).empty() && text[0] != '"' && text[0] != '\'') {
    const std::string_view item = text.substr(0, text.find_first_of(kSpaces));
    text.remove_prefix(item.size());
    const bool numeric = item.find_first_not_of("0123456789+-.eE") == item.npos;
    if (!numeric && !is_null(item) && item != "inf" && item != "-inf" && item != "True" &&
        item != "False") {
      return false;
    }
  }
  return true;
}

}  // namespace

bool split_list(std::string_view text, std::string_view separator,
                const std::function<void(std::optional<std::string_view>)>& visit) {
  if (!separator.empty()) {
    while (!text.empty()) {
      const size_t end = std::min(text.find(separator), text.size());
      if (const auto item = trimmed(text.substr(0, end)); !item.empty()) visit(item);
      text.remove_prefix(std::min(end + separator.size(), text.size()));
    }
    return true;
  }
  text = trimmed(text);
  if (text.empty()) return true;
  if (text.size() < 2 || text.front() != '[' || text.back() != ']') return false;
  text = text.substr(1, text.size() - 2);
  const char* const ends = is_spaced(text) ? kSpaces : ",";
  std::string unquoted;
  while (!(text = trimmed(text)).empty()) {
    if (text[0] == ',') {
      text.remove_prefix(1);
    } else if (text[0] == '"' || text[0] == '\'') {
      if (!take_quoted(text, unquoted)) return false;
      visit(unquoted);
    } else {
      const std::string_view bare = text.substr(0, text.find_first_of(ends)), item = trimmed(bare);
      text.remove_prefix(bare.size());
      // A nested list, or one that NumPy has shortened.
      if (item[0] == '[' || item == "...") return false;
      visit(is_null(item) ? std::nullopt : std::optional(item));
    }
  }
  return true;
}

}  // namespace pdp
