#include "kernels/list_text.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string>

#include "kernels/spelling.h"

namespace pdp {
namespace {

bool take_hex(std::string_view& text, size_t digits, uint32_t& value) {
  if (text.size() < digits) return false;
  const char* const end = text.data() + digits;
  if (std::from_chars(text.data(), end, value, 16).ptr != end) return false;
  text.remove_prefix(digits);
  return true;
}

void append_utf8(uint32_t code, std::string& out) {
  const int tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += char(tail ? (0xFF80 >> tail) | code >> (6 * tail) : code);
  for (int i = tail; i-- > 0;) out += char(0x80 | (code >> (6 * i) & 0x3F));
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
  append_utf8(code, out);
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
  const char* const ends = text.find(',') == text.npos ? " \t\r\n" : ",";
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
      const bool null = item == "null" || item == "None" || item == "nan" || item == "NaN";
      visit(null ? std::nullopt : std::optional(item));
    }
  }
  return true;
}

}  // namespace pdp
