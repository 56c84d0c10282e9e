#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "kernels/platform.h"
#include "kernels/series.h"

namespace pdp {
namespace {

constexpr double kMissing = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Sample {
  double value = kMissing;
  bool observed = false;
};

Sample at_row(const Timeline& line, int64_t series, int64_t row) {
  return row < 0 ? Sample() : Sample{line.filled(series)[row], !std::isnan(line.raw[series][row])};
}

// Finds values by time, for times that do not fall from one call to the next.
class Cursor {
 public:
  Cursor(const Timeline& line, int64_t series) : line_(line), series_(series) {}

  // The value at a time before that of the row `end`.
  Sample at(int64_t time, int64_t end) {
    if (passed_ < 0) passed_ = line_.earlier(time, end);
    while (passed_ < end && line_.times[passed_] <= time) ++passed_;
    if (passed_ > 0 && line_.times[passed_ - 1] == time) return at_row(line_, series_, passed_ - 1);
    return {line_.gap(series_, time, passed_), false};
  }

 private:
  const Timeline& line_;
  int64_t series_, passed_ = -1;
};

// The loops over windows run across rows, which vectorises and keeps each row's order of adding.
// `newest` is how far back a window ends.
#define PDP_EACH_IN_WINDOWS(action)                                                           \
  for (int64_t back = std::min(newest + length, begin + count) - 1; back >= newest; --back) { \
    for (int64_t i = std::max<int64_t>(back - begin, 0); i < count; ++i) {                    \
      const double value = values[begin + i - back];                                          \
      action;                                                                                 \
    }                                                                                         \
  }

struct RowWindows {
  const double* values;
  int64_t begin, count, length, newest;
};

PDP_VECTORISED void add_windows(RowWindows windows, double* __restrict counts,
                                double* __restrict sums) {
  const auto [values, begin, count, length, newest] = windows;
  for (int64_t i = 0; i < count; ++i) counts[i] = sums[i] = 0;
  PDP_EACH_IN_WINDOWS(counts[i] += value == value ? 1.0 : 0.0;
                      sums[i] += value == value ? value : 0.0)
}

PDP_VECTORISED void square_windows(RowWindows windows, const double* counts, const double* sums,
                                   double* __restrict squares) {
  const auto [values, begin, count, length, newest] = windows;
  double means[StepRunner::kRows];
  for (int64_t i = 0; i < count; ++i) means[i] = sums[i] / counts[i], squares[i] = 0;
  PDP_EACH_IN_WINDOWS(const double away = value - means[i];
                      squares[i] += value == value ? away * away : 0.0)
}

PDP_VECTORISED void bound_windows(RowWindows windows, double* __restrict lows,
                                  double* __restrict highs) {
  const auto [values, begin, count, length, newest] = windows;
  for (int64_t i = 0; i < count; ++i) lows[i] = kInfinity, highs[i] = -kInfinity;
  PDP_EACH_IN_WINDOWS(lows[i] = value < lows[i] ? value : lows[i];
                      highs[i] = value > highs[i] ? value : highs[i])
}

#undef PDP_EACH_IN_WINDOWS

PDP_VECTORISED void from_summaries(Statistic statistic, int64_t count, const double* counts,
                                   const double* totals, double* __restrict out) {
  if (statistic == Statistic::kMean) {
    for (int64_t i = 0; i < count; ++i) out[i] = totals[i] / counts[i];
  } else if (statistic == Statistic::kStd || statistic == Statistic::kVar) {
    for (int64_t i = 0; i < count; ++i)
      out[i] = counts[i] > 1 ? totals[i] / (counts[i] - 1) : kMissing;
    for (int64_t i = 0; statistic == Statistic::kStd && i < count; ++i) out[i] = std::sqrt(out[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = totals[i];
  }
}

PDP_VECTORISED void write_column(const ColumnPlan& plan, double* __restrict numbers, int64_t count,
                                 float* __restrict out, int64_t stride) {
  constexpr double kMost = std::numeric_limits<float>::max();
  const double center = plan.center, divisor = plan.divisor, stand_in = plan.stand_in;
  for (int64_t i = 0; i < count; ++i)
    numbers[i] = std::abs(numbers[i]) < kInfinity ? numbers[i] : stand_in;
  if (center != 0 || divisor != 1) {
    for (int64_t i = 0; i < count; ++i) numbers[i] = (numbers[i] - center) / divisor;
  }
  for (int64_t i = 0; plan.squash != 0 && i < count; ++i) numbers[i] = std::asinh(numbers[i]);
  float narrow[StepRunner::kRows];
  for (int64_t i = 0; i < count; ++i) {
    const double value = numbers[i] < kMost ? numbers[i] : kMost;
    narrow[i] = float(value > -kMost ? value : -kMost);
  }
  for (int64_t i = 0; i < count; ++i) out[i * stride] = narrow[i];
}

Statistic statistic_of(const ColumnPlan& column) { return Statistic(int64_t(column.statistic)); }

}  // namespace

struct StepRunner::Summary {
  double count = 0, sum = 0, mean = 0, squares = 0, low = kInfinity, high = -kInfinity;

  Summary with(double value) const {
    if (std::isnan(value)) return *this;
    const double moved = mean + (value - mean) / (count + 1);
    return {count + 1,
            sum + value,
            moved,
            squares + (value - mean) * (value - moved),
            std::min(low, value),
            std::max(high, value)};
  }
};

const float* StepRunner::run(const Timeline& line, int64_t begin, int64_t count) {
  const SeriesProgram& program = line.program;
  line_ = &line, begin_ = begin, count_ = count;
  if (out_.size() < size_t(count * program.width)) out_.resize(count * program.width);
  if (numbers_.size() < size_t(count * program.widest_step))
    numbers_.resize(count * program.widest_step);
  std::span<const ColumnPlan> plans = program.columns;
  int64_t average = 0;
  for (const Step& step : program.steps) {
    if (step.kind == StepKind::kLag) {
      lag(step);
    } else if (step.kind == StepKind::kDifference) {
      difference(step);
    } else if (step.kind == StepKind::kRolling) {
      rolling(step, plans.first(step.columns));
    } else if (step.kind == StepKind::kAverage) {
      const double* const means = &line.averages[average++][begin - line.first + step.current];
      for (int64_t i = 0; i < count; ++i)
        column(0)[i] = means[i], column(1)[i] = std::isnan(means[i]);
    } else {
      sampled(step);
    }
    for (int64_t i = 0; i <= step.columns; ++i) {
      if (plans[i].place < 0) continue;
      write_column(plans[i], column(i), count, &out_[int64_t(plans[i].place)], program.width);
    }
    plans = plans.subspan(step.columns + 1);
  }
  return out_.data();
}

void StepRunner::lag(const Step& step) {
  double *const out = column(0), *const flags = column(1);
  if (step.timed) {
    Cursor cursor(*line_, step.series);
    for (int64_t i = 0, row = begin_; i < count_; ++i, ++row) {
      const Sample sample = cursor.at(back_from(line_->times[row], step.length), row);
      out[i] = sample.value, flags[i] = !sample.observed;
    }
    return;
  }
  const int64_t from = begin_ - step.length, lacking = std::clamp<int64_t>(-from, 0, count_);
  const double *const values = line_->filled(step.series), *const raw =
                                                               line_->raw[step.series].data();
  std::fill_n(out, lacking, kMissing), std::fill_n(flags, lacking, 1);
  for (int64_t i = lacking, count = count_; i < count; ++i) {
    out[i] = values[from + i], flags[i] = std::isnan(raw[from + i]) ? 1.0 : 0.0;
  }
}

void StepRunner::difference(const Step& step) {
  double *const out = column(0), *const flags = column(1);
  std::fill_n(out, count_, 0), std::fill_n(flags, count_, 0);
  double weight = 1;
  for (int64_t term = 0; term <= step.first; ++term) {
    Cursor cursor(*line_, step.series);
    for (int64_t i = 0, row = begin_ - !step.current; i < count_; ++i, ++row) {
      const Sample sample = step.timed && term > 0 && row >= 0
                                ? cursor.at(back_from(line_->times[row], term * step.length), row)
                                : at_row(*line_, step.series, row - term * step.length);
      out[i] += weight * sample.value, flags[i] = flags[i] || !sample.observed;
    }
    weight = weight * double(term - step.first) / double(term + 1);
  }
}

void StepRunner::summarize_rows(const Step& step, bool spread, bool extremes) {
  RowWindows windows{line_->raw[step.series].data(), begin_, count_, step.length, !step.current};
  add_windows(windows, counts_, sums_);
  double* const flags = column(step.columns);
  for (int64_t i = 0, count = count_; i < count; ++i)
    flags[i] = counts_[i] < double(step.length) ? 1.0 : 0.0;
  if (windows.values != line_->filled(step.series)) {
    windows.values = line_->filled(step.series);
    add_windows(windows, counts_, sums_);
  }
  if (spread) square_windows(windows, counts_, sums_, squares_);
  if (extremes) bound_windows(windows, lows_, highs_);
}

// Time is cut into blocks as long as the window, so a window is the end of one block and the start
// of the next. Summing outward from the cut costs a constant per row, however long the window is.
void StepRunner::summarize_times(const Step& step) {
  const int64_t* const times = line_->times.data();
  const double* const values = line_->filled(step.series);
  std::vector<Summary> before;
  Summary after;
  int64_t from = -1, to = 0, cut = -1, block = 0, summed = 0;
  for (int64_t i = 0, row = begin_; i < count_; ++i, ++row) {
    const int64_t start = back_from(times[row], step.length - step.current);
    if (from < 0) from = line_->earlier(start, row), to = line_->earlier(times[row], row);
    while (times[from] < start) ++from;
    while (step.current ? to <= row : times[to] < times[row]) ++to;
    if (cut < 0 || uint64_t(times[row]) - uint64_t(block) >= uint64_t(step.length)) {
      block = back_from(times[row], (times[row] % step.length + step.length) % step.length);
      summed = cut = line_->earlier(block, row), after = Summary();
      before.assign(1, Summary());
      for (int64_t j = cut; j > from;) before.push_back(before.back().with(values[--j]));
    }
    while (summed < to) after = after.with(values[summed++]);
    const Summary& old = before[std::max<int64_t>(cut - from, 0)];
    const double apart = after.mean - old.mean, count = old.count + after.count;
    from_[i] = from, to_[i] = to, counts_[i] = count, sums_[i] = old.sum + after.sum;
    squares_[i] = old.squares + after.squares + apart * (apart * (old.count * after.count / count));
    lows_[i] = std::min(old.low, after.low), highs_[i] = std::max(old.high, after.high);
  }
}

void StepRunner::rolling(const Step& step, std::span<const ColumnPlan> columns) {
  using enum Statistic;
  const auto wants = [&](Statistic least, Statistic most) {
    return std::ranges::any_of(columns, [&](const ColumnPlan& column) {
      return statistic_of(column) >= least && statistic_of(column) <= most;
    });
  };
  step.timed ? summarize_times(step) : summarize_rows(step, wants(kStd, kVar), wants(kMin, kMax));
  const double* const totals[] = {sums_, squares_, squares_, lows_, highs_, sums_, counts_};
  for (size_t c = 0; c < columns.size(); ++c) {
    const Statistic statistic = statistic_of(columns[c]);
    if (statistic <= kCount)
      from_summaries(statistic, count_, counts_, totals[int64_t(statistic)], column(c));
  }
  if (wants(kQuantile, kAutocorrelation)) other_statistics(step, columns);
  for (int64_t i = 0; step.timed && i < count_; ++i) {
    bool lacking = counts_[i] == 0;
    for (size_t c = 0; c < columns.size(); ++c) lacking |= !std::isfinite(column(c)[i]);
    column(step.columns)[i] = lacking;
  }
}

void StepRunner::other_statistics(const Step& step, std::span<const ColumnPlan> columns) {
  const auto is_ranked = [](const ColumnPlan& column) {
    return statistic_of(column) == Statistic::kQuantile || statistic_of(column) == Statistic::kIqr;
  };
  const bool ranks = std::ranges::any_of(columns, is_ranked);
  const bool others = std::ranges::any_of(
      columns, [](const ColumnPlan& column) { return statistic_of(column) > Statistic::kIqr; });
  const double* const values = line_->filled(step.series);
  const auto gather = [&](int64_t row, int64_t from, int64_t to) {
    window_.clear(), places_.clear();
    for (int64_t j = from; j < to; ++j) {
      if (std::isnan(values[j])) continue;
      window_.push_back(values[j]);
      const double age = double(uint64_t(line_->times[row]) - uint64_t(line_->times[j]));
      places_.push_back(step.timed ? 1 - age / double(step.length) : double(j - from));
    }
  };
  for (int64_t i = 0, row = begin_; i < count_; ++i, ++row) {
    if (!step.timed)
      to_[i] = row + step.current, from_[i] = std::max<int64_t>(to_[i] - step.length, 0);
    const bool slides = i > 0 && from_[i] <= to_[i - 1];
    if (others || !slides) gather(row, from_[i], to_[i]);
    if (ranks && !slides) std::ranges::sort(sorted_ = window_);
    for (int64_t j = slides ? from_[i - 1] : 0; ranks && slides && j < from_[i]; ++j) {
      if (!std::isnan(values[j])) sorted_.erase(std::ranges::lower_bound(sorted_, values[j]));
    }
    for (int64_t j = slides ? to_[i - 1] : 0; ranks && slides && j < to_[i]; ++j) {
      if (!std::isnan(values[j]))
        sorted_.insert(std::ranges::upper_bound(sorted_, values[j]), values[j]);
    }
    const double extent = step.timed ? 1 : double(to_[i] - from_[i]);
    for (size_t c = 0; c < columns.size(); ++c) {
      const Statistic statistic = statistic_of(columns[c]);
      if (statistic <= Statistic::kCount) continue;
      const Values own = is_ranked(columns[c]) ? sorted_ : window_;
      column(c)[i] = own.empty()
                         ? kMissing
                         : window_statistic(statistic, columns[c].parameter, own, places_, extent);
    }
  }
}

// The steps that take evenly spaced samples, in which a missing one is imputed.
void StepRunner::sampled(const Step& step) {
  const int64_t n = step.samples();
  const Values constants = line_->program.constants.subspan(step.constants);
  std::optional<Fourier> fourier;
  if (step.kind == StepKind::kFourier) fourier.emplace(constants, n);
  window_.resize(n), row_.resize(step.columns + 1);
  for (int64_t i = 0, row = begin_; i < count_; ++i, ++row) {
    Cursor cursor(*line_, step.series);
    bool lacking = false;
    for (int64_t j = 0, back = n - step.current; j < n; ++j, --back) {
      const Sample sample = step.timed && back > 0
                                ? cursor.at(back_from(line_->times[row], back * step.spacing), row)
                                : at_row(*line_, step.series, row - back);
      window_[j] = std::isnan(sample.value) ? line_->program.constants[step.series] : sample.value;
      lacking |= !sample.observed;
    }
    if (fourier) {
      fourier->describe(window_, Spectrum(step.first), step.second, row_.data());
    } else if (step.kind == StepKind::kWavelet) {
      wavelet_transform(window_, constants.first(step.second), step.first, row_.data(), scratch_);
    } else {
      decompose(window_, step.first, step.second, row_.data(), scratch_);
    }
    row_.back() = lacking;
    for (int64_t c = 0; c <= step.columns; ++c) column(c)[i] = row_[c];
  }
}

}  // namespace pdp
