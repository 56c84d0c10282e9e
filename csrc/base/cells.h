// Packed text: the bytes of all cells end to end, and a length per cell, -1 where it is missing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace pdp {

// Kernels work on this many cells of a column at a time, so that their scratch stays in L1.
constexpr int64_t kTile = 512;

// The sum of the positive lengths, or -1 if one is below `least`.
int64_t total_length(const int32_t* lengths, int64_t count, int32_t least);

// Consecutive cells whose lengths have been checked against their bytes.
struct Cells {
  const char* data;
  const char* readable_end;  // of the whole buffer: reading past a cell, up to here, is safe
  const int32_t* lengths;
  int64_t count;

  // Calls visit(index, text, is_present) for each cell.
  template <class Visit>
  void for_each(Visit&& visit) const {
    const char* at = data;
    for (int64_t i = 0; i < count; ++i) {
      const size_t length = std::max(lengths[i], 0);
      visit(i, std::string_view(at, length), lengths[i] >= 0);
      at += length;
    }
  }

  // Calls visit(cells, index of their first) for each run of up to kTile cells.
  template <class Visit>
  void for_each_tile(Visit&& visit) const {
    const char* at = data;
    for (int64_t first = 0; first < count; first += kTile) {
      if (first > 0) at += total_length(lengths + first - kTile, kTile, -1);
      visit(Cells{at, readable_end, lengths + first, std::min(kTile, count - first)}, first);
    }
  }
};

// The list that holds an item, given each list's number of items.
inline int64_t list_of_item(const int32_t* counts, int64_t item) {
  int64_t list = 0;
  while (item >= counts[list]) item -= counts[list++];
  return list;
}

// Columns of packed text, one after another, cut into tiles that threads can take in any order.
class TextColumns {
 public:
  // Throws unless there are `rows` lengths per column, which add up to no more than the bytes.
  TextColumns(std::span<const uint8_t> data, std::span<const int32_t> lengths, int64_t columns,
              int64_t rows);

  int64_t columns() const { return int64_t(first_tiles_.size()) - 1; }
  int64_t tiles(int64_t column) const { return first_tiles_[column + 1] - first_tiles_[column]; }
  // Cells [index * kTile, (index + 1) * kTile) of a column.
  const Cells& tile(int64_t column, int64_t index) const {
    return tiles_[first_tiles_[column] + index];
  }
  std::span<const Cells> column(int64_t column) const {
    return std::span(tiles_).subspan(first_tiles_[column], tiles(column));
  }
  std::span<const Cells> all() const { return tiles_; }

 private:
  std::vector<Cells> tiles_;
  std::vector<int64_t> first_tiles_;
};

}  // namespace pdp
