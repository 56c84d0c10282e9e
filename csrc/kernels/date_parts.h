// Writes the calendar parts of dates as dense columns and ids.
#pragma once

#include <span>

#include "kernels/dates.h"

namespace pdp {

// One row of the plan that pdp.features.date writes. A number becomes (value - center) / divisor.
// Any other part becomes an id if its width is 0, or else a row of its table.
struct PartPlan {
  double code, column, other, width, table, center, divisor, fill;

  Part part() const { return Part(int64_t(code)); }
};

// Throws unless each plan names a part, and two of so many columns.
void check_parts(std::span<const PartPlan> plans, size_t columns);

class PartWriter {
 public:
  // Throws unless the plans lie within the tables and the columns.
  PartWriter(std::span<const PartPlan> plans, std::span<const float> tables, size_t columns);

  int64_t width() const { return width_; }
  int64_t id_width() const { return id_width_; }

  // Takes a tile per column, and writes rows of width(), `stride` apart, and of id_width().
  void write(const DateTile* tiles, float* dense, int64_t stride, int64_t* ids) const;

 private:
  std::span<const PartPlan> plans_;
  std::span<const float> tables_;
  int64_t width_ = 0, id_width_ = 0;
};

}  // namespace pdp
