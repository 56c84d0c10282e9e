#include "kernels/arrow_table.h"

#include "kernels/errors.h"

namespace pdp {

ArrowTable::ArrowTable(ArrowArrayStream& stream) {
  const auto check = [&](int code) {
    const char* message = code ? stream.get_last_error(&stream) : nullptr;
    if (code) throw std::runtime_error(message ? message : "the Arrow stream failed");
  };
  check(stream.get_schema(&stream, &schema_));
  require(std::string_view(schema_.format) == "+s", "the Arrow stream does not hold a table");
  while (check(stream.get_next(&stream, &batches_.emplace_back())), batches_.back().release) {
    const ArrowArray& batch = batches_.back();
    runs_.push_back({&batch, batch.offset, batch.length, rows_});
    rows_ += batch.length;
  }
  positions_.reserve(2 * schema_.n_children);
  for (int64_t i = 0; i < schema_.n_children; ++i) positions_.emplace(schema_.children[i]->name, i);
}

const ArrowColumn* ArrowTable::column(const Run& run, std::string_view name, int64_t index) try {
  const auto found = positions_.find(name);
  if (found == positions_.end()) return nullptr;
  const ArrowColumn& column =
      columns_.emplace_back(*schema_.children[found->second], *run.batch->children[found->second]);
  if (column.size() < run.begin + run.rows) ArrowColumn::damaged();
  return &column;
} catch (const BadCell& bad) {
  throw CellError(index, run.first_row, bad.problem);
}

}  // namespace pdp
