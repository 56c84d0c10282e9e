// Cutting delimited text into blocks must not change its cells, wherever the cut falls.
#include "formats/csv.h"

#include "driver.h"

using namespace pdp::reading;

std::vector<std::string> seeds() {
  return {"1,2,3\n4,5,6\n",
          "a, \"b,\"\"c\"\"\" ,\r\n\"x\r\ny\",,z\r\n,,\r\n\n",
          "\"\",\"\",\"\"\r1,\"2,3\r",
          "5\" nail,\t,\"a cell of more than sixteen bytes\"\n\"a\"b,c,d\n\x1a",
          "x;y;z\n\"\"\n",
          "a::\"b\\\"c\":::=\"d\"\n  1  NA \"3 4\" \n# x,1,2\nx,y,z\na\\,b,\\N,c\\\nd\n"};
}

struct Table {
  std::vector<std::string> cells;
  size_t skipped = 0;

  bool operator==(const Table&) const = default;

  void add(std::string_view block, const Dialect& dialect, const CsvTable& table) {
    const fuzz::Exact exact(block);
    const CsvIndex index(exact.text, dialect, table, true);
    const std::vector<int64_t> columns{int64_t(table.width) - 1, 0, int64_t(table.width) / 2};
    const auto layout = index.layout(columns);
    const size_t rows = index.rows(), bitmap = (rows + 7) / 8;
    std::vector<uint8_t> bytes(layout.back()), validity(3 * bitmap);
    std::vector<int32_t> offsets(3 * (rows + 1));
    index.gather(columns, layout, bytes.data(), offsets.data(), validity.data());
    for (size_t row = 0; row < rows; ++row) {
      for (size_t i = 0; i < 3; ++i) {
        const int32_t* at = &offsets[i * (rows + 1) + row];
        fuzz::expect(at[0] <= at[1] && size_t(at[1]) < layout[i + 1], "cells stay in their column");
        fuzz::expect((validity[i * bitmap + row / 8] >> row % 8 & 1) == (at[0] < at[1]),
                     "just the empty cells are null");
        cells.emplace_back(bytes.begin() + at[0], bytes.begin() + at[1]);
      }
    }
    skipped += index.skipped();
  }
};

void check(std::string_view input) {
  const size_t choice = std::hash<std::string_view>()(input);
  const size_t style = choice >> 32;
  const char* const delimiters[] = {",", ",", ",", "::", ";", "\t", " ", "  "};
  const Dialect dialect{delimiters[choice % 8], choice / 8 % 8 ? '"' : '\0',
                        Escape(style % 4),      choice % 8 >= 6 && style / 4 % 2,
                        style / 8 % 4 == 0,     style / 32 % 2 == 0};
  const size_t width = choice / 64 % 4 ? 3 : 1,
               used = width > 1 && choice / 256 % 4 == 0 ? 2 : width;
  const CsvTable table{width, used, {"x,y,z"}, width > 1, {width / 2}};
  Table whole, pieces;
  try {
    whole.add(input, dialect, table);
  } catch (const pdp::CellError&) {
    return;  // An ambiguous row is never skipped.
  }
  const size_t seen = choice / 1024 % (input.size() + 1);
  const size_t cut = csv_whole_rows(fuzz::Exact(input.substr(0, seen)).text, dialect);
  fuzz::expect(cut <= seen, "the cut is within the text");
  pieces.add(input.substr(0, cut), dialect, table);
  pieces.add(input.substr(cut), dialect, table);
  fuzz::expect(whole == pieces, "the cut changes nothing");

  csv_sample(input, dialect, 20);
  bool refused = false;
  try {
    CsvIndex(input, dialect, table, false);
  } catch (const pdp::CellError& error) {
    refused = size_t(error.row) < input.size();
  }
  fuzz::expect(refused == (whole.skipped > 0), "just the rows that are skipped are refused");
}
