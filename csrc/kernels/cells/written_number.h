// Numbers as people write them: with currency signs, thousands marks, brackets or other digits.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace pdp {

// How a cell uses marks. pdp/sources/marks.py lists these in the same order.
enum class NumberStyle : uint8_t {
  kEmpty,         // or a marker such as NA
  kWord,          // abc
  kOdd,           // 3,17,42 and 01.02.2021: digits and marks, but no number
  kPlain,         // 1234
  kPoint,         // 12.5
  kPointGrouped,  // 1,234.5 and 1,234,567
  kComma,         // 12,5 and 1.234,5
  kDotGroups,     // 1.234.567
  kOneDot,        // 1.234
  kOneComma,      // 1,234
  kSpaced,        // 1 234
  kNeutral,       // 1'234, or with a no-break space or a typographic minus
};

// What the point in 1.234 and the comma in 1,234 mean. If a mark is neither of these two, a cell
// that has only that mark is ambiguous.
struct Marks {
  char decimal = '.', thousands = 0;

  char other() const { return decimal == '.' ? ',' : '.'; }
  bool operator==(const Marks&) const = default;
};

class WrittenNumber {
 public:
  // Between groups of digits, any usual mark.
  static constexpr int kAnyMark = -1;

  // Returns false unless the cell is digits and marks, with at most one sign and one unit.
  bool read(std::string_view cell);

  NumberStyle style() const;
  bool has(char mark) const { return body().find(mark) != std::string_view::npos; }
  // Whether it is a number with this decimal mark. `thousands` is the only mark allowed between
  // groups, 0 for none, or kAnyMark.
  bool fits(char decimal, int thousands = kAnyMark) const;
  // The mark that the cell itself shows or, failing that, `marks` do. Nothing if it is ambiguous
  // or no number.
  std::optional<char> decimal_under(Marks marks) const;
  // Its sign, digits, decimal point and exponent. The text lives as long as this object.
  std::string_view plain(char decimal);

  std::string_view unit;      // such as "$" or "%", in one spelling of at most 7 bytes; or empty
  std::string_view exponent;  // after its letter
  const char* digits_end = nullptr;  // within the cell
  bool negative = false, plus = false, bracketed = false, fortran = false;

 private:
  static constexpr size_t kLongest = 64, kLongestExponent = 8;

  std::string_view body() const { return {body_, size_}; }
  bool take_affixes(std::string_view& cell);
  bool take_body(std::string_view& cell);

  char body_[kLongest];  // with one byte for each digit and mark
  char plain_[kLongest + kLongestExponent + 2];
  size_t size_ = 0;
  bool typographic_ = false, minus_follows_ = false, leads_with_point_money_ = false;
};

NumberStyle style_of(std::string_view cell);

// Whether any byte could be a mark. With `dots` false, full stops do not count.
bool may_have_marks(std::string_view bytes, bool dots);

// Without the spaces around it, those beyond ASCII too.
std::string_view unpadded(std::string_view text);

}  // namespace pdp
