// Turns rows of an Arrow column into the packed forms that every op reads.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "kernels/arrow_column.h"
#include "kernels/cells.h"

namespace pdp {

// As pdp.ops.pack.Form.
enum class Form : int64_t { kNumber, kExact, kText, kTextList, kNumberList };

// Where a piece goes. Each form uses some of these.
struct Destination {
  int32_t* counts;
  char* bytes;
  int32_t* lengths;
  double* reals;
  int64_t* integers;
};

// If the items of these lists lie end to end, with none under a null, writes each list's number of
// items and returns where they begin and end.
std::optional<std::pair<int64_t, int64_t>> adjoining_items(const ArrowColumn& column, int64_t begin,
                                                           int64_t rows, int32_t* counts);

// A run of rows of one column. measure() finds its size, so that the caller can allocate, and
// fill() writes it. Both throw CellError.
class Piece {
 public:
  // `index` and `first_row` place the piece in messages. A null column is all missing.
  Piece(const ArrowColumn* column, int64_t begin, int64_t rows, Form form,
        std::string_view separator, int64_t index, int64_t first_row)
      : column_(column),
        begin_(begin),
        rows_(rows),
        form_(form),
        separator_(separator),
        index_(index),
        first_row_(first_row) {}

  void measure();
  void fill(const Destination& to);
  // In place of fill(), the text where it lies. Without lists, it needs room for a length per row.
  Cells cells(int32_t* lengths) const;
  const std::vector<int32_t>& counts() const { return counts_; }

  int64_t index() const { return index_; }
  int64_t rows() const { return rows_; }
  int64_t bytes() const { return bytes_; }
  // Cells of text or numbers: one per row, or the items of the lists.
  int64_t items() const { return items_; }

 private:
  template <class Visit>
  void each_row(Visit&& visit) const;
  bool borrow_text();
  char* make_room(size_t size);
  template <class Quick>
  void add_cells(const ArrowColumn& column, int64_t& row, int64_t end, Quick&& quick);
  void add_texts(const ArrowColumn& column, int64_t& row, int64_t end);
  bool add_adjoining_lists();
  void add_text(const std::optional<std::string_view>& text);
  int64_t add_list(int64_t row);
  void fill_numbers(double* out) const;
  void fill_integers(const double* reals, int64_t* out) const;

  const ArrowColumn* column_;
  int64_t begin_, rows_;
  Form form_;
  std::string_view separator_;
  int64_t index_, first_row_;

  int64_t bytes_ = 0, items_ = 0;
  // Text that Arrow already holds end to end is copied from there; all else is staged here.
  const char* borrowed_ = nullptr;
  std::unique_ptr<char[]> text_;
  int64_t text_room_ = 0;
  std::vector<int32_t> lengths_, counts_;
  std::vector<double> reals_;
};

}  // namespace pdp
