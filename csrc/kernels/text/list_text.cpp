#include "kernels/text/list_text.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <span>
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

using Visit = std::function<void(std::optional<std::string_view>)>;

constexpr std::string_view kNulls[] = {"null", "NULL", "None", "nan", "NaN", "<NA>", "np.nan"};
constexpr std::string_view kEmptyLists[] = {"[]",         "{}",         "set()",     "character(0)",
                                            "integer(0)", "numeric(0)", "logical(0)"};
// What may precede the opening bracket of a list.
constexpr std::string_view kListNames[] = {
    "",      "c",    "list",         "array",    "np.array",    "tensor",   "ARRAY",
    "Array", "List", "WrappedArray", "ArraySeq", "DenseVector", "frozenset"};
// What may precede the bracket around one item, besides NumPy's np.int64 and the like.
constexpr std::string_view kItemNames[] = {"Decimal", "UUID", "Timestamp", "tensor"};
constexpr std::string_view kOpening = "[{(", kClosing = "]})";

bool among(std::string_view text, std::span<const std::string_view> table) {
  return std::ranges::find(table, text) != table.end();
}

bool is_quote(char c) { return c == '"' || c == '\''; }

// Whether spaces part the items, as NumPy prints them. It quotes all text, so bare words are
// one item, such as [New York].
bool is_spaced(std::string_view text) {
  if (text.find(',') != text.npos) return false;
  while (!(text = trimmed(text)).empty() && !is_quote(text[0])) {
    const std::string_view item = text.substr(0, text.find_first_of(kSpaces));
    text.remove_prefix(item.size());
    const bool numeric = item.find_first_not_of("0123456789+-.eE") == item.npos;
    if (!numeric && !among(item, kNulls) && item != "inf" && item != "-inf" && item != "True" &&
        item != "False") {
      return false;
    }
  }
  return true;
}

// The text between the brackets of a list.
struct Inside {
  std::string_view text;
  char closing;
  bool is_r;  // R writes a missing item as NA.
};

std::optional<Inside> inside_brackets(std::string_view text, bool outermost = true) {
  const size_t open = text.substr(0, 16).find_first_of(kOpening);
  if (open == text.npos) return std::nullopt;
  const std::string_view name = text.substr(0, open);
  const char closing = kClosing[kOpening.find(text[open])];
  if (!among(name, kListNames) || text.back() != closing) return std::nullopt;
  text = trimmed(text.substr(open + 1, text.size() - open - 2));
  // As in array([1, 2], dtype=int32).
  if (outermost && !name.empty() && (text.starts_with('[') || text.starts_with('{'))) {
    return inside_brackets(text.substr(0, text.find_last_of("]}") + 1), false);
  }
  return Inside{text, closing, name == "c" || name == "list"};
}

// Takes what opens an item such as np.int64(1), and returns whether there was one.
bool take_item_name(std::string_view& text) {
  const std::string_view name = text.substr(0, text.substr(0, 24).find('('));
  if (name.size() == text.size() || name.find(',') != name.npos ||
      !(name.starts_with("np.") || among(name, kItemNames))) {
    return false;
  }
  return text.remove_prefix(name.size() + 1), true;
}

ListText split_inside(Inside list, bool spaces_part, const Visit& visit) {
  std::string_view text = list.text;
  const char* const ends =
      (spaces_part && text.find(',') == text.npos) || (list.closing == ']' && is_spaced(text))
          ? kSpaces
          : ",";
  std::string unquoted;
  while (!(text = trimmed(text)).empty()) {
    const bool named = take_item_name(text);
    if (text.size() > 1 && (text[0] == 'u' || text[0] == 'b') && text[1] == '\'' &&
        list.closing == ']' && text.find('\'', 2) != text.npos) {
      text.remove_prefix(1);
    }
    if (!text.empty() && is_quote(text[0])) {
      // A colon follows the key of a dict.
      if (!take_quoted(text, unquoted) || text.starts_with(':')) return ListText::kNotAList;
      visit(unquoted);
    } else {
      const std::string_view bare = text.substr(0, text.find_first_of(named ? ",)" : ends));
      std::string_view item = trimmed(bare);
      text.remove_prefix(bare.size());
      if (item == "...") return ListText::kShortened;
      // A nested list, or text such as "(a) or (b)".
      if (item.starts_with('[') || item.starts_with('{') ||
          item.find(list.closing) < item.find(kOpening[kClosing.find(list.closing)])) {
        return ListText::kNotAList;
      }
      if (item == "np.True_" || item == "np.False_") item = item.substr(3, item.size() - 4);
      const bool is_null = item.empty() || among(item, kNulls) || (list.is_r && item == "NA");
      visit(is_null ? std::nullopt : std::optional(item));
    }
    if (named) {
      const size_t end = text.find(')');
      if (end == text.npos) return ListText::kNotAList;
      text.remove_prefix(end + 1);
    }
    text = trimmed(text);
    if (text.starts_with(',')) text.remove_prefix(1);
  }
  return ListText::kSplit;
}

}  // namespace

ListText split_list(std::string_view text, std::string_view separator, const Visit& visit) {
  const std::string_view whole = trimmed(text), mark = trimmed(separator);
  if (among(whole, kEmptyLists) || (whole.empty() && (separator != "\t" || text.empty()))) {
    return ListText::kSplit;
  }
  const std::optional<Inside> list = whole.empty() ? std::nullopt : inside_brackets(whole);
  if (separator.empty()) return list ? split_inside(*list, false, visit) : ListText::kNotAList;

  // Beside other separators, brackets are more likely part of an item, as in "[a]|[b]".
  const bool spaces = separator.find_first_not_of(' ') == separator.npos;
  if (list && (spaces || mark == "," || (!list->text.empty() && is_quote(list->text[0]))) &&
      (list->closing != ')' || list->text.find(',') != whole.npos)) {
    const ListText tried = split_inside(*list, spaces, [](auto) {});
    if (tried != ListText::kNotAList) return split_inside(*list, spaces, visit);
  }
  for (size_t at = 0, end; at <= text.size(); at = end + separator.size()) {
    end = std::min(text.find(separator, at), text.size());
    const std::string_view item = trimmed(text.substr(at, end - at));
    if (!item.empty() || !spaces) visit(item.empty() ? std::nullopt : std::optional(item));
  }
  return ListText::kSplit;
}

}  // namespace pdp
