#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "base/platform.h"
#include "kernels/series/series.h"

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
  double means[WindowRunner::kRows];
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
  float narrow[WindowRunner::kRows];
  for (int64_t i = 0; i < count; ++i) {
    const double value = numbers[i] < kMost ? numbers[i] : kMost;
    narrow[i] = float(value > -kMost ? value : -kMost);
  }
  for (int64_t i = 0; i < count; ++i) out[i * stride] = narrow[i];
}

Statistic statistic_of(const ColumnPlan& column) { return Statistic(int64_t(column.statistic)); }

}  // namespace

struct WindowRunner::Summary {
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

const float* WindowRunner::run(const Timeline& line, std::span<const Query> queries,
                               const double* values, int64_t rows) {
  const WindowPlan& window_plan = line.window_plan;
  const int64_t count = std::ssize(queries);
  line_ = &line, queries_ = queries.data(), count_ = count, values_ = values, rows_ = rows;
  in_step_ = all_next_ = true;
  for (int64_t i = 0; i < count; ++i)
    in_step_ &= queries[i].seen == queries[0].seen + i, all_next_ &= queries[i].is_next;
  if (out_.size() < size_t(count * window_plan.width)) out_.resize(count * window_plan.width);
  if (numbers_.size() < size_t(count * window_plan.widest_operation))
    numbers_.resize(count * window_plan.widest_operation);
  std::span<const ColumnPlan> plans = window_plan.columns;
  int64_t averages = 0;
  for (const WindowOperation& operation : window_plan.operations) {
    if (operation.current) read_own(operation.series);
    if (operation.kind == WindowKind::kLag) {
      lag(operation);
    } else if (operation.kind == WindowKind::kDifference) {
      difference(operation);
    } else if (operation.kind == WindowKind::kRolling) {
      rolling(operation, plans.first(operation.columns));
    } else if (operation.kind == WindowKind::kAverage) {
      average(operation, averages++);
    } else {
      sampled(operation);
    }
    for (int64_t i = 0; i <= operation.columns; ++i) {
      if (plans[i].place < 0) continue;
      write_column(plans[i], column(i), count, &out_[int64_t(plans[i].place)], window_plan.width);
    }
    plans = plans.subspan(operation.columns + 1);
  }
  return out_.data();
}

void WindowRunner::read_own(int64_t series) {
  for (int64_t i = 0; i < count_; ++i) {
    const Query& query = queries_[i];
    const double value = own_raw_[i] = query.is_next
                                           ? line_->raw[series][query.seen]
                                           : observed(values_[series * rows_ + query.row]);
    own_filled_[i] = std::isnan(value) ? line_->gap(series, query.time, query.seen) : value;
  }
}

void WindowRunner::average(const WindowOperation& operation, int64_t index) {
  for (int64_t i = 0; i < count_; ++i) {
    const Query& query = queries_[i];
    auto own = line_->average(index, query.seen + (operation.current && query.is_next));
    if (operation.current && !query.is_next)
      own = line_->average_with(operation, own, query.seen, query.time, own_filled_[i]);
    column(0)[i] = own.mean, column(1)[i] = std::isnan(own.mean);
  }
}

void WindowRunner::lag(const WindowOperation& operation) {
  double *const out = column(0), *const flags = column(1);
  const double* const values = line_->filled(operation.series);
  const double* const raw = line_->raw[operation.series].data();
  if (operation.timed) {
    Cursor cursor(*line_, operation.series);
    for (int64_t i = 0; i < count_; ++i) {
      const Sample sample =
          cursor.at(back_from(queries_[i].time, operation.length), queries_[i].seen);
      out[i] = sample.value, flags[i] = !sample.observed;
    }
  } else if (operation.length == 0) {
    if (!operation.current) read_own(operation.series);
    for (int64_t i = 0; i < count_; ++i)
      out[i] = own_filled_[i], flags[i] = std::isnan(own_raw_[i]);
  } else if (const int64_t from = queries_[0].seen - operation.length; in_step_) {
    const int64_t lacking = std::clamp<int64_t>(-from, 0, count_);
    std::fill_n(out, lacking, kMissing), std::fill_n(flags, lacking, 1);
    for (int64_t i = lacking, count = count_; i < count; ++i) {
      out[i] = values[from + i], flags[i] = std::isnan(raw[from + i]) ? 1.0 : 0.0;
    }
  } else {
    for (int64_t i = 0; i < count_; ++i) {
      const Sample sample = at_row(*line_, operation.series, queries_[i].seen - operation.length);
      out[i] = sample.value, flags[i] = !sample.observed;
    }
  }
}

void WindowRunner::difference(const WindowOperation& operation) {
  double *const out = column(0), *const flags = column(1);
  std::fill_n(out, count_, 0), std::fill_n(flags, count_, 0);
  double weight = 1;
  for (int64_t term = 0; term <= operation.first; ++term) {
    Cursor cursor(*line_, operation.series);
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t row = queries_[i].seen - !operation.current;
      Sample sample;
      if (term == 0 && operation.current) {
        sample = {own_filled_[i], !std::isnan(own_raw_[i])};
      } else if (operation.timed && term > 0 && row >= 0) {
        const int64_t time = operation.current ? queries_[i].time : line_->times[row];
        sample = cursor.at(back_from(time, term * operation.length), row);
      } else {
        sample = at_row(*line_, operation.series, row - term * operation.length);
      }
      out[i] += weight * sample.value, flags[i] = flags[i] || !sample.observed;
    }
    weight = weight * double(term - operation.first) / double(term + 1);
  }
}

