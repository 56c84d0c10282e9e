// The parsers of CSV, JSON Lines and TFRecord blocks.
#include <limits>
#include <tuple>

#include "bindings/tensor.h"
#include "formats/csv.h"
#include "formats/number_marks.h"
#include "formats/records.h"

namespace pdp::reading {
namespace {

using Two = std::tuple<Tensor, Tensor>;
using Three = std::tuple<Tensor, Tensor, Tensor>;
using Four = std::tuple<Tensor, Tensor, Tensor, Tensor>;
using Eight = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor>;

constexpr size_t kMostOffset = std::numeric_limits<int32_t>::max();

struct FileBytes : Input<uint8_t> {
  explicit FileBytes(const Tensor& bytes) : Input(bytes, 1, "bytes") {
    require(size() <= kLongestBlock, "a block must not exceed 1 GiB");
  }

  std::string_view text() const { return {reinterpret_cast<const char*>(data()), size()}; }
};

struct CellsInput {
  CellsInput(const Tensor& bytes_tensor, const Tensor& offsets_tensor)
      : bytes(bytes_tensor), offsets(offsets_tensor, 1, "offsets"), cells{bytes.text(), offsets} {
    require(!offsets.empty() && offsets.front() >= 0 && size_t(offsets.back()) <= bytes.size() &&
                std::is_sorted(offsets.begin(), offsets.end()),
            "offsets must rise within the bytes");
  }

