#include "kernels/cells/written_number.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/platform.h"
#include "base/spelling.h"

namespace pdp {
namespace {

constexpr char kNoBreak = '_';

struct Alias {
  std::string_view written, name;
};

// clang-format off
constexpr std::string_view kSpaces[] = {"\u00a0", "\u202f", "\u2009", "\u3000", "\ufeff", "\u200b"};
constexpr std::string_view kMinuses[] = {"-", "\u2212", "\u2013", "\uff0d"};
constexpr std::string_view kPluses[] = {"+", "\uff0b"};
constexpr std::string_view kOpenings[] = {"(", "\uff08"}, kClosings[] = {")", "\uff09"};
// A longer spelling precedes those that it starts or ends with.
constexpr Alias kUnits[] = {
    {"%", "%"}, {"％", "%"}, {"٪", "%"}, {"‰", "‰"},
    {"US$", "$"}, {"R$", "R$"}, {"CA$", "C$"}, {"C$", "C$"}, {"AU$", "A$"}, {"A$", "A$"},
    {"NZ$", "NZ$"}, {"HK$", "HK$"}, {"S$", "S$"}, {"MX$", "MX$"}, {"NT$", "NT$"},
    {"$", "$"}, {"＄", "$"}, {"USD", "$"}, {"BRL", "R$"}, {"CAD", "C$"}, {"AUD", "A$"},
    {"NZD", "NZ$"}, {"HKD", "HK$"}, {"SGD", "S$"}, {"MXN", "MX$"}, {"TWD", "NT$"},
    {"€", "€"}, {"EUR", "€"}, {"£", "£"}, {"￡", "£"}, {"GBP", "£"}, {"¢", "¢"},
    {"¥", "¥"}, {"￥", "¥"}, {"円", "¥"}, {"元", "¥"}, {"JPY", "¥"}, {"CNY", "¥"},
    {"₹", "₹"}, {"INR", "₹"}, {"Rs.", "₹"}, {"Rs", "₹"}, {"₩", "₩"}, {"￦", "₩"}, {"KRW", "₩"},
    {"₽", "₽"}, {"RUB", "₽"}, {"₺", "₺"}, {"TRY", "₺"}, {"₴", "₴"}, {"₪", "₪"}, {"₫", "₫"},
    {"₱", "₱"}, {"฿", "฿"}, {"₦", "₦"}, {"CHF", "CHF"}, {"zł", "zł"}, {"PLN", "zł"},
    {"Kč", "Kč"}, {"CZK", "Kč"}, {"kr.", "kr"}, {"kr", "kr"},
    {"SEK", "SEK"}, {"NOK", "NOK"}, {"DKK", "DKK"}, {"HUF", "HUF"}, {"ZAR", "ZAR"}};
// Where these lead an amount, a comma is between thousands.
constexpr std::string_view kPointMoney[] = {"$", "£", "¥", "₹", "₩", "A$", "NZ$", "HK$", "S$"};
constexpr Alias kMarks[] = {
    {"\u00a0", "_"}, {"\u202f", "_"}, {"\u2009", "_"}, {"\u2019", "'"},
    {"\uff0e", "."}, {"\uff0c", ","}, {"\u066b", "."}, {"\u066c", "'"}};
// Full-width, Arabic, Persian, Devanagari, Bengali and Thai. Only the last byte differs by digit.
constexpr std::string_view kZeros[] = {"\uff10", "\u0660", "\u06f0", "\u0966", "\u09e6", "\u0e50"};
// clang-format on

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c | 32) >= 'a' && (c | 32) <= 'z'; }

// Whether a byte can be the first or the last of a unit. Most words are ruled out by that.
constexpr auto kUnitEdges = [] {
  std::array<bool, 256> edges{};
  for (const auto& [written, name] : kUnits)
    edges[uint8_t(written.front())] = edges[uint8_t(written.back())] = true;
  return edges;
}();

bool take_start(std::string_view& text, std::string_view start) {
  if (text.empty() || text.front() != start.front()) return false;
  return text.starts_with(start) && (text.remove_prefix(start.size()), true);
}
bool take_end(std::string_view& text, std::string_view end) {
  if (text.empty() || text.back() != end.back()) return false;
  return text.ends_with(end) && (text.remove_suffix(end.size()), true);
}
bool take_start(std::string_view& text, std::span<const std::string_view> starts) {
  return std::ranges::any_of(starts, [&](std::string_view own) { return take_start(text, own); });
}
bool take_end(std::string_view& text, std::span<const std::string_view> ends) {
  return std::ranges::any_of(ends, [&](std::string_view own) { return take_end(text, own); });
}

