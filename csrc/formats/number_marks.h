// Rewrites a file's numbers once their decimal mark is known.
#pragma once

#include <optional>
#include <span>

#include "formats/reading.h"
#include "kernels/cells/written_number.h"

namespace pdp::reading {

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

// Rewrites the numbers that fit these marks, as WrittenNumber::fits takes them, so that each can be
// read on its own. Throws CellError for a number with the other decimal mark.
//
// Given the marks that the cells will be read with, it changes only those that would be misread,
// and adds a zero to them. Otherwise numbers without a unit become plain ones. So do all
// that `read_with` can read, if `decimal` is 0.
Texts settled_numbers(Cells cells, char decimal, int thousands, std::optional<Marks> read_with);

}  // namespace pdp::reading
