// Which entity each row belongs to, and when it happened.
#pragma once

#include <cstdint>
#include <memory>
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

// The rows of each entity, by a counting sort. Those of entity -1 have no entity.
class EntityRows {
 public:
  explicit EntityRows(std::span<const int32_t> entities);

  int64_t entities() const { return int64_t(starts_.size()) - 2; }
  std::span<int32_t> of(int64_t entity) const {
    return {order_.get() + starts_[entity + 1], order_.get() + starts_[entity + 2]};
  }
  // The entities at which runs of about equal work start, from -1 on, and the end of the last.
  std::vector<int64_t> tasks() const;

 private:
  std::vector<int32_t> starts_;
  std::unique_ptr<int32_t[]> order_;
};

// Puts an entity's rows in order of time and then of input, and leaves their times in `sorted`.
void sort_by_time(std::span<const int64_t> times, std::span<int32_t> rows,
                  std::vector<int64_t>& sorted);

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
