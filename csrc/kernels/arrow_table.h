// The record batches of an Arrow stream, held for as long as kernels read them.
#pragma once

#include <deque>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kernels/arrow_column.h"

namespace pdp {

class ArrowTable {
 public:
  // The rows of one record batch.
  struct Run {
    const ArrowArray* batch;
    int64_t begin;  // within its columns
    int64_t rows, first_row;
  };

  explicit ArrowTable(ArrowArrayStream& stream);

  int64_t rows() const { return rows_; }
  const std::vector<Run>& runs() const { return runs_; }

  // Null if the table lacks the column. Throws CellError, which calls the column `index`.
  const ArrowColumn* column(const Run& run, std::string_view name, int64_t index);

 private:
  Owned<ArrowSchema> schema_;
  std::deque<Owned<ArrowArray>> batches_;
  std::deque<ArrowColumn> columns_;
  std::unordered_map<std::string_view, int64_t> positions_;
  std::vector<Run> runs_;
  int64_t rows_ = 0;
};

}  // namespace pdp
