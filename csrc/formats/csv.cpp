#include "formats/csv.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#if defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "base/platform.h"

namespace pdp::reading {
namespace {

constexpr size_t kWindow = 64;
constexpr size_t kTile = 128;  // Rows whose text stays in cache while each column takes its turn.
constexpr size_t kShortCell = 16;

// A bit for each of 64 bytes that is a, b, LF or CR.
PDP_INLINE uint64_t find_marks(const char* bytes, char a, char b) {
  uint64_t marks = 0;
#if defined(__SSE2__)
  for (size_t i = 0; i < kWindow; i += 16) {
    const __m128i part = _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes + i));
    const auto is = [&](char c) { return _mm_cmpeq_epi8(part, _mm_set1_epi8(c)); };
    const __m128i any = _mm_or_si128(_mm_or_si128(is(a), is(b)), _mm_or_si128(is('\n'), is('\r')));
    marks |= uint64_t(_mm_movemask_epi8(any)) << i;
  }
#elif defined(__aarch64__)
  const uint8x16_t weights = vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
  for (size_t i = 0; i < kWindow; i += 16) {
    const uint8x16_t part = vld1q_u8(reinterpret_cast<const uint8_t*>(bytes + i));
    const auto is = [&](char c) { return vceqq_u8(part, vdupq_n_u8(uint8_t(c))); };
    const uint8x16_t any = vorrq_u8(vorrq_u8(is(a), is(b)), vorrq_u8(is('\n'), is('\r')));
    const uint8x16_t bits = vandq_u8(any, weights);
    marks |= uint64_t(vaddv_u8(vget_low_u8(bits)) | vaddv_u8(vget_high_u8(bits)) << 8) << i;
  }
#else
  for (size_t i = 0; i < kWindow; ++i) {
    const char c = bytes[i];
    marks |= uint64_t(c == a || c == b || c == '\n' || c == '\r') << i;
  }
#endif
  return marks;
}

bool is_padding(char c, Dialect dialect) {
  return (c == ' ' || c == '\t') && c != dialect.delimiter;
}

bool is_line_end(char c) { return c == '\n' || c == '\r'; }

struct Row {
  size_t begin = 0;
  size_t end = 0;  // Of its last cell.
  size_t cells = 0;
  bool broken = false;  // The quote at `quote` does not close at the end of a cell.
  size_t quote = 0;
  bool open_ended = false;  // More text after this block could change the row.
};

class Scanner {
 public:
  Scanner(std::string_view text, Dialect dialect)
      : text_(text), dialect_(dialect), quote_(dialect.quote ? dialect.quote : '\n') {
    seek(0);
  }

  bool done() const { return position_ >= text_.size(); }
  size_t position() const { return position_; }

  // Passes one row, and writes the starts of its first cells as CsvIndex keeps them.
  PDP_INLINE Row next(uint32_t* starts, size_t room) {
    const size_t size = text_.size();
    const char* const text = text_.data();
    const char delimiter = dialect_.delimiter;
    Cursor cursor = cursor_;
    Row row{.begin = position_};
    size_t cell = position_, cells = 0, at;
    for (;;) {
      at = advance(cursor);
      if (at < size && text[at] == delimiter) [[likely]] {
        if (cells < room) starts[cells] = uint32_t(cell);
        ++cells, cell = at + 1;
      } else if (at == size || is_line_end(text[at])) {
        break;
      } else if (opens_cell(cell, at) && !pass_quoted(cursor, at, row.open_ended)) {
        // Only the line of the quote is given up, so that skipping loses no good rows.
        row.broken = true, row.quote = at;
        at = std::min(text_.find_first_of("\r\n", at), size);
        seek(std::min(at + 1, size));
        cursor = cursor_;
        break;
      }
    }
    if (cells < room) starts[cells] = uint32_t(cell);
    if (++cells < room) starts[cells] = uint32_t(at + 1);
    row.end = at, row.cells = cells;
    row.open_ended |= at == size || (at + 1 == size && text[at] == '\r');
    if (at + 1 < size && text[at] == '\r' && text[at + 1] == '\n') at = advance(cursor);
    position_ = std::min(at + 1, size);
    cursor_ = cursor;
    return row;
  }

 private:
  struct Cursor {
    size_t base;
    uint64_t marks;
  };

  PDP_INLINE uint64_t window(size_t base) const {
    const size_t left = text_.size() - base;
    if (left >= kWindow) [[likely]] {
      return find_marks(text_.data() + base, dialect_.delimiter, quote_);
    }
    char last[kWindow] = {};
    std::copy_n(text_.data() + base, left, last);
    return find_marks(last, dialect_.delimiter, quote_);
  }

  void seek(size_t position) { cursor_ = {position, window(position)}; }