  FileBytes bytes;
  Input<int32_t> offsets;
  Cells cells;
};

Tensor numbers(std::initializer_list<size_t> values) {
  return tensor_of(std::vector<int64_t>(values.begin(), values.end()));
}

// The codes are the quote, the escape, the three flags, and then the delimiter's characters.
Dialect dialect_of(const Tensor& tensor) {
  const Input<uint8_t> codes(tensor, 1, "dialect");
  require(codes.size() > 5 && codes[1] <= uint8_t(Escape::kIfNeeded), "the dialect is malformed");
  const Dialect dialect{std::string(codes.begin() + 5, codes.end()),
                        char(codes[0]),
                        Escape(codes[1]),
                        codes[2] != 0,
                        codes[3] != 0,
                        codes[4] != 0};
  const auto usable = [](uint8_t c) { return c > 0 && c < 128 && c != '\n' && c != '\r'; };
  require(std::ranges::all_of(dialect.delimiter, usable) &&
              (!dialect.quote || usable(dialect.quote)) &&
              (dialect.delimiter + " \t").find(dialect.quote) == std::string::npos,
          "the delimiter and the quote must be distinct ASCII marks");
  return dialect;
}

Tensor csv_cut(const Tensor& bytes, const Tensor& dialect) {
  return numbers({csv_whole_rows(FileBytes(bytes).text(), dialect_of(dialect))});
}

Three csv_head(const Tensor& bytes, const Tensor& dialect, int64_t rows) {
  require(rows >= 0, "rows must not be negative");
  const CsvSample sample = csv_sample(FileBytes(bytes).text(), dialect_of(dialect), rows);
  return {tensor_of(sample.cells.bytes), tensor_of(sample.cells.offsets), tensor_of(sample.rows)};
}

// `header_lines` are the lines of CsvTable::headers, each with a LF at its end.
Four csv_block(const Tensor& bytes, const Tensor& wanted, const Tensor& dialect, int64_t width,
               int64_t used, const Tensor& header_lines, bool comments,
               const Tensor& numeric_columns, bool skip_bad) {
  const FileBytes block(bytes), headers(header_lines);
  const Input<int64_t> columns(wanted, 1, "columns"), numeric(numeric_columns, 1, "numeric");
  require(0 < used && used <= width && size_t(width) <= kMostColumns, "the width is out of range");
  const auto within = [&](int64_t at) { return at >= 0 && at < width; };
  require(std::ranges::all_of(columns, within) && std::ranges::all_of(numeric, within),
          "a column is out of range");
  CsvTable table{
      size_t(width), size_t(used), {}, comments && width > 1, {numeric.begin(), numeric.end()}};
  for (size_t at = 0, end; (end = headers.text().find('\n', at)) != std::string::npos;
       at = end + 1) {
    table.headers.push_back(headers.text().substr(at, end - at));
  }
  const CsvIndex index(block.text(), dialect_of(dialect), table, skip_bad);
  const std::vector<size_t> layout = index.layout(columns);
  require(layout.back() <= kMostOffset, "the result is too large");
  const int64_t count = int64_t(columns.size()), rows = int64_t(index.rows());
  Output<uint8_t> cells({int64_t(layout.back())}), validity({count, (rows + 7) / 8});
  Output<int32_t> offsets({count, rows + 1});
  index.gather(columns, layout, cells.data(), offsets.data(), validity.data());
  return {cells.tensor, offsets.tensor, validity.tensor, numbers({index.rows(), index.skipped()})};
}

Tensor has_number_marks(const Tensor& bytes, bool dots) {
  return numbers({may_have_marks(FileBytes(bytes).text(), dots)});
}

Tensor number_forms(const Tensor& bytes, const Tensor& offsets) {
  const CellsInput input(bytes, offsets);
  Output<uint8_t> forms({int64_t(input.cells.size())});
  for (size_t row = 0; row < forms.size(); ++row) forms[row] = uint8_t(style_of(input.cells[row]));
  return forms.tensor;
}

// A `read_decimal` of 0 asks for plain numbers.
Two settle_number_marks(const Tensor& bytes, const Tensor& offsets, int64_t decimal,
                        int64_t thousands, int64_t read_decimal, int64_t read_thousands) {
  require(!decimal || decimal == '.' || decimal == ',',
          "the decimal mark must be a point or a comma");
  require(thousands >= -1 && thousands < 128, "the thousands mark must be ASCII");
  const Marks read_with{char(read_decimal), char(read_thousands)};
  const Texts out = settled_numbers(CellsInput(bytes, offsets).cells, char(decimal), int(thousands),
                                    read_decimal ? std::optional(read_with) : std::nullopt);
  return {tensor_of(out.bytes), tensor_of(out.offsets)};
}

template <class T, class Part>
Tensor joined(const Records& records, Part part) {
  size_t size = 0;
  for (const auto& column : records.columns) size += part(column).size();
  Output<T> out({int64_t(size)});
  T* end = out.data();
  for (const auto& column : records.columns) end = std::ranges::copy(part(column), end).out;
  return out.tensor;
}

template <void (*read)(std::string_view, bool, Records&)>
Eight record_block(const Tensor& bytes, const Tensor& name_bytes, const Tensor& name_offsets,
                   bool skip_bad) {
  const CellsInput names(name_bytes, name_offsets);
  std::vector<std::string_view> wanted;
  for (size_t i = 0; i < names.cells.size(); ++i) wanted.push_back(names.cells[i]);
  Records records(wanted);
  read(FileBytes(bytes).text(), skip_bad, records);

  std::vector<int64_t> summary{int64_t(records.rows), int64_t(records.skipped)};
  for (const auto& column : records.columns) {
    require(column.items.bytes.size() <= kMostOffset, "the result is too large");
    summary.insert(summary.end(), {column.kinds, int64_t(column.valid.size())});
  }
  Texts keys;
  std::vector<uint8_t> many;
  for (const Records::Key* key : records.listed) keys.add(key->name), many.push_back(key->many);
  return {joined<uint8_t>(records, [](auto& column) -> auto& { return column.items.bytes; }),
          joined<int32_t>(records, [](auto& column) -> auto& { return column.items.offsets; }),
          joined<uint8_t>(records, [](auto& column) -> auto& { return column.valid; }),
          joined<int32_t>(records, [](auto& column) -> auto& { return column.lengths; }),
          tensor_of(summary),
          tensor_of(keys.bytes),
          tensor_of(keys.offsets),
          tensor_of(many)};
}

Tensor json_lines(const Tensor& bytes) {
  const FileBytes block(bytes);
  Output<uint8_t> lines({int64_t(block.size())});
  json_as_lines(block.text(), reinterpret_cast<char*>(lines.data()));
  return lines.tensor;
}

Tensor tfrecord_cut(const Tensor& bytes) {
  return numbers({tfrecord_whole_records(FileBytes(bytes).text())});
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(pdp, m) {
  m.def("csv_cut(Tensor bytes, Tensor dialect) -> Tensor");
  m.def("csv_head(Tensor bytes, Tensor dialect, int rows) -> (Tensor, Tensor, Tensor)");
  m.def(
      "csv_block(Tensor bytes, Tensor columns, Tensor dialect, int width, int used, "
      "Tensor headers, bool comments, Tensor numeric, bool skip_bad) -> (Tensor, Tensor, Tensor, "
      "Tensor)");
  m.def("has_number_marks(Tensor bytes, bool dots) -> Tensor");
  m.def("number_forms(Tensor bytes, Tensor offsets) -> Tensor");
  m.def(
      "settle_number_marks(Tensor bytes, Tensor offsets, int decimal, int thousands, int "
      "read_decimal, int read_thousands) -> "
      "(Tensor, Tensor)");
  m.def(
      "json_block(Tensor bytes, Tensor name_bytes, Tensor name_offsets, bool skip_bad) -> "
      "(Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)");
  m.def("json_lines(Tensor bytes) -> Tensor");
  m.def("tfrecord_cut(Tensor bytes) -> Tensor");
  m.def(
      "tfrecord_block(Tensor bytes, Tensor name_bytes, Tensor name_offsets, bool skip_bad) -> "
      "(Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(pdp, CPU, m) {
  m.impl("csv_cut", PDP_BOX(&csv_cut));
  m.impl("csv_head", PDP_BOX(&csv_head));
  m.impl("csv_block", PDP_BOX(&csv_block));
  m.impl("has_number_marks", PDP_BOX(&has_number_marks));
  m.impl("number_forms", PDP_BOX(&number_forms));
  m.impl("settle_number_marks", PDP_BOX(&settle_number_marks));
  m.impl("json_block", PDP_BOX(&record_block<read_json_lines>));
  m.impl("json_lines", PDP_BOX(&json_lines));
  m.impl("tfrecord_cut", PDP_BOX(&tfrecord_cut));
  m.impl("tfrecord_block", PDP_BOX(&record_block<read_tfrecords>));
}

}  // namespace pdp::reading
