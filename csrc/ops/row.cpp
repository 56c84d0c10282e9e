// One row, straight from a Python dict into its batch, since operator calls would cost far more
// than the work. It runs the operators' own kernels; pdp/ops/row.py is its only caller.
#include "kernels/date_parts.h"
#include "kernels/errors.h"
#include "kernels/numbers.h"
#include "kernels/python_values.h"
#include "kernels/table.h"
#include "kernels/tokenizer.h"

namespace pdp {
namespace {

// As pdp.ops.row.Kernel.
enum class Kernel : int64_t { kNumber, kBin, kLookup, kList, kText, kDate };

// One feature, as pdp.ops.row.RowStep.
struct Step {
  Kernel kernel;
  int64_t limit;
  int64_t dense_width;
  Object columns[2];
  struct {
    const void* data;
    size_t bytes;
  } fitted[5];

  template <class T>
  std::span<const T> all(int index) const {
    return {static_cast<const T*>(fitted[index].data), fitted[index].bytes / sizeof(T)};
  }
  template <class T>
  const T& row(int index, int64_t at = 0) const {
    require(size_t(at) < all<T>(index).size(), "a step lacks a row of its plan");
    return all<T>(index)[at];
  }
  Table table(int64_t at = 0) const {
    return {row<TablePlan>(0, at), all<Slot>(1), {all<uint8_t>(2), all<int64_t>(3)}};
  }
};

struct Program {
  const Python* python;
  const Step* steps;
  size_t step_count, dense_width, id_width, lists;
};

// Takes the next elements of an output.
template <class T>
T* take(std::span<T>& left, size_t count) {
  require(count <= left.size(), "the steps have more outputs than the batch");
  T* const taken = left.data();
  left = left.subspan(count);
  return taken;
}

// Each method returns false for a value that only the general path can read.
class RowWriter {
 public:
  RowWriter(const Program& program, float* dense, int64_t* ids, int32_t* counts)
      : python_(*program.python),
        dense_(dense, program.dense_width),
        ids_(ids, program.id_width),
        counts_(counts, program.lists) {}

  bool add(const Step& step, Object row) {
    const Object value = python_.dict_item(row, step.columns[0]);
    if (!value) return false;
    switch (step.kernel) {
      case Kernel::kNumber:
      case Kernel::kBin:
        return add_number(step, value);
      case Kernel::kLookup:
        return add_category(step, value);
      case Kernel::kList:
        return add_list(step, value);
      case Kernel::kText:
        return add_text(step, value);
      case Kernel::kDate:
        return add_date(step, value, row);
    }
    return false;
  }

  // Leaves the ids of all lists in a bytearray.
  bool finish(Object items) const {
    if (!dense_.empty() || !ids_.empty() || !counts_.empty()) return false;
    if (items_.size == 0) return true;
    const size_t bytes = items_.size * sizeof(int64_t);
    if (python_.resize_bytes(items, ptrdiff_t(bytes)) != 0) return python_.clear_error(), false;
    return std::memcpy(python_.bytes_of(items), items_.data(), bytes), true;
  }

 private:
  // Calls use(cells) with the value as one cell of packed text.
  template <class Use>
  bool with_cell(Object value, Use&& use) const {
    Spelling room;
    const auto text = value == python_.none ? "" : python_.text(value, room);
    if (!text || text->size() > INT32_MAX) return false;
    const int32_t length = value == python_.none ? -1 : int32_t(text->size());
    return use(Cells{text->data(), text->data() + text->size(), &length, 1}), true;
  }

  void put_id(const Step& step, int64_t id) {
    if (step.dense_width == 0) return void(*take(ids_, 1) = id);
    float* const hot = take(dense_, step.dense_width);
    for (int64_t i = 0; i < step.dense_width; ++i) hot[i] = i == id - kMissingId;
  }

  // Ends a list of `count` new items, of which the step keeps the first or the last so many.
  void end_list(const Step& step, int64_t count) {
    const int64_t kept = step.limit ? std::min(count, std::abs(step.limit)) : count;
    require(kept <= INT32_MAX, "a list is too long");
    int64_t* const first = items_.room(0);
    if (step.limit < 0 && kept < count) std::copy(first + count - kept, first + count, first);
    items_.size += kept;
    *take(counts_, 1) = int32_t(kept);
  }

  bool add_number(const Step& step, Object value) {
    const auto number = python_.number(value);
    if (!number) return false;
    if (step.kernel == Kernel::kBin)
      return put_id(step, bin_id(step.all<double>(0), *number)), true;
    const NumberColumn column(step.row<NumberPlan>(0), step.all<double>(1), 0);
    return column.apply({&*number, 1}, 0, take(dense_, column.width()), 0), true;
  }

  bool add_category(const Step& step, Object value) {
    return with_cell(value, [&](const Cells& cell) {
      int64_t id;
      step.table().look_up(cell, &id);
      put_id(step, id);
    });
  }

  bool add_list(const Step& step, Object value) {
    if (value != python_.none && python_.type(value) != python_.list_type) return false;
    const int64_t count = value == python_.none ? 0 : python_.list_size(value);
    const Table table = step.table();
    int64_t* const ids = items_.room(count);
    for (int64_t i = 0; i < count; ++i) {
      const auto look_up = [&](const Cells& cell) { table.look_up(cell, ids + i); };
      if (!with_cell(python_.list_item(value, i), look_up)) return false;
    }
    return end_list(step, count), true;
  }

  bool add_text(const Step& step, Object value) {
    const TextPlan& plan = step.row<TextPlan>(4);
    plan.check();
    const Table table = step.table(plan.table);
    std::optional<Table> stop_words;
    if (plan.stop_table >= 0) stop_words = step.table(plan.stop_table);
    return with_cell(value, [&](const Cells& cell) {
      const Tokens tokens = tokenize(cell, plan, stop_words ? &*stop_words : nullptr);
      int64_t* const ids = items_.room(tokens.lengths.size);
      tokens.for_each_tile([&](const Cells& cells, size_t at) { table.look_up(cells, ids + at); });
      end_list(step, int64_t(tokens.lengths.size));
    });
  }

  bool add_date(const Step& step, Object value, Object row) {
    const auto formats = date_formats(step.all<uint8_t>(0));
    const size_t columns = step.columns[1] ? 2 : 1;
    DateTile tiles[2];
    for (size_t i = 0; i < columns; ++i) {
      const DateColumn column(step.row<DateRule>(1, i), formats, step.all<Transition>(2), 0);
      const Object own = i == 0 ? value : python_.dict_item(row, step.columns[i]);
      const auto read = [&](const Cells& cell) { column.read(cell, 0, tiles[i]); };
      if (!own || !with_cell(own, read)) return false;
    }
    const PartWriter writer(step.all<PartPlan>(3), step.all<float>(4), columns);
    return writer.write(tiles, take(dense_, writer.width()), take(ids_, writer.id_width())), true;
  }

  const Python& python_;
  std::span<float> dense_;
  std::span<int64_t> ids_;
  std::span<int32_t> counts_;
  Scratch<int64_t> items_;
};

}  // namespace

// Returns 0 for a row that needs the general path, which also words any error.
PDP_EXPORT int pdp_run_row(const Program* program, Object row, float* dense, int64_t* ids,
                           int32_t* counts, Object items) try {
  RowWriter writer(*program, dense, ids, counts);
  for (const Step& step : std::span(program->steps, program->step_count)) {
    if (!writer.add(step, row)) return 0;
  }
  return writer.finish(items);
} catch (const std::exception&) {
  return 0;
}

}  // namespace pdp