// The ASCII digit or mark for the character that starts the text, or 0.
char take_foreign(std::string_view& text) {
  for (const auto& [written, name] : kMarks) {
    if (take_start(text, written)) return name[0];
  }
  for (const std::string_view zero : kZeros) {
    const size_t last = zero.size() - 1;
    if (text.size() <= last || !text.starts_with(zero.substr(0, last))) continue;
    const uint8_t digit = uint8_t(text[last] - zero[last]);
    if (digit < 10) return text.remove_prefix(zero.size()), char('0' + digit);
  }
  return 0;
}

PDP_VECTORISED bool any_mark(const char* bytes, size_t size, char dot) {
  uint8_t nearest = UINT8_MAX, all = 0;
  for (size_t i = 0; i < size; ++i) {
    const uint8_t c = bytes[i];
    const uint8_t decimal = std::min<uint8_t>(c ^ ',', c ^ dot),
                  group = std::min<uint8_t>(c ^ ' ', c ^ '\'');
    nearest = std::min(nearest, std::min(decimal, group)), all |= c;
  }
  return nearest == 0 || all >= 0x80;
}

}  // namespace

std::string_view unpadded(std::string_view text) {
  do {
    text = trimmed(text);
  } while (!text.empty() && uint8_t(text.front() | text.back()) >= 0x80 &&
           (take_start(text, kSpaces) || take_end(text, kSpaces)));
  return text;
}

bool may_have_marks(std::string_view bytes, bool dots) {
  return any_mark(bytes.data(), bytes.size(), dots ? '.' : ',');
}

// Signs, brackets and units come in any order, as in -$5, $-5, ($5) and $(5).
bool WrittenNumber::take_affixes(std::string_view& cell) {
  const auto take_unit = [&] {
    if (!kUnitEdges[uint8_t(cell.front())] && !kUnitEdges[uint8_t(cell.back())]) return false;
    for (const auto& [written, name] : kUnits) {
      // EUR5 and 5kr are more likely codes, and %5 is an escape.
      const size_t size = written.size();
      if (cell.size() <= size) continue;
      const bool word = is_letter(written.front()) && is_letter(written.back());
      if (name != "%" && !(word && is_digit(cell[size])) && take_start(cell, written)) {
        leads_with_point_money_ = std::ranges::find(kPointMoney, name) != std::end(kPointMoney);
        return unit = name, true;
      }
      if (!(word && is_digit(cell[cell.size() - size - 1])) && take_end(cell, written)) {
        return unit = name, true;
      }
    }
    return false;
  };
  while (cell.empty() || !is_digit(cell.front()) || !is_digit(cell.back())) {
    const std::string_view inner = cell = unpadded(cell);
    if (cell.empty()) return false;
    if (!negative && !plus) {
      if (take_start(cell, kOpenings)) {
        if (!take_end(cell, kClosings)) cell = inner;
        bracketed = cell.size() < inner.size();
      } else if (take_start(cell, kMinuses)) {
        typographic_ = inner[0] != '-';
      } else {
        minus_follows_ = !(plus = take_start(cell, kPluses)) && take_end(cell, kMinuses);
      }
      negative = !plus && cell.size() < inner.size();
    }
    if (cell.size() == inner.size() && !(unit.empty() && take_unit())) break;
  }
  return true;
}

bool WrittenNumber::take_body(std::string_view& cell) {
  bool digits = false;
  while (!cell.empty() && !is_letter(cell[0])) {
    char c = cell[0];
    if (is_digit(c) || c == '.' || c == ',' || c == ' ' || c == '\'') {
      cell.remove_prefix(1);
    } else if (!(c = take_foreign(cell))) {
      return false;
    }
    if (size_ == kLongest) return false;
    digits |= is_digit(c), body_[size_++] = c;
  }
  digits_end = cell.data();
  return digits;
}

