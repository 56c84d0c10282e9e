// Quick tests of a whole tile, by which nearly all cells are spared a closer look.
#pragma once

#include <string_view>

#include "base/cells.h"

namespace pdp {

struct Glance {
  explicit Glance(const Cells& cells);

  int64_t bytes;
  uint32_t shortest;  // of the cells that are present
  bool only_digits;
  bool has_spaces, has_backslashes;  // control characters count as spaces
  bool has_rare_characters;          // such as may be a space, or not be in Unicode's normal form
};

// The length of the shortest cell that is present.
uint32_t shortest_of(const Cells& cells);

// Whether no cell starts or ends with a space, or starts with a backslash.
bool has_clean_edges(const Cells& cells);

// Whether each cell that is present is one of two words. It is false for long words.
bool only_words(const Cells& cells, std::string_view first, std::string_view second);

// Whether the cells have only digits, minuses and this mark.
bool only_plain_numbers(const Cells& cells, char mark);

// Whether some cell ends in this mark and three more bytes.
bool has_three_decimals(const Cells& cells, char mark);

}  // namespace pdp
