// Steps around a window: what goes into it, and the lists of numbers that come out.
#include <bit>

#include "kernels/lists/span.h"
#include "program/step.h"

namespace pdp {
namespace {

void id_number(StepBuilder& b) {
  b.maps(kIntegers, kReals);
  b.step.kernel = [](const Tile& tile) {
    const Column& in = tile.in();
    tile.out().shape_like(in);
    std::copy_n(in.integers, in.size, tile.out().new_reals(in.size));
  };
}

// convert(word, the row's time) gives each number.
template <class Convert>
void copies_spans(StepBuilder& b, Convert convert) {
  b.maps(kSpans, kReals);
  b.step.kernel = [=](const Tile& tile) {
    const Column& in = tile.in();
    const int64_t* const pool = reinterpret_cast<const int64_t*>(in.reals);
    tile.out().shape_like(in);
    double* out = tile.out().new_reals(in.size);
    for (int64_t row = 0; row < tile.rows; ++row) {
      if (row + 8 < tile.rows) Span(in.integers[(row + 8) * in.stride]).prefetch(pool);
      const Span span(in.integers[row * in.stride]);
      const int64_t now = in.now[row * in.stride];
      for (int64_t i = 0; i < span.count; ++i) *out++ = convert(pool[span.start + i], now);
    }
  };
}

void span_numbers(StepBuilder& b) {
  copies_spans(b, [](int64_t word, int64_t) { return std::bit_cast<double>(word); });
}

void span_ages(StepBuilder& b) {
  if (const int64_t unit = b.line.integer("unit", 0)) {
    return copies_spans(b, [unit = double(unit)](int64_t time, int64_t now) {
      return double(uint64_t(now) - uint64_t(time)) / unit;
    });
  }
  const auto real = [](int64_t key) {
    return std::bit_cast<double>(key < 0 ? key ^ INT64_MAX : key);
  };
  copies_spans(b, [=](int64_t time, int64_t now) { return real(now) - real(time); });
}

const RegisterSteps registered{
    {"id_number", id_number}, {"span_numbers", span_numbers}, {"span_ages", span_ages}};

}  // namespace
}  // namespace pdp
