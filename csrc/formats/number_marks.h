// Decimal commas and thousands marks: which a column uses, and its cells without them.
#pragma once

#include <array>
#include <span>

#include "formats/reading.h"

namespace pdp::reading {

// pdp/ops/reading.py lists these in the same order.
enum Form : uint8_t {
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
  kForms,
};

// Cells in Arrow's layout, whose offsets have been checked.
struct Cells {
  std::string_view bytes;
  std::span<const int32_t> offsets;

  size_t size() const { return offsets.size() - 1; }
  std::string_view operator[](size_t i) const {
    return {bytes.data() + offsets[i], size_t(offsets[i + 1] - offsets[i])};
  }
  std::string_view all() const {
    return bytes.substr(offsets.front(), offsets.back() - offsets.front());
  }
};

// Whether any byte could be a mark. With `dots` false, full stops do not count.
bool may_have_marks(std::string_view bytes, bool dots);

Form form_of(std::string_view cell);

// Rewrites the numbers that use this decimal mark, and copies the other cells. `thousands` is the
// only mark allowed between groups, 0 for none, or -1 for any of the usual ones.
Texts plain_numbers(Cells cells, char decimal, int thousands);

}  // namespace pdp::reading