void WindowRunner::summarize_rows(const WindowOperation& operation, bool spread, bool extremes) {
  const double* const raw = line_->raw[operation.series].data();
  const double* const filled = line_->filled(operation.series);
  double* const flags = column(operation.columns);
  // Summarises the windows of `count` queries that are in step, from the query `at` on.
  const auto summarize = [&](int64_t at, int64_t count) {
    RowWindows windows{raw, queries_[at].seen, count, operation.length, !operation.current};
    const auto point_at = [&](const double* values, double own) {
      windows.values = values;
      if (!operation.current || queries_[at].is_next) return;
      const int64_t seen = queries_[at].seen;
      windows.begin = std::min(seen, operation.length - 1);
      window_.assign(values + seen - windows.begin, values + seen), window_.push_back(own);
      windows.values = window_.data();
    };
    point_at(raw, operation.current ? own_raw_[at] : 0);
    add_windows(windows, counts_ + at, sums_ + at);
    for (int64_t i = at; i < at + count; ++i)
      flags[i] = counts_[i] < double(operation.length) ? 1.0 : 0.0;
    if (raw != filled) {
      point_at(filled, operation.current ? own_filled_[at] : 0);
      add_windows(windows, counts_ + at, sums_ + at);
    }
    if (spread) square_windows(windows, counts_ + at, sums_ + at, squares_ + at);
    if (extremes) bound_windows(windows, lows_ + at, highs_ + at);
  };
  if (in_step_ && (all_next_ || !operation.current)) return summarize(0, count_);
  const auto in_line = [&](int64_t i) { return !operation.current || queries_[i].is_next; };
  for (int64_t at = 0, end; at < count_; at = end) {
    end = at + 1;
    if (at && !operation.current && queries_[at].seen == queries_[at - 1].seen) {
      for (double* own : {flags, +counts_, +sums_, +squares_, +lows_, +highs_})
        own[at] = own[at - 1];
      continue;
    }
    while (end < count_ && in_line(at) && in_line(end) &&
           queries_[end].seen == queries_[end - 1].seen + 1)
      ++end;
    summarize(at, end - at);
  }
}

