// Features of a row from the earlier rows of its entity.
//
// Every output is a function of the values in its window alone, or of the carried average. No sum
// runs on from row to row, so it does not matter where a series is cut into calls.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/series/window_math.h"

namespace pdp {

// The rows of the plans that pdp.features.series.plan writes. A length counts rows, or
// nanoseconds if it is `timed`.

enum class Fill : int64_t { kNone, kForward, kRollingMean, kSeasonal };

struct SeriesPlan {
  Fill fill;
  int64_t length, timed;
};

enum class WindowKind : int64_t {
  kLag,
  kDifference,
  kRolling,
  kAverage,
  kFourier,
  kWavelet,
  kSeasons
};

// An operation gives `columns` numbers and then a flag, each with a ColumnPlan.
struct WindowOperation {
  WindowKind kind;
  int64_t series, length, timed, current;
  int64_t spacing;  // of the samples in a timed window, for the last three kinds
  // A difference's order; a spectrum's kind and count; a wavelet's levels and taps; a period and
  // whether seasons multiply.
  int64_t first, second;
  int64_t constants, columns;

  int64_t samples() const { return timed ? length / spacing : length; }
};

// The output is (value - center) / divisor, then its arcsinh if `squash`.
struct ColumnPlan {
  double place;  // in the row of outputs, or -1
  double center, divisor, stand_in, squash;
  double statistic, parameter;
};

struct WindowPlan {
  // Throws unless the plans agree with each other and fill each of `width` places once.
  WindowPlan(std::span<const SeriesPlan> series, std::span<const WindowOperation> operations,
             std::span<const ColumnPlan> columns, Values constants, int64_t width);

  std::span<const SeriesPlan> series;
  std::span<const WindowOperation> operations;
  std::span<const ColumnPlan> columns;
  Values constants;  // first each series' stand-in for a missing value
  int64_t width, widest_operation = 0, averages = 0;
  // How far back any operation reads: this long, and then this many rows.
  int64_t horizon = 0, reach = 0;
  int64_t tracks = 0;  // arrays in a history: times, and raw and any filled values per series
};

// One entity's rows in order: those it remembers, then new ones. Its memory is reused.
class Timeline {
 public:
  explicit Timeline(const WindowPlan& window_plan);

  // Starts from what `save` wrote, or from nothing, with room for `added` rows. The caller writes
  // those to `times` and `raw` from `first` on, and then calls `advance`.
  void start(std::span<const int64_t> history, int64_t added);
  void advance();
  void save(std::vector<int64_t>& history) const;

  const double* filled(int64_t series) const {
    return window_plan.series[series].fill == Fill::kNone ? raw[series].data()
                                                          : filled_[series].data();
  }
  // What a series holds at a time that no row has, given that `before` rows are earlier.
  double gap(int64_t series, int64_t time, int64_t before) const;
  // How many of the first `end` rows are earlier than the time.
  int64_t earlier(int64_t time, int64_t end) const;

  const WindowPlan& window_plan;
  int64_t first = 0, size = 0;
  std::vector<int64_t> times;
  std::vector<std::vector<double>> raw;
  // Per exponential average, its value before the first new row and after each.
  std::vector<std::vector<double>> averages;

 private:
  std::vector<std::vector<double>> filled_;
  std::vector<double> carried_;  // per average, its value and its weight
};

inline int64_t back_from(int64_t time, int64_t length) {
  int64_t result;
  return __builtin_sub_overflow(time, length, &result) ? INT64_MIN : result;
}

// Computes outputs for up to kRows rows at a time. It holds scratch, so each thread has its own.
class WindowRunner {
 public:
  static constexpr int64_t kRows = 256;

  // The outputs [count, width] of the timeline's rows from `begin` on, valid until the next call.
  const float* run(const Timeline& line, int64_t begin, int64_t count);

 private:
  struct Summary;

  double* column(int64_t index) { return numbers_.data() + index * count_; }
  void lag(const WindowOperation& operation);
  void difference(const WindowOperation& operation);
  void rolling(const WindowOperation& operation, std::span<const ColumnPlan> columns);
  void summarize_rows(const WindowOperation& operation, bool spread, bool extremes);
  void summarize_times(const WindowOperation& operation);
  void other_statistics(const WindowOperation& operation, std::span<const ColumnPlan> columns);
  void sampled(const WindowOperation& operation);

  const Timeline* line_ = nullptr;
  int64_t begin_ = 0, count_ = 0;
  std::vector<float> out_;
  std::vector<double> numbers_, window_, places_, sorted_, scratch_, row_;
  // Per row, the rows of its window, and the summary of their values.
  int64_t from_[kRows], to_[kRows];
  double counts_[kRows], sums_[kRows], squares_[kRows], lows_[kRows], highs_[kRows];
};

}  // namespace pdp
