#include "base/cells.h"

#include "base/errors.h"
#include "base/platform.h"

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
                         int64_t columns, int64_t rows) {
  const char* at = reinterpret_cast<const char*>(data.data());
  const char* const end = at + data.size();
  tiles_.reserve(lengths.size() / kTile + size_t(columns));
  first_tiles_.reserve(size_t(columns) + 1);
  first_tiles_.push_back(0);
  for (int64_t column = 0; column < columns; ++column) {
    int64_t size = rows;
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

}  // namespace pdp