// Time is cut into blocks as long as the window, so a window is the end of one block and the start
// of the next. Summing outward from the cut costs a constant per row, however long the window is.
void WindowRunner::summarize_times(const WindowOperation& operation) {
  const int64_t* const times = line_->times.data();
  const double* const values = line_->filled(operation.series);
  std::vector<Summary> before;
  Summary recent;
  int64_t from = -1, to = 0, cut = -1, block = 0, summed = 0;
  for (int64_t i = 0; i < count_; ++i) {
    const int64_t now = line_->window_plan.origin(queries_[i].time), seen = queries_[i].seen;
    const int64_t start = back_from(now, operation.length - operation.current);
    if (from < 0) from = line_->earlier(start, seen), to = line_->earlier(now, seen);
    while (from < seen && times[from] < start) ++from;
    while (to < seen && (operation.current || times[to] < now)) ++to;
    if (cut < 0 || uint64_t(now) - uint64_t(block) >= uint64_t(operation.length)) {
      block = back_from(now, (now % operation.length + operation.length) % operation.length);
      summed = cut = line_->earlier(block, seen), recent = Summary();
      before.assign(1, Summary());
      for (int64_t j = cut; j > from;) before.push_back(before.back().with(values[--j]));
    }
    while (summed < to) recent = recent.with(values[summed++]);
    const Summary after = operation.current ? recent.with(own_filled_[i]) : recent;
    const Summary& old = before[std::max<int64_t>(cut - from, 0)];
    const double apart = after.mean - old.mean, count = old.count + after.count;
    from_[i] = from, to_[i] = to, counts_[i] = count, sums_[i] = old.sum + after.sum;
    squares_[i] = old.squares + after.squares + apart * (apart * (old.count * after.count / count));
    lows_[i] = std::min(old.low, after.low), highs_[i] = std::max(old.high, after.high);
  }
}

void WindowRunner::rolling(const WindowOperation& operation, std::span<const ColumnPlan> columns) {
  using enum Statistic;
  const auto wants = [&](Statistic least, Statistic most) {
    return std::ranges::any_of(columns, [&](const ColumnPlan& column) {
      return statistic_of(column) >= least && statistic_of(column) <= most;
    });
  };
  operation.timed ? summarize_times(operation)
                  : summarize_rows(operation, wants(kStd, kVar), wants(kMin, kMax));
  const double* const totals[] = {sums_, squares_, squares_, lows_, highs_, sums_, counts_};
  for (size_t c = 0; c < columns.size(); ++c) {
    const Statistic statistic = statistic_of(columns[c]);
    if (statistic <= kCount)
      from_summaries(statistic, count_, counts_, totals[int64_t(statistic)], column(c));
  }
  if (wants(kQuantile, kAutocorrelation)) other_statistics(operation, columns);
  for (int64_t i = 0; operation.timed && i < count_; ++i) {
    bool lacking = counts_[i] == 0;
    for (size_t c = 0; c < columns.size(); ++c) lacking |= !std::isfinite(column(c)[i]);
    column(operation.columns)[i] = lacking;
  }
}