  // The position of the next delimiter, quote or line end, or else the text's size.
  PDP_INLINE size_t advance(Cursor& cursor) const {
    while (!cursor.marks) {
      if (cursor.base + kWindow >= text_.size()) return text_.size();
      cursor.base += kWindow;
      cursor.marks = window(cursor.base);
    }
    const size_t at = cursor.base + std::countr_zero(cursor.marks);
    cursor.marks &= cursor.marks - 1;
    return at;
  }

  PDP_INLINE bool opens_cell(size_t cell, size_t quote) const {
    while (quote > cell && is_padding(text_[quote - 1], dialect_)) --quote;
    return quote == cell;
  }

  PDP_INLINE bool pass_quoted(Cursor& cursor, size_t open, bool& open_ended) const {
    const size_t size = text_.size();
    for (;;) {
      size_t at = advance(cursor);
      if (at - open > kLongestRow) return false;
      if (at == size) return open_ended = true, false;
      if (text_[at] != quote_) continue;
      if (++at < size && text_[at] == quote_) {
        advance(cursor);
        continue;
      }
      while (at < size && is_padding(text_[at], dialect_)) ++at;
      return at == size || text_[at] == dialect_.delimiter || is_line_end(text_[at]);
    }
  }

  std::string_view text_;
  Dialect dialect_;
  char quote_;
  size_t position_ = 0;
  Cursor cursor_;
};

// Writes the cell without its padding and quotes, and returns its length.
size_t clean_cell(std::string_view cell, Dialect dialect, uint8_t* out) {
  while (!cell.empty() && is_padding(cell.front(), dialect)) cell.remove_prefix(1);
  while (!cell.empty() && is_padding(cell.back(), dialect)) cell.remove_suffix(1);
  if (cell.size() < 2 || !dialect.quote || cell.front() != dialect.quote) {
    return std::copy(cell.begin(), cell.end(), out) - out;
  }
  cell = cell.substr(1, cell.size() - 2);
  uint8_t* end = out;
  for (size_t at; (at = cell.find(dialect.quote)) != cell.npos;) {
    end = std::copy_n(cell.data(), at + 1, end);
    cell.remove_prefix(std::min(at + 2, cell.size()));
  }
  return std::copy(cell.begin(), cell.end(), end) - out;
}

// Whether every cell is empty. DOS programs end a file with Ctrl-Z.
bool is_blank(std::string_view row, Dialect dialect) {
  for (size_t i = 0; i < row.size(); ++i) {
    const char c = row[i];
    if (c == dialect.quote && c) {
      if (row.substr(++i, 1) != std::string_view(&c, 1)) return false;
      if (row.substr(i + 1, 1) == std::string_view(&c, 1)) return false;
    } else if (c != dialect.delimiter && c != ' ' && c != '\t' && c != '\x1a') {
      return false;
    }
  }
  return true;
}

std::string_view line_of(std::string_view text, const Row& row) {
  return text.substr(row.begin, row.end - row.begin);
}

[[noreturn]] void fail_row(std::string_view text, const Row& row, size_t width, size_t used) {
  if (row.broken) {
    fail_at(row.quote, "the quote that opens " +
                           pdp::quoted(text.substr(row.quote, row.end - row.quote)) +
                           " is not closed at the end of a cell. Double the quotes within a cell, "
                           "or set quote='' if this file uses none");
  }
  fail_at(row.begin,
          "the row has " + std::to_string(row.cells) + " cell" + (row.cells == 1 ? "" : "s") +
              " where " + std::to_string(row.cells == width ? used : width) + " are expected: " +
              pdp::quoted(line_of(text, row)) + ". Mend the row, or check delimiter and skip_rows");
}

}  // namespace

size_t csv_whole_rows(std::string_view text, Dialect dialect) {
  if (!dialect.quote || text.find(dialect.quote) == text.npos) {
    if (text.ends_with('\r')) text.remove_suffix(1);  // Its LF may follow.
    return text.find_last_of("\r\n") + 1;
  }
  for (Scanner scanner(text, dialect); !scanner.done();) {
    if (const Row row = scanner.next(nullptr, 0); row.open_ended) return row.begin;
  }
  return text.size();
}

CsvSample csv_sample(std::string_view text, Dialect dialect, size_t most_rows) {
  CsvSample sample;
  auto& bytes = sample.cells.bytes;
  // One cell more than the limit lets the caller see that it was passed.
  std::vector<uint32_t> starts(std::min(kMostColumns, text.size()) + 2);
  for (Scanner scanner(text, dialect); !scanner.done() && sample.rows.size() / 3 < most_rows;) {
    const Row row = scanner.next(starts.data(), starts.size());
    if (!row.broken && is_blank(line_of(text, row), dialect)) continue;
    const size_t cells = row.broken ? 0 : std::min(row.cells, starts.size() - 1);
    for (size_t i = 0; i < cells; ++i) {
      const auto cell = text.substr(starts[i], starts[i + 1] - 1 - starts[i]);
      const size_t size = bytes.size();
      bytes.resize(size + cell.size());
      bytes.resize(size + clean_cell(cell, dialect, bytes.data() + size));
      sample.cells.finish();
    }
    sample.rows.insert(sample.rows.end(),
                       {int64_t(row.begin), int64_t(scanner.position()), int64_t(cells)});
  }
  return sample;
}

