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

PDP_INLINE void Piece::add_text(const std::optional<std::string_view>& text) {
  const size_t size = text ? text->size() : 0;
  if (size > size_t(kLongest)) throw BadCell{"the cell is longer than 2 GiB. Shorten it."};
  lengths_.push_back(text ? int32_t(size) : -1);
  if (text_.size() < bytes_ + size) text_.resize(2 * (bytes_ + size) + 8 * rows_);
  if (size) copy_short(text_.data() + bytes_, text->data(), size);
  bytes_ += int64_t(size);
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
    if (column_) each_row([&](int64_t i, int64_t row) { counts_[i] = int32_t(add_list(row)); });
    items_ = int64_t(lengths_.size() + reals_.size());
  } else if (form_ == Form::kText && !column_) {
    lengths_.assign(rows_, -1);
  } else if (form_ == Form::kText) {
    try {
      if (borrow_text()) return;
    } catch (const BadCell&) {
      // Reading cell by cell finds the row.
    }
    Spelling room;
    lengths_.reserve(rows_);
    each_row([&](int64_t, int64_t row) { add_text(column_->text(row, room)); });
  }
}

void Piece::fill_numbers(double* out) const {
  if (!column_) {
    std::fill_n(out, rows_, kMissing);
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

void Piece::fill(const Destination& to) {
  if (form_ == Form::kNumber || form_ == Form::kExact) {
    fill_numbers(to.reals);
    if (form_ == Form::kExact) fill_integers(to.reals, to.integers);
  } else if (borrowed_) {
    if (!cell_lengths(*column_, begin_, rows_, to.lengths)) {
      each_row([&](int64_t, int64_t row) { column_->extent(row, row + 1); });
    }
    column_->for_each_null(begin_, rows_, [&](int64_t i) { to.lengths[i] = -1; });
    std::copy_n(borrowed_, bytes_, to.bytes);
  } else {
    std::ranges::copy(counts_, to.counts);
    std::ranges::copy(lengths_, to.lengths);
    std::ranges::copy(reals_, to.reals);
    std::copy_n(text_.data(), bytes_, to.bytes);
  }
}

}  // namespace pdp
