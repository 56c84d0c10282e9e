// A tile of Arrow columns as the input of a step.
#pragma once

#include <optional>

#include "kernels/pack.h"
#include "kernels/steps.h"

namespace pdp {

// A step's columns in one record batch.
struct StepColumns {
  const ArrowColumn* columns[2] = {};
  // If the first is a dictionary that is worth looking up once, the id of each of its values.
  std::vector<int64_t> coded;
};

// Looks up cells [begin, begin + count) of a column, of which there may be any number. Returns
// false if one is bad.
bool look_up_cells(const Table& table, const ArrowColumn& column, int64_t begin, int64_t count,
                   int64_t* ids);

class ArrowInput final : public StepInput {
 public:
  // `begin` is the first row's index within the columns.
  ArrowInput(const Step& step, const StepColumns& source, int64_t begin, int64_t first_row,
             int64_t rows)
      : StepInput(step, first_row, rows), source_(source), begin_(begin) {}

  const double* numbers() override;
  Cells text(int64_t column) override;
  void look_up(const Table& table, int64_t* ids) override;
  void look_up_lists(const Table& table, int32_t* counts, Scratch<int64_t>& ids) override;

 private:
  Piece& measured(Form form, int64_t column = 0);
  bool look_up_codes(int64_t* ids) const;

  const StepColumns& source_;
  const int64_t begin_;
  std::optional<Piece> piece_;
  double numbers_[kTile];
  int32_t lengths_[kTile];
};

}  // namespace pdp