void WindowRunner::other_statistics(const WindowOperation& operation,
                                    std::span<const ColumnPlan> columns) {
  const auto is_ranked = [](const ColumnPlan& column) {
    return statistic_of(column) == Statistic::kQuantile || statistic_of(column) == Statistic::kIqr;
  };
  const bool ranks = std::ranges::any_of(columns, is_ranked);
  const bool others = std::ranges::any_of(
      columns, [](const ColumnPlan& column) { return statistic_of(column) > Statistic::kIqr; });
  const double* const values = line_->filled(operation.series);
  // The window's values leave out the row's own, which joins them only for its own statistics.
  const auto gather = [&](int64_t now, int64_t from, int64_t to) {
    window_.clear(), places_.clear();
    for (int64_t j = from; j < to; ++j) {
      if (std::isnan(values[j])) continue;
      window_.push_back(values[j]);
      const double age = double(uint64_t(now) - uint64_t(line_->times[j]));
      places_.push_back(operation.timed ? 1 - age / double(operation.length) : double(j - from));
    }
  };
  const auto insert = [&](double value) {
    if (!std::isnan(value)) sorted_.insert(std::ranges::upper_bound(sorted_, value), value);
  };
  const auto erase = [&](double value) {
    if (!std::isnan(value)) sorted_.erase(std::ranges::lower_bound(sorted_, value));
  };
  for (int64_t i = 0; i < count_; ++i) {
    if (!operation.timed) {
      to_[i] = queries_[i].seen;
      from_[i] = std::max<int64_t>(to_[i] + operation.current - operation.length, 0);
    }
    const bool slides = i > 0 && from_[i] <= to_[i - 1];
    if (others || !slides) gather(line_->window_plan.origin(queries_[i].time), from_[i], to_[i]);
    if (ranks && !slides) std::ranges::sort(sorted_ = window_);
    for (int64_t j = slides ? from_[i - 1] : 0; ranks && slides && j < from_[i]; ++j)
      erase(values[j]);
    for (int64_t j = slides ? to_[i - 1] : 0; ranks && slides && j < to_[i]; ++j) insert(values[j]);
    const double own_value = operation.current ? own_filled_[i] : kMissing;
    if (ranks) insert(own_value);
    if (others && !std::isnan(own_value)) {
      window_.push_back(own_value);
      places_.push_back(operation.timed ? 1 : double(to_[i] - from_[i]));
    }
    const double extent = operation.timed ? 1 : double(to_[i] - from_[i] + operation.current);
    for (size_t c = 0; c < columns.size(); ++c) {
      const Statistic statistic = statistic_of(columns[c]);
      if (statistic <= Statistic::kCount) continue;
      const Reals own = is_ranked(columns[c]) ? sorted_ : window_;
      column(c)[i] = own.empty()
                         ? kMissing
                         : window_statistic(statistic, columns[c].parameter, own, places_, extent);
    }
    if (ranks) erase(own_value);
  }
}

// The operations that take evenly spaced samples, in which a missing one is imputed.
void WindowRunner::sampled(const WindowOperation& operation) {
  const int64_t n = operation.samples();
  const Reals constants = line_->window_plan.constants.subspan(operation.constants);
  std::optional<Fourier> fourier;
  if (operation.kind == WindowKind::kFourier) fourier.emplace(constants, n);
  window_.resize(n), row_.resize(operation.columns + 1);
  const WindowRules& rules = line_->window_plan.rules;
  // The newest sample lies one horizon back.
  const int64_t shift = rules.timed_horizon ? rules.horizon - operation.spacing : 0;
  for (int64_t i = 0; i < count_; ++i) {
    const int64_t now = queries_[i].time, seen = queries_[i].seen;
    Cursor cursor(*line_, operation.series);
    bool lacking = false;
    for (int64_t j = 0, back = n - operation.current; j < n; ++j, --back) {
      const Sample sample = back == 0 ? Sample{own_filled_[i], !std::isnan(own_raw_[i])}
                            : operation.timed
                                ? cursor.at(back_from(now, back * operation.spacing + shift), seen)
                                : at_row(*line_, operation.series, seen - back);
      window_[j] =
          std::isnan(sample.value) ? line_->window_plan.constants[operation.series] : sample.value;
      lacking |= !sample.observed;
    }
    if (fourier) {
      fourier->describe(window_, Spectrum(operation.first), operation.second, row_.data());
    } else if (operation.kind == WindowKind::kWavelet) {
      wavelet_transform(window_, constants.first(operation.second), operation.first, row_.data(),
                        scratch_);
    } else {
      decompose(window_, operation.first, operation.second, row_.data(), scratch_);
    }
    row_.back() = lacking;
    for (int64_t c = 0; c <= operation.columns; ++c) column(c)[i] = row_[c];
  }
}

}  // namespace pdp
