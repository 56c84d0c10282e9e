#include "formats/csv.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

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

bool is_line_end(char c) { return c == '\n' || c == '\r'; }

struct Row {
  size_t begin = 0;
  size_t end = 0;  // Of its last cell.
  size_t cells = 0;
  bool broken = false;  // The quote at `quote` does not close at the end of a cell.
  size_t quote = 0;
  bool multiline = false;   // The cell that `quote` opens has a line break.
  bool open_ended = false;  // More text after this block could change the row.
};

class Scanner {
 public:
  Scanner(std::string_view text, const Dialect& dialect)
      : text_(text),
        dialect_(dialect),
        delimiter_(dialect.delimiter[0]),
        quote_(dialect.quote ? dialect.quote : '\n'),
        is_simple_(dialect.delimiter.size() == 1 && !dialect.aligned &&
                   dialect.escape != Escape::kAll) {
    seek(0);
  }

  bool done() const { return position_ >= text_.size(); }
  size_t position() const { return position_; }

  // Passes one row, and writes the starts of its first cells as CsvIndex keeps them.
  PDP_INLINE Row next(uint32_t* starts, size_t room) {
    const size_t size = text_.size();
    const char* const text = text_.data();
    const int delimiter = is_simple_ ? delimiter_ : 256;  // No byte is 256.
    const size_t gap = dialect_.delimiter.size();
    Cursor cursor = cursor_;
    Row row{.begin = position_};
    size_t cell = position_, cells = 0, at;
    for (;;) {
      at = advance(cursor);
      if (at < size && text[at] == delimiter) [[likely]] {
        if (cells < room) starts[cells] = uint32_t(cell);
        ++cells, cell = at + 1;
      } else if (at == size) {
        break;
      } else if (at == cell && pass_plainly_quoted(cursor, at)) {
        continue;
      } else if (!is_simple_ && (at < cell || is_escaped(at))) {
        continue;
      } else if (is_line_end(text[at])) {
        break;
      } else if (text[at] == delimiter_) {
        if (!ends_cell(cell, at, cells == 0)) continue;
        if (cells < room) starts[cells] = uint32_t(cell);
        ++cells, cell = at + gap;
      } else if (opens_cell(cell, at) && !pass_quoted(cursor, at, row)) {
        // Only the line of the quote is given up, so that skipping loses no good rows.
        row.broken = !dialect_.loose_quotes, row.quote = at, row.multiline = false;
        if (row.broken) at = std::min(text_.find_first_of("\r\n", at), size);
        seek(std::min(at + 1, size));
        cursor = cursor_;
        if (row.broken) break;
      }
    }
    if (cells < room) starts[cells] = uint32_t(cell);
    if (++cells < room) starts[cells] = uint32_t(at + gap);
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
      return find_marks(text_.data() + base, delimiter_, quote_);
    }
    char last[kWindow] = {};
    std::copy_n(text_.data() + base, left, last);
    return find_marks(last, delimiter_, quote_);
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

  bool is_escaped(size_t at) const {
    return dialect_.escape == Escape::kAll && follows_backslash(text_, at);
  }

  // Whether a delimiter that is more than one plain character starts here.
  bool ends_cell(size_t cell, size_t at, bool is_first) const {
    if (!text_.substr(at).starts_with(dialect_.delimiter)) return false;
    if (!dialect_.aligned) return true;
    // Of a run of spaces the last ones count, unless the run starts or ends the line.
    const size_t next = at + dialect_.delimiter.size();
    return next < text_.size() && text_[next] != ' ' && !is_line_end(text_[next]) &&
           !(is_first && opens_cell(cell, at));
  }

  PDP_INLINE bool opens_cell(size_t cell, size_t quote) const {
    while (quote > cell && dialect_.is_padding(text_[quote - 1])) --quote;
    return quote == cell;
  }

  // Whether only padding lies between this position and the end of a cell.
  PDP_INLINE bool closes_cell(size_t at, Row& row) const {
    for (; at < text_.size() && !is_line_end(text_[at]); ++at) {
      if (text_[at] == delimiter_ &&
          (is_simple_ || text_.substr(at).starts_with(dialect_.delimiter))) {
        return true;
      }
      if (!dialect_.is_padding(text_[at])) {
        return row.open_ended |= text_.size() - at < dialect_.delimiter.size(), false;
      }
    }
    return true;
  }

  // Passes the usual quoted cell, which has no mark within and a delimiter right behind.
  PDP_INLINE bool pass_plainly_quoted(Cursor& cursor, size_t open) const {
    if (!is_simple_ || text_[open] != dialect_.quote) return false;
    Cursor ahead = cursor;
    const size_t at = advance(ahead);
    if (at + 1 >= text_.size() || text_[at] != quote_ || text_[at + 1] != delimiter_ ||
        text_[at - 1] == '\\') {
      return false;
    }
    return cursor = ahead, true;
  }

