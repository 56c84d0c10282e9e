// Ops on columns of dates, packed as text.
#include <cmath>
#include <memory>
#include <mutex>

#include "kernels/dates.h"
#include "kernels/table.h"
#include "ops/parallel.h"
#include "ops/tensor.h"

namespace pdp {
namespace {

// One row of the plan that pdp.features.date writes. A number becomes (value - center) / divisor.
// Any other part becomes an id if its width is 0, or else a row of its table.
struct PartPlan {
  double part, column, other, width, table, center, divisor, fill;
};

// Formats arrive as bytes, each ending in a zero.
std::vector<DateFormat> date_formats(const Input<uint8_t>& bytes) {
  std::vector<DateFormat> formats;
  std::string_view rest(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  for (size_t end; (end = rest.find('\0')) != rest.npos; rest.remove_prefix(end + 1)) {
    formats.emplace_back(rest.substr(0, end));
  }
  return formats;
}

class Dates {
  Input<uint8_t> data_, format_bytes_;
  Input<int32_t> lengths_;
  Input<int64_t> rules_, transitions_;
  std::vector<DateFormat> formats_;

 public:
  Dates(const Tensor& data, const Tensor& lengths, const Tensor& formats, const Tensor& rules,
        const Tensor& transitions)
      : data_(data, 1, "data"),
        format_bytes_(formats, 1, "formats"),
        lengths_(lengths, 2, "lengths"),
        rules_(rules, 2, "rules"),
        transitions_(transitions, 2, "transitions"),
        formats_(date_formats(format_bytes_)),
        rows(lengths_.shape(1)),
        text(data_, lengths_, lengths_.shape(0), rows) {
    const auto zones = rows_as<Transition>(transitions_, "transitions must have 2 columns");
    for (const DateRule& rule : rows_as<DateRule>(rules_, "date rules must have 7 columns")) {
      columns.emplace_back(rule, formats_, zones, columns.size());
    }
    require(int64_t(columns.size()) == text.columns() && !columns.empty(),
            "there must be dates, and a rule per column");
  }

  // Calls work(first row, a tile per column) for each tile of rows.
  void for_each_tile(const std::function<void(int64_t, const DateTile*)>& work) const {
    parallel_tasks(text.tiles(0), 2 * int64_t(lengths_.size()), [&](int64_t tile) {
      const auto tiles = std::make_unique_for_overwrite<DateTile[]>(columns.size());
      for (size_t i = 0; i < columns.size(); ++i) {
        columns[i].read(text.tile(i, tile), tile * kTile, tiles[i]);
      }
      work(tile * kTile, tiles.get());
    });
  }

  std::span<const PartPlan> checked(const Input<double>& plan) const {
    const auto parts = rows_as<PartPlan>(plan, "a date plan must have 8 columns");
    const auto below = [](double value, double end) { return value >= 0 && value < end; };
    for (const PartPlan& row : parts) {
      require(below(row.part, double(Part::kPresent) + 1) && below(row.column, columns.size()) &&
                  below(row.other, columns.size()) && below(row.width, 1024) &&
                  below(row.table, 1e15),
              "a date plan is out of range");
    }
    return parts;
  }

  const int64_t rows;
  const TextColumns text;
  std::vector<DateColumn> columns;
};

Part part_of(const PartPlan& plan) { return Part(int64_t(plan.part)); }

// Tallies [columns, 2 + most, 5], where `most` is the largest number of formats in a rule.
Tensor survey_dates(const Tensor& data, const Tensor& lengths, const Tensor& formats,
                    const Tensor& rules, const Tensor& transitions, int64_t most) {
  const Dates dates(data, lengths, formats, rules, transitions);
  for (const DateColumn& column : dates.columns) {
    require(column.formats() <= most && most < 1024, "a rule has too many formats");
  }
  const int64_t columns = dates.text.columns(), tiles = dates.text.tiles(0), size = 2 + most;
  const Output<int64_t> out({columns, size, sizeof(Tally) / sizeof(int64_t)});
  Tally* const totals = reinterpret_cast<Tally*>(out.data());
  std::fill_n(totals, columns * size, Tally());
  std::mutex merging;
  parallel_tasks(columns * tiles, 2 * columns * dates.rows, [&](int64_t task) {
    const int64_t column = task / tiles, tile = task % tiles;
    std::vector<Tally> own(size);
    dates.columns[column].survey(dates.text.tile(column, tile), tile * kTile, own);
    const std::lock_guard lock(merging);
    for (int64_t i = 0; i < size; ++i) totals[column * size + i].merge(own[i]);
  });
  return out.tensor;
}

// The raw numbers [parts, rows] of a plan.
Tensor date_numbers(const Tensor& data, const Tensor& lengths, const Tensor& formats,
                    const Tensor& rules, const Tensor& transitions, const Tensor& plan) {
  const Dates dates(data, lengths, formats, rules, transitions);
  const Input<double> rows(plan, 2, "plan");
  const auto parts = dates.checked(rows);
  for (const PartPlan& row : parts) require(part_size(part_of(row)) == 0, "a part is no number");
  const Output<double> out({int64_t(parts.size()), dates.rows});
  dates.for_each_tile([&](int64_t first, const DateTile* tiles) {
    for (size_t i = 0; i < parts.size(); ++i) {
      part_numbers(part_of(parts[i]), tiles[int64_t(parts[i].column)],
                   tiles[int64_t(parts[i].other)], &out[i * dates.rows + first]);
    }
  });
  return out.tensor;
}

// `size` is a constant for the common widths, which makes the copy one move.
void copy_rows(const float* table, const int32_t* indexes, int64_t count, auto size, float* out,
               int64_t stride) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(out + i * stride, table + indexes[i] * size, size * sizeof(float));
  }
}

std::tuple<Tensor, Tensor> date_parts(const Tensor& data, const Tensor& lengths,
                                      const Tensor& formats, const Tensor& rules,
                                      const Tensor& transitions, const Tensor& plan,
                                      const Tensor& tables, int64_t width, int64_t id_width) {
  const Dates dates(data, lengths, formats, rules, transitions);
  const Input<double> rows(plan, 2, "plan");
  const Input<float> values(tables, 1, "tables");
  const auto parts = dates.checked(rows);
  int64_t planned = 0, planned_ids = 0;
  for (const PartPlan& row : parts) {
    const int64_t size = part_size(part_of(row)), own = int64_t(row.width);
    require(size ? int64_t(row.table) + (size + 1) * own <= values.shape(0) : own == 1,
            "a date plan points outside its tables");
    planned += own, planned_ids += own == 0;
  }
  require(planned == width && planned_ids == id_width, "the widths do not match the plan");
  const Output<float> dense({dates.rows, width});
  const Output<int64_t> ids({dates.rows, id_width});
  dates.for_each_tile([&](int64_t first, const DateTile* tiles) {
    float* at = dense.data() + first * width;
    int64_t* id = ids.data() + first * id_width;
    const int64_t count = tiles[0].count;
    for (const PartPlan& row : parts) {
      const DateTile &own = tiles[int64_t(row.column)], &other = tiles[int64_t(row.other)];
      const int64_t size = int64_t(row.width);
      if (part_size(part_of(row)) == 0) {
        double numbers[kTile];
        part_numbers(part_of(row), own, other, numbers);
        for (int64_t i = 0; i < count; ++i) {
          const double value = std::isnan(numbers[i]) ? row.fill : numbers[i];
          at[i * width] = float((value - row.center) / row.divisor);
        }
      } else {
        int32_t indexes[kTile];
        part_indexes(part_of(row), own, other, indexes);
        const float* const table = values.data() + int64_t(row.table);
        if (size == 0) {
          for (int64_t i = 0; i < count; ++i) {
            id[i * id_width] = indexes[i] ? kUnknownId + indexes[i] : kMissingId;
          }
          ++id;
        } else if (size == 1) {
          copy_rows(table, indexes, count, std::integral_constant<int, 1>(), at, width);
        } else if (size == 2) {
          copy_rows(table, indexes, count, std::integral_constant<int, 2>(), at, width);
        } else {
          copy_rows(table, indexes, count, size, at, width);
        }
      }
      at += size;
    }
  });
  return {dense.tensor, ids.tensor};
}

}  // namespace

#define PDP_DATES "Tensor data, Tensor lengths, Tensor formats, Tensor rules, Tensor transitions"

STABLE_TORCH_LIBRARY_FRAGMENT(pdp, m) {
  m.def("survey_dates(" PDP_DATES ", int most) -> Tensor");
  m.def("date_numbers(" PDP_DATES ", Tensor plan) -> Tensor");
  m.def("date_parts(" PDP_DATES
        ", Tensor plan, Tensor tables, int width, int id_width) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(pdp, CPU, m) {
  m.impl("survey_dates", TORCH_BOX(&survey_dates));
  m.impl("date_numbers", TORCH_BOX(&date_numbers));
  m.impl("date_parts", TORCH_BOX(&date_parts));
}

}  // namespace pdp
