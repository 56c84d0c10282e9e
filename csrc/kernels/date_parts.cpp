#include "kernels/date_parts.h"

#include <cmath>

#include "kernels/errors.h"
#include "kernels/table.h"

namespace pdp {
namespace {

// `size` is a constant for the common widths, which makes the copy one move.
void copy_rows(const float* table, const int32_t* indexes, int64_t count, auto size, float* out,
               int64_t stride) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(out + i * stride, table + indexes[i] * size, size * sizeof(float));
  }
}

}  // namespace

void check_parts(std::span<const PartPlan> plans, size_t columns) {
  const auto below = [](double value, double end) { return value >= 0 && value < end; };
  for (const PartPlan& plan : plans) {
    require(below(plan.code, double(Part::kPresent) + 1) && below(plan.column, columns) &&
                below(plan.other, columns) && below(plan.width, 1024) && below(plan.table, 1e15),
            "a date plan is out of range");
  }
}

PartWriter::PartWriter(std::span<const PartPlan> plans, std::span<const float> tables,
                       size_t columns)
    : plans_(plans), tables_(tables) {
  check_parts(plans, columns);
  for (const PartPlan& plan : plans) {
    const int64_t size = part_size(plan.part()), own = int64_t(plan.width);
    require(size ? int64_t(plan.table) + (size + 1) * own <= int64_t(tables.size()) : own == 1,
            "a date plan points outside its tables");
    width_ += own, id_width_ += own == 0;
  }
}

void PartWriter::write(const DateTile* tiles, float* dense, int64_t stride, int64_t* ids) const {
  const int64_t count = tiles[0].count, id_width = id_width_;
  for (const PartPlan& plan : plans_) {
    const DateTile &own = tiles[int64_t(plan.column)], &other = tiles[int64_t(plan.other)];
    const int64_t size = int64_t(plan.width);
    if (part_size(plan.part()) == 0) {
      double numbers[kTile];
      part_numbers(plan.part(), own, other, numbers);
      for (int64_t i = 0; i < count; ++i) {
        const double value = std::isnan(numbers[i]) ? plan.fill : numbers[i];
        dense[i * stride] = float((value - plan.center) / plan.divisor);
      }
    } else {
      int32_t indexes[kTile];
      part_indexes(plan.part(), own, other, indexes);
      const float* const table = tables_.data() + int64_t(plan.table);
      if (size == 0) {
        for (int64_t i = 0; i < count; ++i) {
          ids[i * id_width] = indexes[i] ? kUnknownId + indexes[i] : kMissingId;
        }
        ++ids;
      } else if (size == 1) {
        copy_rows(table, indexes, count, std::integral_constant<int, 1>(), dense, stride);
      } else if (size == 2) {
        copy_rows(table, indexes, count, std::integral_constant<int, 2>(), dense, stride);
      } else {
        copy_rows(table, indexes, count, size, dense, stride);
      }
    }
    dense += size;
  }
}

}  // namespace pdp
