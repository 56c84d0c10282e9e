// Ops on packed lists: counts int32 [columns, rows], and the items of all lists end to end.
#include <cmath>
#include <limits>

#include "kernels/cells.h"
#include "ops/tensor.h"

namespace pdp {
namespace {

struct Lists : Input<int32_t> {
  Lists(const Tensor& counts, int64_t items)
      : Input(counts, 2, "counts"), columns(shape(0)), rows(shape(1)) {
    require(rows > 0 || columns < (1 << 24), "there are too many columns");
    items_per_column(*this, columns, items);
  }

  // Calls visit(column, row, first item, count) for each list.
  template <class Visit>
  void for_each(Visit&& visit) const {
    for (int64_t column = 0, first = 0; column < columns; ++column) {
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t count = (*this)[column * rows + row];
        visit(column, row, first, count);
        first += count;
      }
    }
  }

  int64_t columns, rows;
};

// Missing items become 0, and huge ones stay finite.
float narrowed(double value) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  return std::isfinite(value) ? float(std::clamp(value, -kLargest, kLargest)) : 0;
}

// Keeps the first limits[column] items of each list, or the last if that is negative, or all if
// it is 0. Returns the new counts, and the index of each item that is kept.
std::tuple<Tensor, Tensor> trim_lists(const Tensor& counts, const Tensor& items,
                                      std::vector<int64_t> limits) {
  const Lists lists(counts, items.numel());
  require(int64_t(limits.size()) == lists.columns, "there must be a limit per column");
  const Output<int32_t> kept({lists.columns, lists.rows});
  int64_t total = 0;
  lists.for_each([&](int64_t column, int64_t row, int64_t, int64_t count) {
    const int64_t limit = limits[column];
    if (limit != 0) count = limit > 0 ? std::min(count, limit) : -std::max(-count, limit);
    total += kept[column * lists.rows + row] = int32_t(count);
  });
  const Output<int64_t> index({total});
  int64_t* at = index.data();
  lists.for_each([&](int64_t column, int64_t row, int64_t first, int64_t count) {
    const int64_t keep = kept[column * lists.rows + row];
    if (limits[column] < 0) first += count - keep;
    for (int64_t i = 0; i < keep; ++i) *at++ = first + i;
  });
  return {kept.tensor, index.tensor};
}

// One weight per item of `counts`. Column c takes its weights from column sources[c] of the
// weight lists, or has weights of 1 if that is negative.
Tensor align_weights(const Tensor& counts, const Tensor& items, const Tensor& weight_counts,
                     const Tensor& weights, std::vector<int64_t> sources) {
  const Input<double> given(weights, 1, "weights");
  const Lists lists(counts, items.numel()), weight_lists(weight_counts, given.shape(0));
  require(int64_t(sources.size()) == lists.columns && weight_lists.rows == lists.rows,
          "there must be a source per column, and weights per row");
  std::vector<int64_t> starts{0};
  for (const int64_t size : items_per_column(weight_lists, weight_lists.columns, given.shape(0))) {
    starts.push_back(starts.back() + size);
  }
  const Output<float> out({items.numel()});
  int64_t at = 0;
  lists.for_each([&](int64_t column, int64_t row, int64_t first, int64_t count) {
    const int64_t source = sources[column];
    if (source < 0) return void(std::fill_n(out.data() + first, count, 1.0f));
    require(source < weight_lists.columns, "a source of weights is out of bounds");
    if (row == 0) at = starts[source];
    if (const int64_t found = weight_lists[source * lists.rows + row]; found != count) {
      throw CellError(column, row,
                      "the list has " + std::to_string(count) + " items but " +
                          std::to_string(found) + " weights. Give each item one weight.");
    }
    for (int64_t i = 0; i < count; ++i) out[first + i] = narrowed(given[at++]);
  });
  return out.tensor;
}

// Lists of fixed sizes side by side. An empty list becomes zeros.
Tensor stack_lists(const Tensor& counts, const Tensor& values, std::vector<int64_t> sizes) {
  const Input<double> items(values, 1, "values");
  const Lists lists(counts, items.shape(0));
  require(int64_t(sizes.size()) == lists.columns, "there must be a size per column");
  std::vector<int64_t> starts{0};
  for (const int64_t size : sizes) {
    require(size >= 0 && size <= std::numeric_limits<int32_t>::max(), "a size is out of range");
    starts.push_back(starts.back() + size);
  }
  const Output<float> out({lists.rows, starts.back()});
  lists.for_each([&](int64_t column, int64_t row, int64_t first, int64_t count) {
    float* const to = out.data() + row * starts.back() + starts[column];
    if (count == 0) return void(std::fill_n(to, sizes[column], 0.0f));
    if (count != sizes[column]) {
      throw CellError(column, row,
                      "the vector has " + std::to_string(count) + " values, not " +
                          std::to_string(sizes[column]) +
                          ". Correct it, or use ListFeature(numeric=True) for varying lengths.");
    }
    std::transform(items.data() + first, items.data() + first + count, to, narrowed);
  });
  return out.tensor;
}

// Columns side by side, widths[column] wide, where id `first_id` marks the first cell. A cell is
// the sum of its id's weights, or without weights 1 if the id occurs.
Tensor multi_hot(const Tensor& counts, const Tensor& ids, std::optional<Tensor> weights,
                 std::vector<int64_t> widths, int64_t first_id) {
  const Input<int64_t> items(ids, 1, "ids");
  const Lists lists(counts, items.shape(0));
  std::optional<Input<float>> amounts;
  if (weights) amounts.emplace(*weights, 1, "weights");
  require(!amounts || amounts->size() == items.size(), "there must be a weight per id");
  require(int64_t(widths.size()) == lists.columns, "there must be a width per column");
  std::vector<int64_t> starts{0};
  for (const int64_t width : widths) {
    require(width >= 0 && width < int64_t(1) << 36, "a width is out of range");
    starts.push_back(starts.back() + width);
  }
  const Output<float> out({lists.rows, starts.back()});
  std::ranges::fill(out, 0.0f);
  lists.for_each([&](int64_t column, int64_t row, int64_t first, int64_t count) {
    for (int64_t i = first; i < first + count; ++i) {
      const uint64_t at = uint64_t(items[i]) - uint64_t(first_id);
      require(at < uint64_t(widths[column]), "an id is out of range");
      float& cell = out[row * starts.back() + starts[column] + at];
      cell = amounts ? narrowed(double(cell) + (*amounts)[i]) : 1;
    }
  });
  return out.tensor;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(pdp, m) {
  m.def("trim_lists(Tensor counts, Tensor items, int[] limits) -> (Tensor, Tensor)");
  m.def(
      "align_weights(Tensor counts, Tensor items, Tensor weight_counts, Tensor weights, "
      "int[] sources) -> Tensor");
  m.def("stack_lists(Tensor counts, Tensor values, int[] sizes) -> Tensor");
  m.def(
      "multi_hot(Tensor counts, Tensor ids, Tensor? weights, int[] widths, int first_id) -> "
      "Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(pdp, CPU, m) {
  m.impl("trim_lists", TORCH_BOX(&trim_lists));
  m.impl("align_weights", TORCH_BOX(&align_weights));
  m.impl("stack_lists", TORCH_BOX(&stack_lists));
  m.impl("multi_hot", TORCH_BOX(&multi_hot));
}

}  // namespace pdp
