#include "formats/number_marks.h"

#include <algorithm>

#include "base/platform.h"

namespace pdp::reading {
namespace {

constexpr size_t kLongestNumber = 64;
constexpr char kNoBreak = '_';

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// A cell of digits and marks, with one byte for each mark.
struct Spelling {
  char body[kLongestNumber];
  size_t size = 0;
  bool negative = false;
  bool typographic = false;
  std::string_view exponent;

  std::string_view text() const { return {body, size}; }
  bool has(char mark) const { return text().find(mark) != std::string_view::npos; }

  bool read(std::string_view cell) {
    const auto take = [&](std::string_view start) {
      return cell.starts_with(start) && (cell.remove_prefix(start.size()), true);
    };
    typographic = take("\u2212");
    negative = typographic || take("-");
    if (!negative) take("+");
    bool digits = false;
    while (!cell.empty() && cell[0] != 'e' && cell[0] != 'E') {
      if (size == kLongestNumber) return false;
      const char c = cell[0];
      if (is_digit(c) || c == '.' || c == ',' || c == ' ' || c == '\'') {
        digits |= is_digit(c), body[size++] = c, cell.remove_prefix(1);
      } else if (take("\u00a0") || take("\u202f") || take("\u2009")) {
        body[size++] = kNoBreak;
      } else if (take("\u2019")) {
        body[size++] = '\'';
      } else {
        return false;
      }
    }
    exponent = cell;
    if (cell.empty()) return digits;
    cell.remove_prefix(1);
    if (!take("-")) take("+");
    return digits && !cell.empty() && std::all_of(cell.begin(), cell.end(), is_digit);
  }

  // Whether this is a number under the convention, with the arguments of plain_numbers.
  bool fits(char decimal, int thousands) const {
    std::string_view whole = text();
    if (const size_t at = whole.find(decimal); at != whole.npos) {
      const std::string_view fraction = whole.substr(at + 1);
      if (!std::all_of(fraction.begin(), fraction.end(), is_digit)) return false;
      if (fraction.empty() && decimal == ',') return false;
      whole = whole.substr(0, at);
    }
    const size_t lead = std::find_if_not(whole.begin(), whole.end(), is_digit) - whole.begin();
    if (lead == whole.size()) return true;
    const char mark = whole[lead];
    if (lead == 0 || lead > 3 || whole[0] == '0' || !exponent.empty()) return false;
    if (thousands >= 0 && thousands != (mark == kNoBreak ? ' ' : mark)) return false;
    for (whole.remove_prefix(lead); !whole.empty();) {
      if (whole[0] != mark) return false;
      whole.remove_prefix(1);
      const size_t group = std::find_if_not(whole.begin(), whole.end(), is_digit) - whole.begin();
      // Indian groups, as in 12,34,567, look like a list, and so must be asked for.
      if (group != 3 && !(group == 2 && thousands == ',' && whole.size() > 2)) return false;
      whole.remove_prefix(group);
    }
    return true;
  }
};

bool is_marker(std::string_view cell) {
  constexpr std::string_view kMarkers[] = {"",     "?",    "-",   "na",   "nan",  "n/a",
                                           "null", "none", "inf", "-inf", "#n/a", "\\n"};
  const auto same = [](char a, char b) { return (a >= 'A' && a <= 'Z' ? a + 32 : a) == b; };
  return cell.size() <= 4 && std::ranges::any_of(kMarkers, [&](std::string_view marker) {
           return std::ranges::equal(cell, marker, same);
         });
}

PDP_VECTORISED bool any_mark(const char* bytes, size_t size, char dot) {
  uint8_t found = 0;
  for (size_t i = 0; i < size; ++i) {
    const char c = bytes[i];
    found |= uint8_t((c == ',') | (c == dot) | (c == ' ') | (c == '\'')) | uint8_t(uint8_t(c) >> 7);
  }
  return found;
}

}  // namespace

bool may_have_marks(std::string_view bytes, bool dots) {
  return any_mark(bytes.data(), bytes.size(), dots ? '.' : ',');
}

Form form_of(std::string_view cell) {
  if (!cell.empty() && std::all_of(cell.begin(), cell.end(), is_digit)) return kPlain;
  Spelling number;
  if (!number.read(cell)) return is_marker(cell) ? kEmpty : kWord;
  const bool point = number.fits('.', -1), comma = number.fits(',', -1);
  const bool neutral = number.typographic || number.has(kNoBreak) || number.has('\'');
  if (point && comma) {
    if (number.has('.')) return kOneDot;
    if (number.has(',')) return kOneComma;
    return neutral ? kNeutral : number.has(' ') ? kSpaced : kPlain;
  }
  if (point) return neutral || number.has(',') || number.has(' ') ? kPointGrouped : kPoint;
  if (comma) return number.has(',') ? kComma : kDotGroups;
  return kOdd;
}

Texts plain_numbers(Cells cells, char decimal, int thousands) {
  Texts out;
  out.bytes.reserve(cells.all().size());
  out.offsets.reserve(cells.offsets.size());
  for (size_t row = 0; row < cells.size(); ++row) {
    Spelling number;
    const bool numeric = number.read(cells[row]);
    if (!numeric || !number.fits(decimal, thousands)) {
      // The parser of plain numbers would take this full stop for a decimal point.
      if (numeric && decimal == ',' && number.has('.') && number.fits('.', 0)) {
        throw CellError(int64_t(row), pdp::quoted(cells[row]) + " has a decimal point");
      }
      out.add(cells[row]);
      continue;
    }
    if (number.negative) out.bytes.push_back('-');
    if (cells[row][0] == '+') out.bytes.push_back('+');
    for (const char c : number.text()) {
      if (is_digit(c) || c == decimal) out.bytes.push_back(c == decimal ? '.' : c);
    }
    out.add(number.exponent);
  }
  return out;
}

}  // namespace pdp::reading