CsvIndex::CsvIndex(std::string_view text, Dialect dialect, size_t width, size_t used, bool skip_bad)
    : text_(text), dialect_(dialect), stride_(width + 1) {
  size_t capacity = 0;
  for (Scanner scanner(text, dialect); !scanner.done();) {
    if (rows_ == capacity) {
      // Room for the rest at the density so far, so that this is seldom repeated.
      const size_t expected = rows_ * text.size() / std::max<size_t>(scanner.position(), 1);
      capacity = std::max(rows_ + expected / 8 + 1, expected + expected / 8);
      if (rows_ == 0) capacity = 4096 / stride_ + 1;
      auto larger = std::make_unique_for_overwrite<uint32_t[]>(capacity * stride_);
      std::copy_n(starts_.get(), rows_ * stride_, larger.get());
      starts_ = std::move(larger);
    }
    uint32_t* const starts = starts_.get() + rows_ * stride_;
    const Row row = scanner.next(starts, stride_);
    const std::string_view line = line_of(text, row);
    if (line.size() > kLongestRow)
      fail_at(row.begin, "the row is longer than 64 MiB, the limit", true);
    // In a file of one column, "" is the only way to write a missing value.
    if (!row.broken && is_blank(line, dialect) &&
        (width > 1 || row.cells > 1 || !dialect.quote || line.find(dialect.quote) == line.npos)) {
      continue;
    }
    if (!row.broken && row.cells == width &&
        (used == width || is_blank(line.substr(starts[used] - row.begin), dialect))) {
      ++rows_;
    } else if (skip_bad) {
      ++skipped_;
    } else {
      fail_row(text, row, width, used);
    }
  }
}

std::vector<size_t> CsvIndex::layout(std::span<const int64_t> columns) const {
  // The differences of these sums are exact, though the sums wrap.
  std::vector<uint32_t> sums(columns.empty() ? 0 : stride_);
  for (size_t row = 0; row < rows_; ++row) {
    const uint32_t* starts = starts_.get() + row * stride_;
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += starts[i];
  }
  std::vector<size_t> layout{0};
  for (const int64_t column : columns) {
    const size_t bytes = uint32_t(sums[column + 1] - sums[column]) - rows_;
    layout.push_back(layout.back() + bytes + kShortCell);
  }
  return layout;
}

void CsvIndex::gather(std::span<const int64_t> columns, std::span<const size_t> layout,
                      uint8_t* bytes, int32_t* offsets, uint8_t* validity) const {
  std::array<bool, 256> special{};
  for (const char c : {' ', '\t', dialect_.quote}) special[uint8_t(c)] = c != dialect_.delimiter;
  const auto* const text = reinterpret_cast<const uint8_t*>(text_.data());
  const size_t size = text_.size(), stride = stride_, rows = rows_;
  for (size_t i = 0; i < columns.size(); ++i) offsets[i * (rows + 1)] = int32_t(layout[i]);

  for (size_t first = 0; first < rows; first += kTile) {
    const size_t last = std::min(first + kTile, rows);
    for (size_t i = 0; i < columns.size(); ++i) {
      int32_t* const ends = offsets + i * (rows + 1) + 1;
      const uint32_t* starts = starts_.get() + first * stride + columns[i];
      uint8_t* const bitmap = validity + i * ((rows + 7) / 8);
      size_t end = size_t((ends - 1)[first]);
      for (size_t row = first; row < last;) {
        const size_t byte = row / 8, count = std::min<size_t>(8, last - row);
        unsigned bits = 0;
        for (size_t bit = 0; bit < count; ++bit, ++row, starts += stride) {
          const size_t start = starts[0];
          size_t length = starts[1] - 1 - start;
          // A copy of fixed size needs no branch on the length; the next cell overwrites the rest.
          if (length <= kShortCell && start + kShortCell <= size &&
              !(special[text[start]] | special[text[start + length - (length != 0)]])) [[likely]] {
            std::memcpy(bytes + end, text + start, kShortCell);
          } else {
            length = clean_cell(text_.substr(start, length), dialect_, bytes + end);
          }
          ends[row] = int32_t(end += length);
          bits |= unsigned(length != 0) << bit;
        }
        bitmap[byte] = uint8_t(bits);
      }
    }
  }
  for (size_t i = 0; i < columns.size(); ++i) {
    std::fill(bytes + offsets[i * (rows + 1) + rows], bytes + layout[i + 1], 0);
  }
}

}  // namespace pdp::reading
