// Finds the rows and cells of delimited text, 64 bytes at a time.
#pragma once

#include <algorithm>
#include <bit>

#if defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "base/platform.h"
#include "formats/dialect.h"
#include "formats/reading.h"

namespace pdp::reading::csv {

constexpr size_t kWindow = 64;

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

inline bool is_line_end(char c) { return c == '\n' || c == '\r'; }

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

}  // namespace pdp::reading::csv
