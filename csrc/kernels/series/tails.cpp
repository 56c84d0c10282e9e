// What a fit keeps of each entity.
#include "base/parallel.h"
#include "kernels/series/window.h"

namespace pdp {
namespace {

// Calls visit(task, entity, its timeline, its rows) for every entity. prepare(rows, times) may
// first remove some rows, and returns how many are left.
template <class Prepare, class Visit>
void for_each_timeline(const WindowPlan& plan, const PlacedRows& in, const EntityRows& grouped,
                       Words cuts, Prepare&& prepare, Visit&& visit) {
  require(in.tracks >= std::ssize(plan.series), "there must be values for each series");
  parallel_tasks(std::ssize(cuts) - 1, 4 * in.rows, [&](int64_t task) {
    Timeline line(plan);
    std::vector<int64_t> times;
    for (int64_t entity = std::max<int64_t>(cuts[task], 0); entity < cuts[task + 1]; ++entity) {
      std::span<int32_t> rows = grouped.of(entity);
      sort_by_time(in.times, rows, times);
      rows = rows.first(prepare(rows, times));
      line.start({}, 0, std::ssize(rows));
      line.size = std::ssize(rows);
      std::copy_n(times.begin(), line.size, line.times.begin());
      for (size_t series = 0; series < line.raw.size(); ++series) {
        for (size_t i = 0; i < rows.size(); ++i)
          line.raw[series][i] = observed(in.values[series * in.rows + rows[i]]);
      }
      visit(task, entity, line, rows);
    }
  });
}

}  // namespace

std::vector<int64_t> Window::last_events(const PlacedRows& in, int64_t earlier) const {
  const EntityRows grouped(in.entities);
  const std::vector<int64_t> cuts = grouped.tasks();
  std::vector<std::vector<int32_t>> kept(cuts.size());
  const auto without_repeats = [&](std::span<int32_t> rows, std::vector<int64_t>& times) {
    if (earlier <= 0) return rows.size();
    Repeats repeats;
    size_t count = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      const int32_t row = rows[i];
      const int64_t digest =
          digest_of(plan.series.size(), [&](size_t own) { return in.values[own * in.rows + row]; });
      if (count && times[i] != times[count - 1]) repeats.clear();
      if (row < earlier) repeats.add(digest, row);
      if (row < earlier || repeats.claim(digest) < 0) rows[count] = row, times[count++] = times[i];
    }
    return count;
  };
  for_each_timeline(plan, in, grouped, cuts, without_repeats,
                    [&](int64_t task, int64_t, const Timeline& line, std::span<int32_t> rows) {
                      kept[task].insert(kept[task].end(),
                                        rows.begin() + line.first_needed_to_restart(), rows.end());
                    });
  std::vector<int64_t> all;
  for (const auto& own : kept) all.insert(all.end(), own.begin(), own.end());
  return all;
}

std::vector<Array> Window::states(const PlacedRows& in, const Runs<uint8_t>& keys) const {
  const EntityRows grouped(in.entities);
  std::vector<std::vector<int64_t>> words(grouped.entities());
  for_each_timeline(
      plan, in, grouped, grouped.tasks(), [](auto rows, auto&) { return rows.size(); },
      [&](int64_t, int64_t entity, Timeline& line, std::span<int32_t>) {
        if (line.size == 0) return;
        line.advance();
        const int64_t last = line.times[line.size - 1];
        std::vector<int64_t> marks;
        for (int64_t i = line.earlier(last, line.size); i < line.size; ++i)
          marks.push_back(digest_of(line.raw.size(), [&](size_t own) { return line.raw[own][i]; }));
        line.save(line.first_needed(), last, marks, words[entity]);
      });
  std::vector<std::pair<std::string_view, Words>> all;
  for (int64_t entity = 0; entity < grouped.entities(); ++entity) {
    if (!words[entity].empty()) all.emplace_back(key_at(keys, entity), words[entity]);
  }
  return FrozenStates::of(std::move(all));
}

}  // namespace pdp
