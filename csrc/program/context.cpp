#include "program/context.h"

namespace pdp {
namespace {

template <class T>
void repeat(const T* values, int64_t size, int64_t times, T* out) {
  if (size == 1) return void(std::fill_n(out, times, *values));
  std::copy_n(values, size, out);
  for (int64_t done = size, total = size * times; done < total; done *= 2)
    std::copy_n(out, std::min(done, total - done), out + done);
}

void repeat_time(const DateTile& one, int64_t rows, DateTile& out) {
  static_assert(sizeof(DateTile) == 8 + 33 * kTile, "repeat every field");
  out.count = rows;
  std::fill_n(out.utc, rows, one.utc[0]), std::fill_n(out.present, rows, one.present[0]);
  for (const auto field : {&DateTile::nanos, &DateTile::days, &DateTile::clock, &DateTile::year,
                           &DateTile::month, &DateTile::day}) {
    std::fill_n(out.*field, rows, (one.*field)[0]);
  }
}

}  // namespace

int64_t bytes_of_row(const Column& one, Type type) {
  return (type & kList ? 8 * one.size : 0) +
         (type & kText ? total_length(one.text.lengths, one.size, -1) : 0);
}

void repeat_row(const Column& one, Type type, int64_t rows, Column& out) {
  const int64_t size = type & kList ? one.size : 1;
  out.borrow({.size = size * rows, .floats = one.floats, .stride = 0});
  if (type & kList) repeat(one.counts, 1, rows, out.new_counts(rows));
  if (type & kReals) repeat(one.reals, size, rows, out.new_reals(out.size));
  if (type & kIntegers) repeat(one.integers, size, rows, out.new_integers(out.size));
  if (type & kText) {
    const int64_t bytes = total_length(one.text.lengths, size, -1);
    repeat(one.text.data, bytes, rows, out.own_bytes.refill(bytes * rows));
    repeat(one.text.lengths, size, rows, out.own_lengths.refill(size * rows));
    out.finish_text();
  }
  if (type & kTimes) {
    if (!out.own_times) out.own_times = std::make_unique<DateTile>();
    repeat_time(*one.times, rows, *out.own_times), out.times = out.own_times.get();
  }
}

}  // namespace pdp
