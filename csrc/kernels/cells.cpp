#include "kernels/cells.h"

#include "kernels/errors.h"
#include "kernels/platform.h"

namespace pdp {

PDP_VECTORISED int64_t total_length(const int32_t* lengths, int64_t count, int32_t least) {
  uint64_t total = 0;
  int32_t lowest = 0;
  for (int64_t i = 0; i < count; ++i) {
    total += uint32_t(lengths[i] > 0 ? lengths[i] : 0);
    lowest = lengths[i] < lowest ? lengths[i] : lowest;
  }
  return lowest < least ? -1 : int64_t(total);
}

TextColumns::TextColumns(std::span<const uint8_t> data, std::span<const int32_t> lengths,
                         std::span<const int64_t> sizes) {
  const char* at = reinterpret_cast<const char*>(data.data());
  const char* const end = at + data.size();
  tiles_.reserve(lengths.size() / kTile + sizes.size());
  first_tiles_.reserve(sizes.size() + 1);
  first_tiles_.push_back(0);
  for (int64_t size : sizes) {
    require(size >= 0 && size_t(size) <= lengths.size(), "the columns have more cells than exist");
    while (size > 0) {
      const int64_t count = std::min(size, kTile);
      const int64_t bytes = total_length(lengths.data(), count, -1);
      require(bytes >= 0, "a cell's length is below -1");
      require(bytes <= end - at, "the cells' lengths add up to more than their bytes");
      tiles_.push_back({at, end, lengths.data(), count});
      at += bytes, size -= count, lengths = lengths.subspan(count);
    }
    first_tiles_.push_back(int64_t(tiles_.size()));
  }
  require(lengths.empty(), "some cells belong to no column");
}

std::vector<int64_t> items_per_column(std::span<const int32_t> counts, int64_t columns,
                                      int64_t items) {
  std::vector<int64_t> sizes(columns);
  const int64_t rows = columns ? int64_t(counts.size()) / columns : 0;
  for (int64_t column = 0; column < columns; ++column) {
    sizes[column] = total_length(counts.data() + column * rows, rows, 0);
    require(sizes[column] >= 0, "a list's count is negative");
    items -= sizes[column];
  }
  require(items == 0, "the lists' counts do not add up to their items");
  return sizes;
}

}  // namespace pdp