  PDP_INLINE bool pass_quoted(Cursor& cursor, size_t open, Row& row) const {
    const size_t size = text_.size();
    for (Escape escape = dialect_.escape;;) {
      const size_t at = advance(cursor);
      if (at - open > kLongestRow) return false;
      if (at == size) return row.open_ended = true, false;
      if (text_[at] != quote_) {
        if (text_[at] != delimiter_) row.multiline = true, row.quote = open;
        continue;
      }
      const bool doubled = at + 1 < size && text_[at + 1] == quote_;
      if (text_[at - 1] == '\\' && escape != Escape::kNone && follows_backslash(text_, at)) {
        if (escape == Escape::kIfNeeded && !doubled && !closes_cell(at + 1, row)) {
          escape = Escape::kQuoted;
        }
        if (escape != Escape::kIfNeeded) continue;
      }
      if (!doubled) return closes_cell(at + 1, row);
      if (escape == Escape::kIfNeeded) escape = Escape::kNone;
      advance(cursor);
    }
  }

  std::string_view text_;
  const Dialect& dialect_;
  char delimiter_;  // Its first character.
  char quote_;
  bool is_simple_;  // Whether that character always ends a cell outside quotes.
  size_t position_ = 0;
  Cursor cursor_;
};

// Whether every cell is empty. DOS programs end a file with Ctrl-Z.
bool is_blank(std::string_view row, const Dialect& dialect) {
  for (size_t i = 0; i < row.size(); ++i) {
    const char c = row[i];
    if (c == dialect.quote && c) {
      if (row.substr(++i, 1) != std::string_view(&c, 1)) return false;
      if (row.substr(i + 1, 1) == std::string_view(&c, 1)) return false;
    } else if (c != ' ' && c != '\t' && c != '\x1a' && dialect.delimiter.find(c) == row.npos) {
      return false;
    }
  }
  return true;
}

std::string_view line_of(std::string_view text, const Row& row) {
  return text.substr(row.begin, row.end - row.begin);
}

std::string_view cell_of(std::string_view text, const uint32_t* starts, const Dialect& dialect) {
  return text.substr(starts[0], starts[1] - dialect.delimiter.size() - starts[0]);
}

// Whether a cell is a word, and so neither a number nor a usual mark of a missing one.
bool is_word(std::string_view cell) {
  constexpr std::string_view kMarks[] = {"NA", "NaN", "nan", "null", "NULL", "None", "N/A", "n/a"};
  const auto is_letter = [](char c) { return (c | 32) >= 'a' && (c | 32) <= 'z'; };
  return !cell.empty() && is_letter(cell[0]) && std::ranges::find(kMarks, cell) == std::end(kMarks);
}

// Judges a line that starts with #, as colours, tags and a spreadsheet's errors also do.
bool is_comment(std::string_view text, const Row& row, const uint32_t* starts,
                const Dialect& dialect, const CsvTable& table) {
  const std::string_view line = line_of(text, row);
  const bool spaced = line.size() == 1 || line[1] == ' ' || line[1] == '#';
  if (row.broken || row.cells != table.width) return spaced || row.cells == 1;
  for (const size_t column : table.numeric) {
    if (column ? is_word(dialect.unpadded(cell_of(text, starts + column, dialect))) : spaced) {
      return true;
    }
  }
  if (!spaced) return false;
  if (is_blank(line.substr(starts[1] - row.begin), dialect)) return true;
  if (!table.numeric.empty()) return false;
  fail_at(
      row.begin,
      pdp::quoted(line) + " may be a comment or data. Remove it, or put its first cell in quotes",
      true);
}

// Whether a row with a line break in quotes is just as well several rows with stray quotes.
bool is_several_rows(std::string_view line, const Dialect& dialect, size_t width) {
  size_t cells = 1;
  for (size_t at = 0; at <= line.size(); ++at) {
    if (at < line.size() && !is_line_end(line[at])) {
      cells += line[at] == dialect.delimiter[0];
    } else if (line.substr(at, 2) != "\r\n" && std::exchange(cells, 1) != width) {
      return false;
    }
  }
  return width > 1;
}

[[noreturn]] void fail_row(std::string_view text, const Row& row, const CsvTable& table) {
  const std::string_view line = line_of(text, row);
  const std::string backslash =
      line.find('\\') == line.npos ? "" : ". If a backslash escapes marks here, set escape=True";
  if (row.broken) {
    fail_at(row.quote, "the quote that opens " +
                           pdp::quoted(text.substr(row.quote, row.end - row.quote)) +
                           " is not closed at the end of a cell. Double the quotes within a cell, "
                           "or set quote='' if this file uses none" +
                           backslash);
  }
  fail_at(row.begin,
          "the row has " + std::to_string(row.cells) + " cell" + (row.cells == 1 ? "" : "s") +
              " where " + std::to_string(row.cells == table.width ? table.used : table.width) +
              " are expected: " + pdp::quoted(line) +
              ". Mend the row, or check delimiter, skip_rows and skip_footer" + backslash);
}

}  // namespace

