// Features that go from raw cells to their place in a batch in one go, with no packed tensors
// between. A step runs the same kernels as its feature's operators, on a tile of rows.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "kernels/errors.h"
#include "kernels/scratch.h"
#include "kernels/table.h"

namespace pdp {

// These four are as pdp.ops.program has them.

enum class Kernel : int64_t { kNumber, kBin, kLookup, kList, kText, kDate };
enum class Target : int64_t { kDense, kIds, kJagged };

struct Step {
  struct Column {
    const char *name, *separator;
    void* key;      // the name as a Python object
    int64_t index;  // what errors call it
  };
  struct Bytes {
    const void* data;
    size_t size;
  };

  Kernel kernel;
  Target target;
  int64_t place, width;  // the columns that it fills, or the number of its list
  int64_t limit;         // keeps the first so many items, the last if negative, or all for 0
  int64_t column_count;
  Column columns[2];
  Bytes fitted[5];

  template <class T>
  std::span<const T> all(int index) const {
    return {static_cast<const T*>(fitted[index].data), fitted[index].size / sizeof(T)};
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

// The steps are ordered by target, and then by place.
struct Program {
  const Step* first_step;
  int64_t step_count, dense_width, id_width, lists;

  std::span<const Step> steps() const { return {first_step, size_t(step_count)}; }
};

// Up to kTile rows of a step's columns. What a call returns lasts until the next call.
class StepInput {
 public:
  StepInput(const Step& step, int64_t first_row, int64_t rows)
      : step(step), first_row(first_row), rows(rows) {}

  virtual const double* numbers() = 0;
  virtual Cells text(int64_t column) = 0;
  virtual void look_up(const Table& table, int64_t* ids) { table.look_up(text(0), ids); }
  // Writes each row's number of items, and appends their ids.
  virtual void look_up_lists(const Table& table, int32_t* counts, Scratch<int64_t>& ids) = 0;

  const Step& step;
  const int64_t first_row, rows;

 protected:
  ~StepInput() = default;
};

// One for each target. They throw CellError.
void write_dense(StepInput& input, float* out, int64_t stride);
void write_ids(StepInput& input, int64_t* out);
void write_lists(StepInput& input, int32_t* counts, Scratch<int64_t>& ids);

}  // namespace pdp
