#include "kernels/series/series.h"

#include <algorithm>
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
                       std::span<const ColumnPlan> columns, Values constants, int64_t width)
    : series(series), operations(operations), columns(columns), constants(constants), width(width) {
  const char* const invalid = "a time series plan is not valid";
  require(constants.size() >= series.size() && width >= 0 && size_t(width) <= columns.size(),
          invalid);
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
    int64_t& most = operation.timed ? horizon : reach;
    most = std::max(most, operation.kind == WindowKind::kDifference
                              ? operation.length * operation.first + !operation.timed
                              : operation.length);
  }
  horizon += fill_horizon, reach = std::max({reach, fill_reach, int64_t(1)});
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

Timeline::Timeline(const WindowPlan& window_plan)
    : window_plan(window_plan),
      raw(window_plan.series.size()),
      averages(window_plan.averages),
      filled_(window_plan.series.size()),
      carried_(2 * window_plan.averages) {}

void Timeline::start(std::span<const int64_t> history, int64_t added) {
  const int64_t words = int64_t(history.size()) - int64_t(carried_.size());
  require(history.empty() || (words > 0 && words % window_plan.tracks == 0),
          "a history has the wrong size");
  first = history.empty() ? 0 : words / window_plan.tracks, size = first + added;
  const int64_t* at = history.data();
  const auto take = [&](auto& into, size_t count, size_t room) {
    if (into.size() < room) into.resize(room);
    if (count) std::memcpy(into.data(), at, 8 * count), at += count;
  };
  for (size_t i = 0; i < carried_.size(); i += 2) carried_[i] = kMissing, carried_[i + 1] = 0;
  take(carried_, history.empty() ? 0 : carried_.size(), 0);
  take(times, first, size);
  require(std::is_sorted(times.begin(), times.begin() + first), "a history is out of order");
  for (size_t i = 0; i < raw.size(); ++i) {
    take(raw[i], first, size);
    if (window_plan.series[i].fill != Fill::kNone) take(filled_[i], first, size);
  }
}

void Timeline::save(std::vector<int64_t>& history) const {
  if (size == 0) return;
  const int64_t recent =
      window_plan.horizon ? earlier(back_from(times[size - 1], window_plan.horizon), size) : size;
  const int64_t from = std::max<int64_t>(recent - window_plan.reach, 0);
  const auto put = [&](const void* words, size_t count) {
    history.resize(history.size() + count);
    if (count) std::memcpy(history.data() + history.size() - count, words, 8 * count);
  };
  put(carried_.data(), carried_.size());
  put(&times[from], size - from);
  for (size_t i = 0; i < raw.size(); ++i) {
    put(&raw[i][from], size - from);
    if (window_plan.series[i].fill != Fill::kNone) put(&filled_[i][from], size - from);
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

void Timeline::advance() {
  for (size_t series = 0; series < raw.size(); ++series) {
    double* const values = raw[series].data();
    for (int64_t i = first; i < size; ++i)
      values[i] = std::isfinite(values[i]) ? values[i] + 0.0 : kMissing;
    if (window_plan.series[series].fill == Fill::kNone) continue;
    for (int64_t i = first; i < size; ++i) {
      filled_[series][i] = std::isnan(values[i]) ? gap(series, times[i], i) : values[i];
    }
  }
  for (size_t index = 0, at = 0; index < averages.size(); ++at) {
    const WindowOperation& operation = window_plan.operations[at];
    if (operation.kind != WindowKind::kAverage) continue;
    const double* const values = filled(operation.series);
    double &mean = carried_[2 * index], &weight = carried_[2 * index + 1];
    std::vector<double>& out = averages[index++];
    out.assign(1, mean);
    double decay = 1 - 2 / (double(operation.length) + 1);
    uint64_t known = ~uint64_t(0);
    for (int64_t i = first; i < size; ++i) {
      const uint64_t elapsed = i ? uint64_t(times[i]) - uint64_t(times[i - 1]) : 0;
      if (operation.timed && elapsed != known)
        decay = std::exp2(-double(known = elapsed) / double(operation.length));
      weight *= decay;
      if (!std::isnan(values[i])) {
        weight += 1;
        mean = std::isfinite(mean) ? mean + (values[i] - mean) / weight : values[i];
      }
      out.push_back(mean);
    }
  }
}

}  // namespace pdp
