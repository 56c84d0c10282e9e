// Delimited text: where its rows end, and its cells column by column.
//
// A quote is special only at the start of a cell, after any spaces. Spaces around a cell are
// dropped, and those within quotes kept. A row ends at LF, CR or CRLF.
#pragma once

#include <memory>
#include <span>

#include "formats/reading.h"

namespace pdp::reading {

struct Dialect {
  char delimiter;
  char quote;  // 0 for none.
};

// The length of the longest start of `text` whose rows are whole, whatever follows `text`.
size_t csv_whole_rows(std::string_view text, Dialect dialect);

// The first rows that are not blank, however many cells they have, for detecting a file's layout.
struct CsvSample {
  Texts cells;
  // For each row: where it starts, where the next starts, and its cells, or 0 if a quote is broken.
  std::vector<int64_t> rows;
};
CsvSample csv_sample(std::string_view text, Dialect dialect, size_t most_rows);

// The cells of a block whose rows all have `width` cells, of which those from `used` on are empty.
class CsvIndex {
 public:
  CsvIndex(std::string_view text, Dialect dialect, size_t width, size_t used, bool skip_bad);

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
  // For each row, the start of each cell, then one more than the end of the last.
  std::unique_ptr<uint32_t[]> starts_;
};

}  // namespace pdp::reading