size_t csv_whole_rows(std::string_view text, const Dialect& dialect) {
  if ((!dialect.quote || text.find(dialect.quote) == text.npos) && dialect.escape != Escape::kAll) {
    if (text.ends_with('\r')) text.remove_suffix(1);  // Its LF may follow.
    return text.find_last_of("\r\n") + 1;
  }
  for (Scanner scanner(text, dialect); !scanner.done();) {
    if (const Row row = scanner.next(nullptr, 0); row.open_ended) return row.begin;
  }
  return text.size();
}

CsvSample csv_sample(std::string_view text, const Dialect& dialect, size_t most_rows) {
  CsvSample sample;
  auto& bytes = sample.cells.bytes;
  // One cell more than the limit lets the caller see that it was passed.
  std::vector<uint32_t> starts(std::min(kMostColumns, text.size()) + 2);
  for (Scanner scanner(text, dialect); !scanner.done() && sample.rows.size() / 3 < most_rows;) {
    const Row row = scanner.next(starts.data(), starts.size());
    if (!row.broken && is_blank(line_of(text, row), dialect)) continue;
    const size_t cells = row.broken ? 0 : std::min(row.cells, starts.size() - 1);
    for (size_t i = 0; i < cells; ++i) {
      const auto cell = cell_of(text, &starts[i], dialect);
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

CsvIndex::CsvIndex(std::string_view text, const Dialect& dialect, const CsvTable& table,
                   bool skip_bad)
    : text_(text), dialect_(dialect), stride_(table.width + 1) {
  const size_t width = table.width, used = table.used;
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
    if (!row.broken && is_blank(line, dialect)) {
      // In a file of one column, "" is the only way to write a missing value.
      if (row.cells == width &&
          (width > 1 || (dialect.quote && line.find(dialect.quote) != line.npos))) {
        ++rows_;
      }
      continue;
    }
    const std::string_view unmarked = line.substr(line.starts_with("\xEF\xBB\xBF") ? 3 : 0);
    if (std::ranges::find(table.headers, unmarked) != table.headers.end() ||
        (line[0] == '#' && table.comments && is_comment(text, row, starts, dialect, table))) {
      continue;
    }
    if (row.multiline && dialect.loose_quotes && is_several_rows(line, dialect, width)) {
      fail_at(row.quote,
              "the quote in " + pdp::quoted(text.substr(row.quote, row.end - row.quote)) +
                  " joins lines that are whole rows without it. Set quote='' if quotes are plain "
                  "text in this file, or quote='\"' if they enclose cells",
              true);
    }
    if (!row.broken && row.cells == width &&
        (used == width || is_blank(line.substr(starts[used] - row.begin), dialect))) {
      ++rows_;
    } else if (skip_bad) {
      ++skipped_;
    } else {
      fail_row(text, row, table);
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
    const size_t bytes =
        uint32_t(sums[column + 1] - sums[column]) - rows_ * dialect_.delimiter.size();
    layout.push_back(layout.back() + bytes + kShortCell);
  }
  return layout;
}

void CsvIndex::gather(std::span<const int64_t> columns, std::span<const size_t> layout,
                      uint8_t* bytes, int32_t* offsets, uint8_t* validity) const {
  std::array<bool, 256> special{};
  for (const char c : {' ', '\t'}) special[uint8_t(c)] = dialect_.is_padding(c);
  special[uint8_t(dialect_.quote)] = special['"'] = true, special['N'] = dialect_.bare_na;
  if (dialect_.escape == Escape::kAll) special.fill(true);
  const auto* const text = reinterpret_cast<const uint8_t*>(text_.data());
  const size_t size = text_.size(), stride = stride_, rows = rows_;
  const size_t gap = dialect_.delimiter.size();
  // Cells that need only lose this quote take a shorter way. No byte is 256.
  const bool escapes = dialect_.escape == Escape::kQuoted || dialect_.escape == Escape::kAll;
  const int quote = dialect_.quote && !escapes ? dialect_.quote : 256;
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
          size_t length = starts[1] - gap - start;
          // A copy of fixed size needs no branch on the length; the next cell overwrites the rest.
          if (length <= kShortCell && start + kShortCell <= size &&
              !(special[text[start]] | special[text[start + length - (length != 0)]])) [[likely]] {
            std::memcpy(bytes + end, text + start, kShortCell);
          } else if (length >= 2 && text[start] == quote && text[start + length - 1] == quote &&
                     !std::memchr(text + start + 1, quote, length - 2)) {
            length -= 2, std::memcpy(bytes + end, text + start + 1, length);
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
