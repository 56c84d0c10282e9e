#include "kernels/steps.h"

#include "kernels/date_parts.h"
#include "kernels/numbers.h"
#include "kernels/tokenizer.h"

namespace pdp {
namespace {

void write_dates(StepInput& input, float* dense, int64_t stride, int64_t* ids) {
  const Step& step = input.step;
  const PartWriter writer(step.all<PartPlan>(3), step.all<float>(4), step.column_count);
  require(writer.width() == (dense ? step.width : 0) && writer.id_width() == (ids != nullptr),
          "a date's width does not match its plan");
  const auto formats = date_formats(step.all<uint8_t>(0));
  DateTile tiles[2];
  for (int64_t i = 0; i < step.column_count; ++i) {
    DateColumn(step.row<DateRule>(1, i), formats, step.all<Transition>(2), step.columns[i].index)
        .read(input.text(i), input.first_row, tiles[i]);
  }
  writer.write(tiles, dense, stride, ids);
}

void look_up_tokens(StepInput& input, int32_t* counts, Scratch<int64_t>& ids) {
  const Step& step = input.step;
  const TextPlan& plan = step.row<TextPlan>(4);
  plan.check();
  const Table table = step.table(plan.table);
  const auto stop_words =
      plan.stop_table < 0 ? std::optional<Table>() : step.table(plan.stop_table);
  for_each_passage(input.text(0), [&](const Cells& cells, int64_t) {
    const Tokens tokens = tokenize(cells, plan, stop_words ? &*stop_words : nullptr);
    counts = std::ranges::copy(tokens.counts, counts).out;
    table.look_up_all(tokens.cells(), ids.grow(tokens.lengths.size));
  });
}

// Shortens the lists that lie at the end of the ids, from `first` on.
void trim(std::span<int32_t> counts, int64_t limit, Scratch<int64_t>& ids, size_t first) {
  const int64_t* from = ids.data() + first;
  ids.size = first;
  for (int32_t& count : counts) {
    const int64_t kept = std::min<int64_t>(count, std::abs(limit));
    if (kept)
      std::memmove(ids.data() + ids.size, from + (limit < 0 ? count - kept : 0),
                   kept * sizeof(int64_t));
    from += count, ids.size += kept, count = int32_t(kept);
  }
}

}  // namespace

void write_dense(StepInput& input, float* out, int64_t stride) {
  const Step& step = input.step;
  if (step.kernel == Kernel::kDate) return write_dates(input, out, stride, nullptr);
  if (step.kernel == Kernel::kNumber) {
    const NumberColumn column(step.row<NumberPlan>(0), step.all<double>(1), step.columns[0].index);
    require(column.width() == step.width, "a number's width does not match its plan");
    return column.apply({input.numbers(), size_t(input.rows)}, input.first_row, out, stride);
  }
  int64_t ids[kTile];
  write_ids(input, ids);
  for (int64_t i = 0; i < input.rows; ++i, out += stride) {
    require(uint64_t(ids[i] - kMissingId) < uint64_t(step.width), "an id is out of range");
    std::fill_n(out, step.width, 0.0f);
    out[ids[i] - kMissingId] = 1;
  }
}

void write_ids(StepInput& input, int64_t* out) {
  const Step& step = input.step;
  if (step.kernel == Kernel::kDate) return write_dates(input, nullptr, 0, out);
  if (step.kernel == Kernel::kLookup) return input.look_up(step.table(), out);
  require(step.kernel == Kernel::kBin, "a step's kernel gives no id");
  const double* const values = input.numbers();
  for (int64_t i = 0; i < input.rows; ++i) out[i] = bin_id(step.all<double>(0), values[i]);
}

void write_lists(StepInput& input, int32_t* counts, Scratch<int64_t>& ids) {
  const Step& step = input.step;
  const size_t first = ids.size;
  if (step.kernel == Kernel::kText) {
    look_up_tokens(input, counts, ids);
  } else {
    require(step.kernel == Kernel::kList, "a step's kernel gives no list");
    input.look_up_lists(step.table(), counts, ids);
  }
  if (step.limit) trim({counts, size_t(input.rows)}, step.limit, ids, first);
}

}  // namespace pdp
