// Ops on packed numbers: float64 [columns, rows], NaN where missing.
#include "kernels/numbers.h"

#include <cmath>

#include "kernels/histogram.h"
#include "kernels/spelling.h"
#include "ops/parallel.h"
#include "ops/tensor.h"

namespace pdp {
namespace {

struct Numbers : Input<double> {
  explicit Numbers(const Tensor& values)
      : Input(values, 2, "values"), columns(shape(0)), rows(shape(1)) {}

  std::span<const double> column(int64_t index) const { return subspan(index * rows, rows); }
  std::span<const double> tile(int64_t index, int64_t first) const {
    return column(index).subspan(first, std::min(kTile, rows - first));
  }
  // Calls work(first row) for each tile of rows.
  void for_each_tile(const std::function<void(int64_t)>& work) const {
    parallel_tasks(columns ? divide_up(rows, kTile) : 0, int64_t(size()),
                   [&](int64_t tile) { work(tile * kTile); });
  }

  int64_t columns, rows;
};

std::vector<NumberColumn> planned(const Tensor& plan, const Input<double>& knots, int64_t count) {
  const Input<double> rows(plan, 2, "plan");
  require(rows.shape(0) == count, "the plan must have a row per column");
  std::vector<NumberColumn> columns;
  columns.reserve(count);
  for (const NumberPlan& row : rows_as<NumberPlan>(rows, "a number plan must have 11 columns")) {
    columns.emplace_back(row, knots, columns.size());
  }
  return columns;
}

Tensor transform_numbers(const Tensor& values, const Tensor& plan, const Tensor& knots,
                         int64_t width) {
  const Numbers numbers(values);
  const Input<double> all_knots(knots, 1, "knots");
  const auto columns = planned(plan, all_knots, numbers.columns);
  int64_t planned_width = 0;
  for (const NumberColumn& column : columns) planned_width += column.width();
  require(planned_width == width, "the width does not match the plan");
  const Output<float> out({numbers.rows, width});
  numbers.for_each_tile([&](int64_t first) {
    float* at = &out[first * width];
    for (int64_t i = 0; i < numbers.columns; at += columns[i++].width()) {
      columns[i].apply(numbers.tile(i, first), first, at, width);
    }
  });
  return out.tensor;
}

Tensor moments(const Tensor& values, const Tensor& plan, const Tensor& knots) {
  const Numbers numbers(values);
  const Input<double> all_knots(knots, 1, "knots");
  const auto columns = planned(plan, all_knots, numbers.columns);
  const Output<double> out({numbers.columns, sizeof(Moments) / sizeof(double)});
  parallel_tasks(numbers.columns, int64_t(numbers.size()), [&](int64_t i) {
    reinterpret_cast<Moments*>(out.data())[i] = columns[i].moments(numbers.column(i));
  });
  return out.tensor;
}

// The buckets of all columns end to end, and per column their number and the bits dropped.
std::tuple<Tensor, Tensor> histograms(const Tensor& values) {
  const Numbers numbers(values);
  const Output<int64_t> shapes({numbers.columns, 2});
  std::vector<std::vector<Bucket>> buckets(numbers.columns);
  parallel_tasks(numbers.columns, int64_t(numbers.size()), [&](int64_t i) {
    shapes[2 * i + 1] = make_histogram(numbers.column(i), buckets[i]);
    shapes[2 * i] = int64_t(buckets[i].size());
  });
  int64_t total = 0;
  for (const auto& column : buckets) total += int64_t(column.size());
  const Output<double> out({total, 3});
  Bucket* at = reinterpret_cast<Bucket*>(out.data());
  for (const auto& column : buckets) at = std::ranges::copy(column, at).out;
  return {out.tensor, shapes.tensor};
}

// Column i has the edges from offsets[i] to offsets[i + 1].
Tensor bucketize(const Tensor& values, const Tensor& edges, const Tensor& offsets) {
  const Numbers numbers(values);
  const Input<double> all(edges, 1, "edges");
  const Input<int64_t> ends(offsets, 1, "offsets");
  require(ends.shape(0) == numbers.columns + 1 && ends[0] == 0 && std::ranges::is_sorted(ends) &&
              ends.back() == all.shape(0),
          "the offsets must cut the edges into one run per column");
  const Output<int64_t> ids({numbers.rows, numbers.columns});
  numbers.for_each_tile([&](int64_t first) {
    for (int64_t i = 0; i < numbers.columns; ++i) {
      const auto own = all.subspan(ends[i], ends[i + 1] - ends[i]);
      int64_t at = first * numbers.columns + i;
      for (const double value : numbers.tile(i, first)) {
        ids[at] = bin_id(own, value);
        at += numbers.columns;
      }
    }
  });
  return ids.tensor;
}

// Refuses the cells that a passthrough column cannot carry. `rules` has a row per column: whether
// a value may be missing, and whether it must be an integer. Returns which cells are present.
Tensor check_exact(const Tensor& values, const Tensor& integers, const Tensor& rules) {
  struct Rule {
    int64_t may_lack, whole;
  };
  const Numbers numbers(values);
  const Input<int64_t> exact(integers, 2, "integers"), rows(rules, 2, "rules");
  const auto all = rows_as<Rule>(rows, "rules must have 2 columns");
  require(exact.shape(0) == numbers.columns && exact.shape(1) == numbers.rows &&
              rows.shape(0) == numbers.columns,
          "values, integers and rules must have the same columns and rows");
  const Output<bool> present({numbers.columns, numbers.rows});
  for (int64_t column = 0, i = 0; column < numbers.columns; ++column) {
    for (int64_t row = 0; row < numbers.rows; ++row, ++i) {
      present[i] = std::isfinite(numbers[i]);
      if (!present[i] && !all[column].may_lack) {
        throw CellError(column, row, "the value is missing or infinite. Fill it, or set impute=.");
      }
      if (present[i] && all[column].whole && double(exact[i]) != numbers[i]) {
        Spelling room;
        throw CellError(column, row,
                        std::string(spell_real(numbers[i], room)) +
                            " is not exactly a 64-bit integer. Set dtype='float64', or pass "
                            "large ids as integers.");
      }
    }
  }
  return present.tensor;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(pdp, m) {
  m.def("transform_numbers(Tensor values, Tensor plan, Tensor knots, int width) -> Tensor");
  m.def("moments(Tensor values, Tensor plan, Tensor knots) -> Tensor");
  m.def("histograms(Tensor values) -> (Tensor, Tensor)");
  m.def("bucketize(Tensor values, Tensor edges, Tensor offsets) -> Tensor");
  m.def("check_exact(Tensor values, Tensor integers, Tensor rules) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(pdp, CPU, m) {
  m.impl("transform_numbers", TORCH_BOX(&transform_numbers));
  m.impl("moments", TORCH_BOX(&moments));
  m.impl("histograms", TORCH_BOX(&histograms));
  m.impl("bucketize", TORCH_BOX(&bucketize));
  m.impl("check_exact", TORCH_BOX(&check_exact));
}

}  // namespace pdp
