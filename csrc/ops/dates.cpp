// Ops on columns of dates, packed as text.
#include <memory>
#include <mutex>

#include "kernels/date_parts.h"
#include "ops/packed_text.h"
#include "ops/parallel.h"

namespace pdp {
namespace {

class Dates : public PackedText {
  Input<uint8_t> format_bytes_;
  Input<int64_t> rules_, transitions_;
  std::vector<DateFormat> formats_;

 public:
  Dates(const Tensor& data, const Tensor& lengths, const Tensor& formats, const Tensor& rules,
        const Tensor& transitions)
      : PackedText(data, lengths),
        format_bytes_(formats, 1, "formats"),
        rules_(rules, 2, "rules"),
        transitions_(transitions, 2, "transitions"),
        formats_(date_formats(format_bytes_)) {
    const auto zones = rows_as<Transition>(transitions_, "transitions must have 2 columns");
    for (const DateRule& rule : rows_as<DateRule>(rules_, "date rules must have 7 columns")) {
      columns.emplace_back(rule, formats_, zones, columns.size());
    }
    require(int64_t(columns.size()) == text.columns() && !columns.empty(),
            "there must be dates, and a rule per column");
  }

  // Calls work(first row, a tile per column) for each tile of rows.
  void for_each_tile(const std::function<void(int64_t, const DateTile*)>& work) const {
    parallel_tasks(text.tiles(0), 2 * int64_t(sizes.size()), [&](int64_t tile) {
      const auto tiles = std::make_unique_for_overwrite<DateTile[]>(columns.size());
      for (size_t i = 0; i < columns.size(); ++i) {
        columns[i].read(text.tile(i, tile), tile * kTile, tiles[i]);
      }
      work(tile * kTile, tiles.get());
    });
  }

  std::vector<DateColumn> columns;
};

std::span<const PartPlan> plans_of(const Input<double>& plan) {
  return rows_as<PartPlan>(plan, "a date plan must have 8 columns");
}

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
  const auto parts = plans_of(rows);
  check_parts(parts, dates.columns.size());
  for (const PartPlan& row : parts) require(part_size(row.part()) == 0, "a part is no number");
  const Output<double> out({int64_t(parts.size()), dates.rows});
  dates.for_each_tile([&](int64_t first, const DateTile* tiles) {
    for (size_t i = 0; i < parts.size(); ++i) {
      part_numbers(parts[i].part(), tiles[int64_t(parts[i].column)], tiles[int64_t(parts[i].other)],
                   &out[i * dates.rows + first]);
    }
  });
  return out.tensor;
}

std::tuple<Tensor, Tensor> date_parts(const Tensor& data, const Tensor& lengths,
                                      const Tensor& formats, const Tensor& rules,
                                      const Tensor& transitions, const Tensor& plan,
                                      const Tensor& tables, int64_t width, int64_t id_width) {
  const Dates dates(data, lengths, formats, rules, transitions);
  const Input<double> rows(plan, 2, "plan");
  const Input<float> values(tables, 1, "tables");
  const PartWriter writer(plans_of(rows), values, dates.columns.size());
  require(writer.width() == width && writer.id_width() == id_width,
          "the widths do not match the plan");
  const Output<float> dense({dates.rows, width});
  const Output<int64_t> ids({dates.rows, id_width});
  dates.for_each_tile([&](int64_t first, const DateTile* tiles) {
    writer.write(tiles, dense.data() + first * width, width, ids.data() + first * id_width);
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
