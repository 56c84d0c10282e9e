#include "kernels/pack.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/errors.h"
#include "kernels/list_text.h"

namespace pdp {
namespace {

constexpr double kMissing = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kLongest = std::numeric_limits<int32_t>::max();
// The most bytes that a quick cell may write.
constexpr int64_t kSlack = 40;

template <class T>
PDP_INLINE void widen(const void* values, int64_t count, double* out) {
  const char* bytes = static_cast<const char*>(values);
  for (int64_t i = 0; i < count; ++i) out[i] = double(load<T>(bytes + i * sizeof(T)));
}

// Returns false for a type that must be read cell by cell.
PDP_VECTORISED bool widen(const ArrowColumn& column, int64_t begin, int64_t count, double* out) {
  const bool real = column.layout() == Layout::kFloat, whole = column.layout() == Layout::kSigned;
  const int width = column.width();
  if (real && width == 8) return widen<double>(column.values<double>() + begin, count, out), true;
  if (real && width == 4) return widen<float>(column.values<float>() + begin, count, out), true;
  if (!whole || width == 2) return false;
  if (width == 8) widen<int64_t>(column.values<int64_t>() + begin, count, out);
  if (width == 4) widen<int32_t>(column.values<int32_t>() + begin, count, out);
  if (width == 1) widen<int8_t>(column.values<int8_t>() + begin, count, out);
  return true;
}

// Returns false if an offset is negative or falls.
template <class Offset>
PDP_INLINE bool differences(const Offset* offsets, int64_t count, int32_t* out) {
  using Unsigned = std::make_unsigned_t<Offset>;
  Offset signs = 0;
  for (int64_t i = 0; i < count; ++i) {
    const Offset end = load<Offset>(offsets + i + 1);
    const Offset length = Offset(Unsigned(end) - Unsigned(load<Offset>(offsets + i)));
    signs |= length | end;
    out[i] = int32_t(length);
  }
  return signs >= 0;
}

PDP_VECTORISED bool cell_lengths(const ArrowColumn& column, int64_t begin, int64_t count,
                                 int32_t* out) {
  return column.width() == 4 ? differences(column.values<int32_t>() + begin, count, out)
                             : differences(column.values<int64_t>() + begin, count, out);
}

}  // namespace

std::optional<std::pair<int64_t, int64_t>> adjoining_items(const ArrowColumn& column, int64_t begin,
                                                           int64_t rows, int32_t* counts) try {
  if (column.layout() != Layout::kList) return std::nullopt;
  const auto items = column.extent(begin, begin + rows);
  bool plain = items.second - items.first <= kLongest && cell_lengths(column, begin, rows, counts);
  column.for_each_null(begin, rows, [&](int64_t i) { plain = plain && counts[i] == 0; });
  return plain ? std::optional(items) : std::nullopt;
} catch (const BadCell&) {
  return std::nullopt;
}

template <class Visit>
void Piece::each_row(Visit&& visit) const {
  int64_t i = 0;
  try {
    for (; i < rows_; ++i) visit(i, begin_ + i);
  } catch (const BadCell& bad) {
    throw CellError(index_, first_row_ + i, bad.problem);
  }
}

bool Piece::borrow_text() {
  if (column_->layout() != Layout::kText) return false;
  const auto [first, last] = column_->extent(begin_, begin_ + rows_);
  if (last - first > kLongest) return false;
  if (column_->has_nulls()) {
    // Arrow allows bytes under a null, and we do not.
    bool hidden = false;
    column_->for_each_null(begin_, rows_, [&](int64_t i) {
      const auto [from, to] = column_->extent(begin_ + i, begin_ + i + 1);
      hidden |= from != to;
    });
    if (hidden) return false;
  }
  borrowed_ = first == last ? "" : column_->bytes() + first;
  bytes_ = last - first;
  return true;
}

char* Piece::make_room(size_t size) {
  if (size > size_t(kLongest)) throw BadCell{"the cell is longer than 2 GiB. Shorten it."};
  if (size_t(text_room_ - bytes_) < size + kSlack) {
    text_room_ = 2 * (bytes_ + int64_t(size)) + 10 * rows_ + kSlack;
    auto larger = std::make_unique_for_overwrite<char[]>(text_room_);
    std::copy_n(text_.get(), bytes_, larger.get());
    text_ = std::move(larger);
  }
  return text_.get() + bytes_;
}

void Piece::add_text(const std::optional<std::string_view>& text) {
  lengths_.push_back(text ? int32_t(text->size()) : -1);
  if (!text) return;
  copy_short(make_room(text->size()), text->data(), text->size());
  bytes_ += int64_t(text->size());
}

// Adds cells [begin, end) while quick(row, to) can write them, in at most kSlack bytes, and give
// their length. Any other cell goes the general way, which knows the errors.
template <class Quick>
PDP_INLINE void Piece::add_cells(const ArrowColumn& column, int64_t& row, int64_t end,
                                 Quick&& quick) {
  Spelling room;
  while (row < end) {
    const int64_t first = row, count = std::min<int64_t>(end - row, 1024);
    char* const start = make_room(count * kSlack);
    char* to = start;
    lengths_.resize(lengths_.size() + count);
    int32_t* const lengths = lengths_.data() + lengths_.size() - count;
    int64_t done = 0;
    for (; done < count; ++done) {
      const int32_t length = quick(first + done, to);
      if (length < -1) [[unlikely]]
        break;
      lengths[done] = length, to += length & ~(length >> 31);
    }
    row += done, bytes_ += to - start;
    if (done == count) continue;
    lengths_.resize(lengths_.size() - (count - done));
    // Cells that are not quick tend to come together.
    for (const int64_t stop = std::min(end, row + 128); row < stop; ++row) {
      add_text(column.text(row, room));
    }
  }
}

// Leaves `row` at the cell that failed.
void Piece::add_texts(const ArrowColumn& column, int64_t& row, int64_t end) {
  constexpr int32_t kSlow = -2;
  const Validity valid = column.validity();
  const auto or_missing = [=](int64_t at, int32_t length) { return length | (valid[at] - 1); };
  if (column.layout() == Layout::kTextView) {
    const char* const views = reinterpret_cast<const char*>(column.values<__int128>());
    return add_cells(column, row, end, [=](int64_t at, char* to) {
      const uint32_t length = load<uint32_t>(views + 16 * at);
      std::memcpy(to, views + 16 * at + 4, 12);
      return or_missing(at, length <= 12 ? int32_t(length) : kSlow);
    });
  }
  if (column.layout() == Layout::kSigned && column.width() == 8) {
    const int64_t* const values = column.values<int64_t>();
    return add_cells(column, row, end, [=](int64_t at, char* to) {
      return or_missing(at, put_integer(load<int64_t>(values + at), to));
    });
  }
  // What Parquet gives.
  if (column.layout() == Layout::kDictionary && column.width() == 4 &&
      column.child().layout() == Layout::kText && column.child().width() == 4 &&
      !column.child().has_nulls() && column.child().size() > 0) {
    const ArrowColumn& keys = column.child();
    const uint32_t* const indexes = column.values<uint32_t>();
    const int32_t* const offsets = keys.values<int32_t>();
    const char* const bytes = keys.bytes();
    const uint64_t size = keys.size(), limit = keys.extent(0, keys.size()).second;
    return add_cells(column, row, end, [=](int64_t at, char* to) {
      const uint32_t index = load<uint32_t>(indexes + at) & -uint32_t(valid[at]);
      if (index >= size) return kSlow;
      const uint64_t first = load<uint32_t>(offsets + index);
      const uint64_t length = load<uint32_t>(offsets + index + 1) - first;
      if (length > kSlack || first + length > limit) return kSlow;
      first + 16 <= limit&& length <= 16 ? void(std::memcpy(to, bytes + first, 16))
                                         : copy_short(to, bytes + first, length);
      return or_missing(at, int32_t(length));
    });
  }
  Spelling room;
  for (; row < end; ++row) add_text(column.text(row, room));
}

bool Piece::add_adjoining_lists() {
  if (form_ != Form::kTextList) return false;
  const auto items = adjoining_items(*column_, begin_, rows_, counts_.data());
  if (!items) return false;
  try {
    auto [item, end] = *items;
    lengths_.reserve(end - item);
    add_texts(column_->child(), item, end);
    return true;
  } catch (const BadCell&) {
    // Reading list by list finds the row.
    lengths_.clear(), bytes_ = 0;
    return false;
  }
}

int64_t Piece::add_list(int64_t row) {
  Spelling room;
  const bool numbers = form_ == Form::kNumberList;
  const auto add = [&](const ArrowColumn& from, int64_t at) {
    numbers ? reals_.push_back(from.number(at)) : add_text(from.text(at, room));
  };
  if (!column_->present(row) || column_->layout() == Layout::kNull) return 0;
  if (column_->is_list()) {
    const auto [first, last] = column_->items(row);
    if (last - first > kLongest) throw BadCell{"the list has over 2^31 items. Shorten it."};
    for (int64_t item = first; item < last; ++item) add(column_->child(), item);
    return last - first;
  }
  if (!column_->is_text()) {
    // Delimited text whose rows each hold one number is often read back as a number column.
    if (column_->layout() == Layout::kFloat && std::isnan(column_->number(row))) return 0;
    return add(*column_, row), 1;
  }
  int64_t count = 0;
  const std::string_view text = column_->text(row, room).value_or("");
  const bool split = split_list(text, separator_, [&](std::optional<std::string_view> item) {
    numbers ? reals_.push_back(item ? number_from_text(*item) : kMissing) : add_text(item);
    ++count;
  });
  if (!split) {
    throw BadCell{quoted(text) +
                  " is not a list such as [a, b]. For delimited text, give the feature a "
                  "separator, as in separator='|'."};
  }
  return count;
}

void Piece::measure() {
  items_ = rows_;
  if (form_ == Form::kTextList || form_ == Form::kNumberList) {
    counts_.resize(rows_);
    if (column_ && !add_adjoining_lists()) {
      each_row([&](int64_t i, int64_t row) { counts_[i] = int32_t(add_list(row)); });
    }
    items_ = int64_t(lengths_.size() + reals_.size());
  } else if (form_ == Form::kText && !column_) {
    lengths_.assign(rows_, -1);
  } else if (form_ == Form::kText) {
    try {
      if (borrow_text()) return;
    } catch (const BadCell&) {
      // Reading cell by cell finds the row.
    }
    int64_t row = begin_;
    try {
      lengths_.reserve(rows_);
      add_texts(*column_, row, begin_ + rows_);
    } catch (const BadCell& bad) {
      throw CellError(index_, first_row_ + row - begin_, bad.problem);
    }
  }
}

void Piece::fill_numbers(double* out) const {
  if (!column_) {
    std::fill_n(out, rows_, kMissing);
  } else if (column_->layout() == Layout::kText) {
    const char* bytes = nullptr;
    int64_t limit = 0;
    each_row([&](int64_t i, int64_t row) {
      if (i == 0) bytes = column_->bytes(), limit = column_->extent(0, column_->size()).second;
      const auto [first, last] = column_->extent(row, row + 1);
      const bool quick = uint64_t(last - first - 1) < 8 && first + 8 <= limit &&
                         parse_short_decimal(bytes + first, int(last - first), out[i]);
      if (!quick) out[i] = first == last ? kMissing : column_->number(row);
    });
    column_->for_each_null(begin_, rows_, [&](int64_t i) { out[i] = kMissing; });
  } else if (!widen(*column_, begin_, rows_, out)) {
    each_row([&](int64_t i, int64_t row) { out[i] = column_->number(row); });
  } else if (column_->has_nulls()) {
    column_->for_each_null(begin_, rows_, [&](int64_t i) { out[i] = kMissing; });
  }
}

void Piece::fill_integers(const double* reals, int64_t* out) const {
  each_row([&](int64_t i, int64_t row) {
    // Below 2^53 the float is exact. Above, 0 says that no integer is known.
    if (std::abs(reals[i]) < 0x1p53) {
      out[i] = int64_t(reals[i]);
    } else {
      out[i] = std::isfinite(reals[i]) ? column_->integer(row).value_or(0) : 0;
    }
  });
}

Cells Piece::cells(int32_t* lengths) const {
  if (!borrowed_) {
    const char* const text = text_ ? text_.get() : "";
    return {text, text + text_room_, lengths_.data(), items_};
  }
  if (!cell_lengths(*column_, begin_, rows_, lengths)) {
    each_row([&](int64_t, int64_t row) { column_->extent(row, row + 1); });
  }
  column_->for_each_null(begin_, rows_, [&](int64_t i) { lengths[i] = -1; });
  return {borrowed_, bytes_ ? column_->bytes_end() : borrowed_, lengths, rows_};
}

void Piece::fill(const Destination& to) {
  if (form_ == Form::kNumber || form_ == Form::kExact) {
    fill_numbers(to.reals);
    if (form_ == Form::kExact) fill_integers(to.reals, to.integers);
  } else if (borrowed_) {
    std::copy_n(cells(to.lengths).data, bytes_, to.bytes);
  } else {
    std::ranges::copy(counts_, to.counts);
    std::ranges::copy(lengths_, to.lengths);
    std::ranges::copy(reals_, to.reals);
    std::copy_n(text_.get(), bytes_, to.bytes);
  }
}

}  // namespace pdp
