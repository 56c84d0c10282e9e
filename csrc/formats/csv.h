// Delimited text: where its rows end, and its cells column by column.
//
// A quote is special only at the start of a cell, after any spaces. Spaces around a cell are
// dropped, and those within quotes kept. A row ends at LF, CR or CRLF.
#pragma once

#include <memory>
#include <span>

#include "formats/dialect.h"
#include "formats/reading.h"

namespace pdp::reading {

// What the rows below the header look like.
struct CsvTable {
  size_t width;  // The cells of a row.
  size_t used;   // Those from here on are empty.
  // Lines that are not data wherever they come, such as the header, which joined files repeat.
  std::vector<std::string_view> headers = {};
  // Whether a line that starts with # may be a comment, and the columns of numbers, where a word
  // shows that it is one.
  bool comments = false;
  std::vector<size_t> numeric = {};
};

// Returns the offset just past the last complete row in `text`.
size_t csv_whole_rows(std::string_view text, const Dialect& dialect);

// The first rows that are not blank, however many cells they have, for detecting a file's layout.
struct CsvSample {
  Texts cells;
  // For each row: where it starts, where the next starts, and its cells, or 0 if a quote is broken.
  std::vector<int64_t> rows;
};
CsvSample csv_sample(std::string_view text, const Dialect& dialect, size_t most_rows);

// The cells of a block. Blank lines are passed over, and a row of only delimiters is a row.
class CsvIndex {
 public:
  CsvIndex(std::string_view text, const Dialect& dialect, const CsvTable& table, bool skip_bad);

  size_t rows() const { return rows_; }
  size_t skipped() const { return skipped_; }

  // Where each of these columns starts in the output of `gather`, then the size that it needs.
  std::vector<size_t> layout(std::span<const int64_t> columns) const;

  // For each column, writes rows() + 1 offsets into `bytes`, and a validity bitmap of whole bytes.
  void gather(std::span<const int64_t> columns, std::span<const size_t> layout, uint8_t* bytes,
              int32_t* offsets, uint8_t* validity) const;

 private:
  std::string_view text_;
  Dialect dialect_;
  size_t stride_;
  size_t rows_ = 0;
  size_t skipped_ = 0;
  // For each row, the start of each cell, then where one more cell would start.
  std::unique_ptr<uint32_t[]> starts_;
};

}  // namespace pdp::reading
