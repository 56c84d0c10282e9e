// Features of a row from the earlier rows of its entity.
//
// Every output is a function of the values in its window alone, or of the carried average. No sum
// runs on from row to row, so it does not matter where a series is cut into calls.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/series/window_math.h"

namespace pdp {

inline int64_t back_from(int64_t time, int64_t length) {
  int64_t result;
  return __builtin_sub_overflow(time, length, &result) ? INT64_MIN : result;
}

// A value as a timeline holds it: NaN unless it is finite, and never -0.
inline double observed(double value) { return std::isfinite(value) ? value + 0.0 : NAN; }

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

// A list of an entity's last events. Its series is -1 if it lists their times.
struct ListPlan {
  int64_t series, length;
  int64_t within;  // the greatest age, or 0
  int64_t whole;   // whether the values are ids
};

// What a row sees of the rows that share its time.
enum class Ties : int64_t { kInputOrder, kRaise, kIndependent };

struct WindowRules {
  Ties ties = Ties::kInputOrder;
  // How far before a row its newest event lies at least: in rows, or else in nanoseconds.
  int64_t horizon = 1, timed_horizon = 0;
  int64_t filtered = 0;  // whether a last row of values says which rows are events
  int64_t width = 0, extra_width = 0;
  int64_t name = 0;  // of the window, by which it finds its store
};

struct WindowPlan {
  // Throws unless the plans agree with each other and fill each place of the outputs once.
  WindowPlan(std::span<const SeriesPlan> series, std::span<const WindowOperation> operations,
             std::span<const ColumnPlan> columns, Reals constants, std::span<const ListPlan> lists,
             const WindowRules& rules, bool has_clock);

  // The time before which a row's windows end.
  int64_t origin(int64_t time) const {
    return rules.timed_horizon ? back_from(time, rules.horizon - 1) : time;
  }

  std::span<const SeriesPlan> series;
  std::span<const WindowOperation> operations;
  std::span<const ColumnPlan> columns;
  Reals constants;  // first each series' stand-in for a missing value
  std::span<const ListPlan> lists;
  WindowRules rules;
  bool has_clock;
  int64_t width, widest_operation = 0, averages = 0;
  // How far back any operation reads: this long, and then this many rows.
  int64_t duration = 0, reach = 0;
  int64_t tracks = 0;  // arrays in a state: times, and raw and any filled values per series
};

using Words = std::span<const int64_t>;

// What is remembered of one entity, as a view of the words that `Timeline::save` wrote.
struct EntityState {
  EntityState() = default;
  // Throws unless the words have this many tracks and exponential averages. None is no state.
  EntityState(Words words, int64_t tracks, int64_t averages);
  EntityState(Words words, const WindowPlan& plan)
      : EntityState(words, plan.tracks, plan.averages) {}

  Words times() const { return track(0); }
  Words track(int64_t index) const { return tracks.subspan(index * size, size); }

  int64_t size = 0;             // the number of events
  int64_t folded = 0;           // how many of them the carried averages include
  int64_t reached = INT64_MIN;  // no later row may be earlier than this
  Words marks;                  // what identifies each of the last events, which share a time
  Words carried;                // per exponential average, its value and its weight
  Words tracks;
};

// One entity's events in order: those it remembers, then new ones. Its memory is reused.
class Timeline {
 public:
  struct Average {
    double mean, weight;
  };

  explicit Timeline(const WindowPlan& window_plan);

  // Starts from the first `kept` events of a state, with room for `added` more. The caller appends
  // those to `times` and `raw`, and then calls `advance`.
  void start(const EntityState& state, int64_t kept, int64_t added);
  void append(const EntityState& state, int64_t event);
  void advance();
  // The first event that rows from the last event's time on can read.
  int64_t first_needed() const;
  // The same, if fills and exponential averages must be worked out from the kept events alone.
  int64_t first_needed_to_restart() const;
  void save(int64_t from, int64_t reached, Words marks, std::vector<int64_t>& words) const;

  const double* filled(int64_t series) const {
    return window_plan.series[series].fill == Fill::kNone ? raw[series].data()
                                                          : filled_[series].data();
  }
  // What a series holds at a time that no row has, given that `before` rows are earlier.
  double gap(int64_t series, int64_t time, int64_t before) const;
  // How many of the first `end` rows are earlier than the time.
  int64_t earlier(int64_t time, int64_t end) const;
  // How many events a row sees, given that it would see `before` without a horizon.
  int64_t visible(int64_t time, int64_t before) const;
  // An exponential average after the first `events`.
  Average average(int64_t index, int64_t events) const {
    return averages_[index][std::max(events, folded_)];
  }
  // The same after one more event.
  Average average_with(const WindowOperation& operation, Average average, int64_t events,
                       int64_t time, double value) const;

  const WindowPlan& window_plan;
  int64_t size = 0;
  std::vector<int64_t> times;
  std::vector<std::vector<double>> raw;

 private:
  int64_t first_ = 0, folded_ = 0;
  std::vector<std::vector<double>> filled_;
  std::vector<std::vector<Average>> averages_;
};

// A row that wants outputs.
struct Query {
  int64_t time;
  int32_t row;   // in the input
  int32_t seen;  // how many of the timeline's events it sees
  bool is_next;  // whether the row is itself the event after those
};

// Computes outputs for up to kRows rows at a time. It holds scratch, so each thread has its own.
class WindowRunner {
 public:
  static constexpr int64_t kRows = 256;

  // The outputs [queries, width], valid until the next call. Neither `time` nor `seen` may fall
  // from one query to the next. `values` is the input, [series, rows].
  const float* run(const Timeline& line, std::span<const Query> queries, const double* values,
                   int64_t rows);

 private:
  struct Summary;

  double* column(int64_t index) { return numbers_.data() + index * count_; }
  void read_own(int64_t series);
  void average(const WindowOperation& operation, int64_t index);
  void lag(const WindowOperation& operation);
  void difference(const WindowOperation& operation);
  void rolling(const WindowOperation& operation, std::span<const ColumnPlan> columns);
  void summarize_rows(const WindowOperation& operation, bool spread, bool extremes);
  void summarize_times(const WindowOperation& operation);
  void other_statistics(const WindowOperation& operation, std::span<const ColumnPlan> columns);
  void sampled(const WindowOperation& operation);

  const Timeline* line_ = nullptr;
  const Query* queries_ = nullptr;
  const double* values_ = nullptr;
  int64_t count_ = 0, rows_ = 0;
  // Whether each query sees one event more than the last, and whether those are the queries.
  bool in_step_ = false, all_next_ = false;
  std::vector<float> out_;
  std::vector<double> numbers_, window_, places_, sorted_, scratch_, row_;
  // Per row, the rows of its window, and the summary of their values.
  int64_t from_[kRows], to_[kRows];
  double own_raw_[kRows], own_filled_[kRows];
  double counts_[kRows], sums_[kRows], squares_[kRows], lows_[kRows], highs_[kRows];
};

}  // namespace pdp
