// Runs a program on one row, straight from a Python dict. pdp/ops/program.py is the only caller.
#include "kernels/python_values.h"
#include "kernels/steps.h"

namespace pdp {
namespace {

// A value that only Arrow can convert, or a column that the row lacks.
struct NotPlain {};

class RowInput final : public StepInput {
 public:
  RowInput(const Step& step, const Python& python, Object row)
      : StepInput(step, 0, 1), python_(python), row_(row) {}

  const double* numbers() override {
    const auto number = python_.number(value(0));
    if (!number) throw NotPlain();
    return &(number_ = *number);
  }

  Cells text(int64_t column) override { return cell(value(column)); }

  void look_up_lists(const Table& table, int32_t* counts, Scratch<int64_t>& ids) override {
    const Object list = value(0);
    if (list != python_.none && python_.type(list) != python_.list_type) throw NotPlain();
    const int64_t count = list == python_.none ? 0 : python_.list_size(list);
    if (count > INT32_MAX) throw NotPlain();
    int64_t* const out = ids.grow(*counts = int32_t(count));
    for (int64_t i = 0; i < count; ++i) table.look_up(cell(python_.list_item(list, i)), out + i);
  }

 private:
  Object value(int64_t column) const {
    const Object found = python_.dict_item(row_, step.columns[column].key);
    return found ? found : throw NotPlain();
  }

  Cells cell(Object value) {
    const auto text = value == python_.none ? "" : python_.text(value, room_);
    if (!text || text->size() > INT32_MAX) throw NotPlain();
    length_ = value == python_.none ? -1 : int32_t(text->size());
    return {text->data(), text->data() + text->size(), &length_, 1};
  }

  const Python& python_;
  const Object row_;
  double number_;
  int32_t length_;
  Spelling room_;
};

}  // namespace

// Leaves the ids of all lists in `items`, a bytearray. Returns 0 for a row that must go through
// Arrow, which also words any error.
PDP_EXPORT int pdp_run_row(const Program* program, const Python* python, Object row, float* dense,
                           int64_t* ids, int32_t* counts, Object items) try {
  Scratch<int64_t> listed;
  for (const Step& step : program->steps()) {
    RowInput input(step, *python, row);
    if (step.target == Target::kDense) write_dense(input, checked(dense) + step.place, 0);
    if (step.target == Target::kIds) write_ids(input, checked(ids) + step.place);
    if (step.target == Target::kJagged) write_lists(input, checked(counts) + step.place, listed);
  }
  if (listed.size == 0) return 1;
  const size_t bytes = listed.size * sizeof(int64_t);
  if (python->resize_bytes(items, ptrdiff_t(bytes)) != 0) return python->clear_error(), 0;
  return std::memcpy(python->bytes_of(items), listed.data(), bytes), 1;
} catch (...) {
  return 0;
}

}  // namespace pdp