bool WrittenNumber::read(std::string_view cell) {
  const auto may_be_digit = [](char c) {
    return is_digit(c) ||
           (uint8_t(c) >= 0xC0 &&
            std::ranges::count(kZeros, c, [](std::string_view zero) { return zero[0]; }));
  };
  if (std::ranges::none_of(cell, may_be_digit)) return false;
  if (!take_affixes(cell) || !take_body(cell)) return false;
  // 18- is more likely a range.
  if (minus_follows_ && unit.empty() && !has('.') && !has(',')) return false;
  if (cell.empty()) return true;
  fortran = (cell[0] | 32) == 'd';
  if (!fortran && (cell[0] | 32) != 'e') return false;
  exponent = cell = cell.substr(1);
  const bool sign = take_start(cell, "-") || take_start(cell, "+");
  return (sign || !fortran) && !cell.empty() && exponent.size() <= kLongestExponent &&
         std::ranges::all_of(cell, is_digit);
}

bool WrittenNumber::fits(char decimal, int thousands) const {
  std::string_view whole = body();
  if (const size_t at = whole.find(decimal); at != whole.npos) {
    const std::string_view fraction = whole.substr(at + 1);
    if (!std::ranges::all_of(fraction, is_digit)) return false;
    if (fraction.empty() && decimal == ',') return false;
    whole = whole.substr(0, at);
  }
  const size_t lead = std::ranges::find_if_not(whole, is_digit) - whole.begin();
  if (lead == whole.size()) return true;
  const char mark = whole[lead];
  if (lead == 0 || lead > 3 || whole[0] == '0' || !exponent.empty()) return false;
  if (thousands != kAnyMark && thousands != (mark == kNoBreak ? ' ' : mark)) return false;
  // Indian groups, as in 12,34,567, look like a list unless something else shows a number.
  const bool indian = mark == ',' && (thousands == ',' || has('.') || !unit.empty());
  for (whole.remove_prefix(lead); !whole.empty();) {
    if (whole[0] != mark) return false;
    whole.remove_prefix(1);
    const size_t group = std::ranges::find_if_not(whole, is_digit) - whole.begin();
    if (group != 3 && !(group == 2 && indian && whole.size() > 2)) return false;
    whole.remove_prefix(group);
  }
  return true;
}

NumberStyle WrittenNumber::style() const {
  using enum NumberStyle;
  const bool point = fits('.'), comma = fits(',');
  const bool neutral = typographic_ || has(kNoBreak) || has('\'');
  if (point && comma) {
    if (has('.')) return kOneDot;
    if (has(',')) return leads_with_point_money_ ? kPointGrouped : kOneComma;
    return neutral ? kNeutral : has(' ') ? kSpaced : kPlain;
  }
  if (point) return has(',') ? kPointGrouped : kPoint;
  if (comma) return has(',') ? kComma : kDotGroups;
  return kOdd;
}

std::optional<char> WrittenNumber::decimal_under(Marks marks) const {
  using enum NumberStyle;
  switch (const NumberStyle own = style()) {
    case kOdd:
      return marks.thousands == ',' && fits('.', ',') ? std::optional('.') : std::nullopt;
    case kDotGroups:
      // 192.168.100.200 is more likely an address.
      if (marks.decimal != ',' && unit.empty()) return std::nullopt;
      [[fallthrough]];
    case kComma:
      return ',';
    case kOneDot:
    case kOneComma: {
      const char mark = own == kOneDot ? '.' : ',';
      if (mark != marks.decimal && mark != marks.thousands) return std::nullopt;
      return marks.decimal;
    }
    default:
      return '.';
  }
}

std::string_view WrittenNumber::plain(char decimal) {
  char* to = plain_;
  if (negative) *to++ = '-';
  for (const char c : body()) {
    if (is_digit(c) || c == decimal) *to++ = c == decimal ? '.' : c;
  }
  if (!exponent.empty()) *to++ = 'e', to = std::ranges::copy(exponent, to).out;
  return {plain_, to};
}

NumberStyle style_of(std::string_view cell) {
  if (!cell.empty() && std::ranges::all_of(cell, is_digit)) return NumberStyle::kPlain;
  // Most words and codes have no mark at all, which spares the search for a unit.
  const auto is_plain = [](char c) { return is_digit(c) || is_letter(c); };
  if (std::ranges::all_of(cell, is_plain) && !parse_number(cell)) return NumberStyle::kWord;
  if (WrittenNumber number; number.read(cell)) return number.style();
  return cell == "-" || parse_number(cell) ? NumberStyle::kEmpty : NumberStyle::kWord;
}

}  // namespace pdp
