// Which entity each row belongs to, and when it happened.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/cells.h"
#include "kernels/time/date_text.h"

namespace pdp {

// Numbers the distinct keys in columns [first, end) as they first appear. A row that lacks part of
// its key gets -1. With no columns, all rows are entity 0.
void number_entities(const TextColumns& text, int64_t first, std::span<int32_t> entities);

// Appends the key of each entity, in the order of their numbers: each cell after its length.
void entity_keys(const TextColumns& text, int64_t first, std::span<const int32_t> entities,
                 std::vector<uint8_t>& bytes, std::vector<int64_t>& ends);

// Converts each cell to an integer sort key. Dates become nanoseconds since 1970.
class Clock {
 public:
  // The format is "number", "integer" or that of a DateFormat.
  Clock(std::string_view format, bool descending);

  // Throws CellError.
  void read(const Cells& cells, int64_t first_row, int64_t* out) const;
  std::string spelled(int64_t time) const;

 private:
  int64_t read_number(std::string_view text, int64_t row) const;
  int64_t read_date(std::string_view text, int64_t row) const;

  DateFormat dates_;
  bool real_, whole_;
  int64_t flip_;
};

}  // namespace pdp
