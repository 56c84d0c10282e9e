#include "kernels/series/series.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/errors.h"

namespace pdp {
namespace {

constexpr double kMissing = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kMostRows = 1 << 24, kLongest = int64_t(1) << 61;

bool is_length(int64_t length, bool timed, int64_t least) {
  return length >= least && length <= (timed ? kLongest : kMostRows);
}

// The number of columns that an operation gives, or -1 if it cannot run.
int64_t columns_of(const WindowOperation& operation, int64_t constants) {
  if (!is_length(operation.length, operation.timed,
                 operation.kind != WindowKind::kLag || operation.timed))
    return -1;
  if (operation.kind == WindowKind::kLag || operation.kind == WindowKind::kAverage) return 1;
  if (operation.kind == WindowKind::kRolling)
    return operation.columns <= 4096 ? operation.columns : -1;
  if (operation.kind == WindowKind::kDifference) {
    return operation.first >= 1 && operation.first <= 8 &&
                   operation.length <= kLongest / operation.first
               ? 1
               : -1;
  }
  if ((operation.timed && operation.spacing < 1) || !is_length(operation.samples(), false, 2))
    return -1;
  if (operation.constants < 0 || operation.constants > constants || operation.first < 0 ||
      operation.second < 0)
    return -1;
  const int64_t n = operation.samples(), room = constants - operation.constants;
  if (operation.kind == WindowKind::kFourier && room >= 3 * n && operation.second <= n / 2) {
    const int64_t sizes[] = {operation.second, operation.second, 3 * operation.second, 8};
    return operation.first < 4 ? sizes[operation.first] : -1;
  }
  if (operation.kind == WindowKind::kWavelet && operation.first >= 1 && operation.first <= 24) {
    const bool fits = operation.second >= 2 && operation.second <= room && operation.second <= 1024;
    return fits ? wavelet_size(n, operation.second, operation.first) : -1;
  }
  return operation.kind == WindowKind::kSeasons && operation.first >= 1 && operation.first <= n / 2
             ? 4
             : -1;
}

}  // namespace

WindowPlan::WindowPlan(std::span<const SeriesPlan> series,
                       std::span<const WindowOperation> operations,
                       std::span<const ColumnPlan> columns, Reals constants,
                       std::span<const ListPlan> lists, const WindowRules& rules, bool has_clock)
    : series(series),
      operations(operations),
      columns(columns),
      constants(constants),
      lists(lists),
      rules(rules),
      has_clock(has_clock),
      width(int64_t(uint64_t(rules.width) + uint64_t(rules.extra_width))) {
  const char* const invalid = "a time series plan is not valid";
  require(constants.size() >= series.size() && width >= 0 && size_t(width) <= columns.size(),
          invalid);
  require(rules.width >= 0 && rules.extra_width >= 0 && uint64_t(rules.ties) < 3 &&
              is_length(rules.horizon, rules.timed_horizon, 1) && uint64_t(rules.filtered) < 2 &&
              (has_clock || rules.ties == Ties::kInputOrder) &&
              (lists.empty() || operations.empty()),
          invalid);
  for (const ListPlan& list : lists) {
    require(list.series >= -1 && list.series < std::ssize(series) && list.length >= 1 &&
                list.length <= 1 << 20 && is_length(list.within, true, 0),
            invalid);
    reach = std::max(reach, list.length);
  }
  int64_t fill_horizon = 0, fill_reach = 0, planned = 0;
  tracks = 1;
  for (const SeriesPlan& plan : series) {
    require(plan.fill >= Fill::kNone && plan.fill <= Fill::kSeasonal &&
                is_length(plan.length, plan.timed, 1),
            invalid);
    tracks += 1 + (plan.fill != Fill::kNone);
    int64_t& most = plan.timed ? fill_horizon : fill_reach;
    most = std::max(most, plan.length);
  }
  for (const WindowOperation& operation : operations) {
    require(uint64_t(operation.series) < series.size() && uint64_t(operation.current) < 2 &&
                operation.columns >= 1 &&
                operation.columns == columns_of(operation, int64_t(constants.size())),
            invalid);
    planned += operation.columns + 1,
        widest_operation = std::max(widest_operation, operation.columns + 1);
    averages += operation.kind == WindowKind::kAverage;
    if (operation.kind == WindowKind::kAverage) continue;
    int64_t& most = operation.timed ? duration : reach;
    most = std::max(most, operation.kind == WindowKind::kDifference
                              ? operation.length * operation.first + !operation.timed
                              : operation.length);
  }
  duration += fill_horizon, reach = std::max({reach, fill_reach, int64_t(1)});
  require(size_t(planned) == columns.size(), invalid);
  std::vector<bool> taken(width);
  for (const ColumnPlan& column : columns) {
    require(column.place >= -1 && column.place < double(width) && column.statistic >= 0 &&
                column.statistic <= double(Statistic::kAutocorrelation) && column.parameter >= 0 &&
                column.parameter <= kMostRows,
            invalid);
    if (column.place >= 0) taken[int64_t(column.place)] = true;
  }
  require(std::find(taken.begin(), taken.end(), false) == taken.end(), invalid);
}

EntityState::EntityState(Words words, int64_t track_count, int64_t averages) {
  if (words.empty()) return;
  const char* const invalid = "an entity's state is not valid";
  require(words.size() >= 3 && uint64_t(words[2]) <= words.size() - 3, invalid);
  folded = words[0], reached = words[1], marks = words.subspan(3, words[2]);
  const Words rest = words.subspan(3 + marks.size());
  require(std::ssize(rest) >= 2 * averages, invalid);
  carried = rest.first(2 * averages), tracks = rest.subspan(2 * averages);
  size = std::ssize(tracks) / track_count;
  require(size * track_count == std::ssize(tracks) && uint64_t(folded) <= uint64_t(size) &&
              std::ssize(marks) <= size && std::ranges::is_sorted(times()) &&
              (size == 0 || times().back() <= reached),
          invalid);
}

Timeline::Timeline(const WindowPlan& window_plan)
    : window_plan(window_plan),
      raw(window_plan.series.size()),
      filled_(window_plan.series.size()),
      averages_(window_plan.averages) {}

void Timeline::start(const EntityState& state, int64_t kept, int64_t added) {
  require(kept + added < 1 << 30, "an entity has too many rows for one call");
  size = first_ = kept, folded_ = std::min(state.folded, kept);
  int64_t track = 0;
  const auto take = [&](auto& into) {
    if (std::ssize(into) < kept + added) into.resize(kept + added);
    if (kept) std::memcpy(into.data(), state.track(track++).data(), 8 * kept);
  };
  take(times);
  for (size_t i = 0; i < raw.size(); ++i) {
    take(raw[i]);
    if (window_plan.series[i].fill != Fill::kNone) take(filled_[i]);
  }
  for (size_t i = 0; i < averages_.size(); ++i) {
    Average carried{kMissing, 0};
    if (!state.carried.empty()) std::memcpy(&carried, &state.carried[2 * i], sizeof carried);
    averages_[i].assign(folded_ + 1, carried);
  }
}

void Timeline::append(const EntityState& state, int64_t event) {
  times[size] = state.times()[event];
  for (size_t i = 0, track = 1; i < raw.size(); ++i) {
    raw[i][size] = std::bit_cast<double>(state.track(track)[event]);
    track += 1 + (window_plan.series[i].fill != Fill::kNone);
  }
  ++size;
}

int64_t Timeline::visible(int64_t time, int64_t before) const {
  const WindowRules& rules = window_plan.rules;
  return rules.timed_horizon ? earlier(window_plan.origin(time), before)
                             : std::max<int64_t>(before - (rules.horizon - 1), 0);
}

int64_t Timeline::first_needed() const {
  if (size == 0) return 0;
  const int64_t last = times[size - 1];
  int64_t from = visible(last, window_plan.has_clock ? earlier(last, size) : size);
  // A difference counts its time from the newest event that is seen.
  if (window_plan.duration && from)
    from = earlier(back_from(times[from - 1], window_plan.duration), from);
  return std::max<int64_t>(from - window_plan.reach, 0);
}

int64_t Timeline::first_needed_to_restart() const {
  // After this many spans or half-lives, an earlier value has under 2^-56 of an average's weight.
  constexpr int64_t kSpans = 20, kHalfLives = 56, kSeasons = 32;
  const int64_t needed = first_needed();
  const auto reach_back = [&](int64_t from, int64_t series, int64_t length, bool timed,
                              int64_t many) {
    while (from > 0 && std::isnan(raw[series][--from])) {
    }
    length = std::min(length, kLongest / many) * many;
    return timed ? earlier(back_from(times[from], length), from)
                 : std::max<int64_t>(from - length, 0);
  };
  int64_t averaged = needed;
  for (const WindowOperation& own : window_plan.operations) {
    if (own.kind != WindowKind::kAverage || needed == 0) continue;
    averaged = std::min(averaged, reach_back(needed, own.series, own.length, own.timed,
                                             own.timed ? kHalfLives : kSpans));
  }
  int64_t from = averaged;
  for (size_t series = 0; series < raw.size() && averaged > 0; ++series) {
    const SeriesPlan& own = window_plan.series[series];
    if (own.fill == Fill::kNone) continue;
    from = std::min(from, reach_back(averaged, series, own.length, own.timed,
                                     own.fill == Fill::kSeasonal ? kSeasons : 1));
  }
  return from;
}

void Timeline::save(int64_t from, int64_t reached, Words marks, std::vector<int64_t>& words) const {
  // An average's next step needs the time of its last event, so that one is kept.
  const int64_t folded = std::max(from + (from > 0), folded_), count = size - from;
  words.resize(3 + marks.size() + 2 * averages_.size() + count * window_plan.tracks);
  words[0] = folded - from, words[1] = reached, words[2] = std::ssize(marks);
  int64_t* at = words.data() + 3;
  const auto put = [&](const void* data, size_t many) {
    if (many) std::memcpy(at, data, 8 * many), at += many;
  };
  put(marks.data(), marks.size());
  for (const auto& own : averages_) put(&own[folded], 2);
  put(times.data() + from, count);
  for (size_t i = 0; i < raw.size(); ++i) {
    put(raw[i].data() + from, count);
    if (window_plan.series[i].fill != Fill::kNone) put(filled_[i].data() + from, count);
  }
}

int64_t Timeline::earlier(int64_t time, int64_t end) const {
  return std::lower_bound(times.begin(), times.begin() + end, time) - times.begin();
}

double Timeline::gap(int64_t series, int64_t time, int64_t before) const {
  const SeriesPlan& plan = window_plan.series[series];
  if (plan.fill == Fill::kNone || before == 0) return kMissing;
  if (plan.fill == Fill::kForward) return filled_[series][before - 1];
  const int64_t then = back_from(time, plan.length);
  if (plan.fill == Fill::kSeasonal) {
    const int64_t at = plan.timed ? earlier(then + 1, before) - 1 : before - plan.length;
    return at >= 0 && (!plan.timed || times[at] == then) ? filled_[series][at] : kMissing;
  }
  double sum = 0, count = 0;
  for (int64_t i = plan.timed ? earlier(then, before) : std::max<int64_t>(before - plan.length, 0);
       i < before; ++i) {
    if (!std::isnan(raw[series][i])) sum += raw[series][i], ++count;
  }
  return std::isfinite(sum / count) ? sum / count : kMissing;
}

Timeline::Average Timeline::average_with(const WindowOperation& operation, Average average,
                                         int64_t events, int64_t time, double value) const {
  double decay = 1 - 2 / (double(operation.length) + 1);
  if (operation.timed) {
    const uint64_t elapsed = events ? uint64_t(time) - uint64_t(times[events - 1]) : 0;
    decay = std::exp2(-double(elapsed) / double(operation.length));
  }
  auto& [mean, weight] = average;
  weight *= decay;
  if (std::isnan(value)) return average;
  weight += 1;
  mean = std::isfinite(mean) ? mean + (value - mean) / weight : value;
  return average;
}

void Timeline::advance() {
  for (size_t series = 0; series < raw.size(); ++series) {
    double* const values = raw[series].data();
    for (int64_t i = first_; i < size; ++i) values[i] = observed(values[i]);
    if (window_plan.series[series].fill == Fill::kNone) continue;
    for (int64_t i = first_; i < size; ++i) {
      if (!std::isnan(filled_[series][i] = values[i])) continue;
      const bool apart = window_plan.rules.ties == Ties::kIndependent;
      filled_[series][i] = gap(series, times[i], apart ? earlier(times[i], i) : i);
    }
  }
  for (size_t index = 0, at = 0; index < averages_.size(); ++at) {
    const WindowOperation& operation = window_plan.operations[at];
    if (operation.kind != WindowKind::kAverage) continue;
    const double* const values = filled(operation.series);
    std::vector<Average>& out = averages_[index++];
    for (int64_t i = folded_; i < size; ++i)
      out.push_back(average_with(operation, out.back(), i, times[i], values[i]));
  }
}

}  // namespace pdp
