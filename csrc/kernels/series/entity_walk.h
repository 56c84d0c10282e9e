// Takes an entity's rows through its state and the fit's tails, and writes their outputs.
#pragma once

#include <atomic>
#include <cstring>

#include "base/parallel.h"
#include "base/platform.h"
#include "kernels/lists/span.h"
#include "kernels/series/window.h"

namespace pdp {

inline Clock clock_of(std::string_view format) {
  return Clock(format.substr(!format.empty()), format.starts_with('-'));
}

PDP_INLINE void copy_floats(const float* from, int64_t count, float* to) {
  if (count < 4 || count > 8) {
    return copy_short(reinterpret_cast<char*>(to), reinterpret_cast<const char*>(from), 4 * count);
  }
  std::memcpy(to, from, 16), std::memcpy(to + count - 4, from + count - 4, 16);
}

// What the tasks of one call share.
struct WindowCall {
  const Window& window;
  const PlacedRows& in;
  const Store* store;
  Words identities;
  bool outputs;
  std::array<Array, 2> results = {};
  std::atomic<int64_t> pooled = 0;
};

// Takes one entity after another through their rows. Each thread has its own.
class EntityWalk {
 public:
  explicit EntityWalk(WindowCall& call)
      : call_(call),
        in_(call.in),
        plan_(call.window.plan),
        line_(plan_),
        role_(call.store ? call.store->role : Store::kScan) {}

  // If it is given `next`, it leaves there what the store is to remember.
  void run(std::span<int32_t> rows, const Store::Entry* entry, const std::array<Words, 2>& tails,
           Store::Entry* next) {
    sort_by_time(in_.times, rows, times_);
    Words times = times_;
    Words words = entry ? Words(entry->state) : Words();
    if (role_ == Store::kStream && !call_.identities.empty() && times.front() != times.back()) {
      uint64_t request = 0;
      for (const int32_t row : rows) request += identity(row);
      if (entry && entry->request == (request |= 1)) words = entry->before, next = nullptr;
      if (next) next->request = request | 1;
    }
    EntityState state(words, plan_);
    changed_ = false;
    // Rows that follow the fit's tail have no use for the earlier one.
    const bool is_later = !tails[1].empty() && rows_before(tails[1], state, rows, times) == 0;
    for (const Words tail : std::span(tails).subspan(is_later)) {
      const size_t cut = tail.empty() ? rows.size() : rows_before(tail, state, rows, times);
      if (cut == rows.size()) continue;
      if (cut > 0) {
        follow(state, rows.first(cut), times.first(cut));
        save(own_), state = EntityState(own_, plan_);
        rows = rows.subspan(cut), times = times.subspan(cut);
      }
      state = joined(state, EntityState(tail, plan_));
    }
    follow(state, rows, times);
    if (next && (changed_ || role_ == Store::kScan)) save(next->state);
  }

 private:
  bool is_event(int32_t row) const {
    return !plan_.rules.filtered || std::abs(in_.values[plan_.series.size() * in_.rows + row]) > 0;
  }

  // How many rows come before the tail joins them: all, if the state has taken it in already.
  size_t rows_before(Words tail, const EntityState& state, std::span<const int32_t> rows,
                     Words times) const {
    const int64_t end = tail[1];
    if (state.size && state.times().back() > end) return rows.size();
    const size_t before = std::ranges::lower_bound(times, end) - times.begin();
    const auto is_event = [&](int32_t row) { return this->is_event(row); };
    if (plan_.rules.ties == Ties::kIndependent && state.size == 0 &&
        std::ranges::none_of(rows.first(before), is_event)) {
      return before;
    }
    return std::ranges::upper_bound(times, end) - times.begin();
  }

  // The hash of a row's cells rounds its numbers, so the series' own count in full.
  int64_t identity(int32_t row) const {
    const auto value = [&](size_t own) { return in_.values[own * in_.rows + row]; };
    return (call_.identities[row] ^ digest_of(plan_.series.size(), value)) | 1;
  }

  void save(std::vector<int64_t>& words) const {
    const bool marked = std::ranges::any_of(marks_, std::identity());
    line_.save(role_ == Store::kHistory ? 0 : line_.first_needed(), reached_,
               marked ? Words(marks_) : Words(), words);
  }

  // An entity's own events, and those of the fit's tail at the times where it has none.
  EntityState joined(const EntityState& own, EntityState tail) {
    if (own.size == 0) return tail.reached = std::max(tail.reached, own.reached), tail;
    const Words mine = own.times(), kept = tail.times();
    const auto needed = std::ranges::lower_bound(kept, mine[0]);
    if (tail.size == 0 ||
        (mine[0] <= kept[0] && std::ranges::all_of(needed, kept.end(), [&](int64_t time) {
           return std::ranges::binary_search(mine, time);
         }))) {
      return own;
    }
    const bool is_own = mine[0] <= kept[0];
    int64_t i = is_own ? std::ranges::upper_bound(mine, kept[0]) - mine.begin() : 0;
    int64_t j = is_own ? 0 : needed - kept.begin();
    line_.start(is_own ? own : tail, i + j, own.size + tail.size);
    while (i < own.size || j < tail.size) {
      if (j == tail.size || (i < own.size && mine[i] <= kept[j])) {
        line_.append(own, i++);
      } else if (i > 0 && mine[i - 1] == kept[j]) {
        ++j;
      } else {
        line_.append(tail, j++);
      }
    }
    line_.advance();
    line_.save(0, std::max(own.reached, tail.reached), {}, scratch_);
    // `own` may lie in the words of an earlier join.
    std::swap(joined_, scratch_);
    return EntityState(joined_, plan_);
  }

  // Adds the events among some rows to a state's, and writes the rows' outputs.
  void follow(const EntityState& state, std::span<const int32_t> rows, Words times) {
    // A supplied history may go on past the rows. Its later events then come in between them.
    const bool mingles = role_ == Store::kHistory && plan_.has_clock;
    if (!mingles && times[0] < state.reached) refuse(rows[0], state.reached);
    int64_t next = state.size;
    if (mingles) next = std::ranges::lower_bound(state.times(), times[0]) - state.times().begin();
    line_.start(state, next, state.size - next + std::ssize(rows));
    marks_.assign(state.marks.begin(), state.marks.end());
    queries_.resize(rows.size());
    const bool is_plain = role_ == Store::kScan && !plan_.rules.filtered &&
                          plan_.rules.ties != Ties::kRaise &&
                          (state.size == 0 || times[0] > state.times().back());
    is_plain ? add_all(rows, times) : add_each(state, next, mingles, rows, times);
    if (plan_.rules.horizon != 1 || plan_.rules.timed_horizon) {
      for (Query& query : queries_) {
        const int64_t seen = line_.visible(query.time, query.seen);
        query.is_next = query.is_next && seen == query.seen, query.seen = int32_t(seen);
      }
    }
    line_.advance();
    reached_ = role_ == Store::kScan ? times.back() : state.reached;
    if (line_.size) reached_ = std::max(reached_, line_.times[line_.size - 1]);
    if (call_.outputs) plan_.lists.empty() ? write_series() : write_lists();
  }

  // For rows that are all new events, and that nothing will be compared with.
  void add_all(std::span<const int32_t> rows, Words times) {
    const int64_t first = line_.size, count = std::ssize(rows);
    for (size_t series = 0; series < line_.raw.size(); ++series) {
      const double* const from = in_.values.data() + series * in_.rows;
      double* const to = line_.raw[series].data() + first;
      for (int64_t i = 0; i < count; ++i) to[i] = from[rows[i]];
    }
    std::ranges::copy(times, line_.times.begin() + first);
    const bool in_order = plan_.rules.ties == Ties::kInputOrder;
    Query* const out = queries_.data();
    for (int64_t i = 0, seen = 0; i < count; ++i) {
      if (in_order || times[i] != times[seen]) seen = i;
      out[i] = {times[i], rows[i], int32_t(first + seen), seen == i};
    }
    line_.size += count, marks_.clear();
  }

  // For any rows. The state's events from `next` on come in between them.
  void add_each(const EntityState& state, int64_t next, bool mingles, std::span<const int32_t> rows,
                Words times) {
    const Ties ties = plan_.rules.ties;
    const bool marks = role_ == Store::kStream && plan_.has_clock && ties != Ties::kRaise;
    const size_t series = line_.raw.size();
    int64_t earlier = 0;
    for (size_t i = 0; i < rows.size(); ++i) {
      const int32_t row = rows[i];
      const int64_t time = times[i];
      const auto value = [&](size_t own) { return in_.values[own * in_.rows + row]; };
      if (i + 8 < rows.size() && series) __builtin_prefetch(&in_.values[rows[i + 8]]);
      if (i == 0 || time != times[i - 1]) {
        if (!repeats_.empty()) repeats_.clear();
        for (; next < state.size && state.times()[next] <= time; ++next) {
          const int64_t at = line_.size;
          line_.append(state, next);
          if (line_.times[at] == time && ties != Ties::kRaise)
            repeats_.add(digest_of(series, [&](size_t own) { return line_.raw[own][at]; }), at);
        }
        earlier = line_.size;
        if (earlier && line_.times[earlier - 1] == time) {
          earlier = line_.earlier(time, earlier);
          for (size_t j = 0; j < marks_.size(); ++j) {
            if (marks_[j]) repeats_.add(marks_[j], line_.size - int64_t(marks_.size() - j));
          }
        }
      }
      int64_t place = line_.size;
      bool is_placed = is_event(row);
      if (is_placed) {
        const int64_t mark = marks && !call_.identities.empty() ? identity(row) : 0;
        int64_t repeated = -1;
        if (!repeats_.empty()) {
          if (mark) repeated = repeats_.claim(mark);
          if (repeated < 0) repeated = repeats_.claim(digest_of(series, value));
        }
        changed_ = true;
        if (repeated >= 0) {
          if (!mingles) marks_[marks_.size() - (line_.size - repeated)] = mark;
          place = repeated, is_placed = false;
        } else {
          if (ties == Ties::kRaise && earlier < place && !mingles) refuse(row, time);
          if (earlier == place) marks_.clear();
          if (marks || !marks_.empty()) marks_.push_back(mark);
          line_.times[line_.size++] = time;
          for (size_t own = 0; own < series; ++own) line_.raw[own][place] = value(own);
        }
      }
      const int64_t seen = ties == Ties::kInputOrder ? place : earlier;
      queries_[i] = {time, row, int32_t(seen), is_placed && seen == place};
    }
    while (next < state.size) line_.append(state, next++);
  }

  [[noreturn]] void refuse(int64_t row, int64_t reached) const {
    const Clock clock = clock_of(call_.window.format);
    const std::string time = clock.spelled(in_.times[row]);
    if (in_.times[row] == reached) {
      throw CellError(row, "its entity has another row at " + time +
                               ". Check group_by, remove one of them, or set ties='independent'.");
    }
    throw CellError(row,
                    "the row is out of order: it is at " + time +
                        ", and its entity has already reached " + clock.spelled(reached) + ".",
                    CellError::kOutOfOrder);
  }

  void write_series() {
    const int64_t width = plan_.rules.width, extra_width = plan_.rules.extra_width;
    float *const dense = call_.results[0].data<float>(), *const extra =
                                                             call_.results[1].data<float>();
    const auto write = [&](WindowRunner& runner, std::span<const Query> queries) {
      while (!queries.empty()) {
        size_t count = 1;
        while (count < std::min<size_t>(queries.size(), WindowRunner::kRows) &&
               queries[count].seen >= queries[count - 1].seen) {
          __builtin_prefetch(dense + queries[count++].row * width, 1);
        }
        const float* from = runner.run(line_, queries.first(count), in_.values.data(), in_.rows);
        for (const Query& query : queries.first(count)) {
          copy_floats(from, width, dense + query.row * width);
          copy_floats(from + width, extra_width, extra + query.row * extra_width);
          from += plan_.width;
        }
        queries = queries.subspan(count);
      }
    };
    const int64_t count = std::ssize(queries_), part = 4 * WindowRunner::kRows;
    // An entity with all the rows is the only task, so its rows are shared out instead.
    if (count <= part || std::ssize(times_) < in_.rows) {
      if (!runner_) runner_ = std::make_unique_for_overwrite<WindowRunner>();
      return write(*runner_, queries_);
    }
    parallel_tasks(divide_up(count, part), count * plan_.width, [&](int64_t task) {
      write(*std::make_unique_for_overwrite<WindowRunner>(),
            std::span(queries_).subspan(task * part, std::min(part, count - task * part)));
    });
  }

  // Each list's events go to the pool once, and each row gets a span of them.
  void write_lists() {
    const int64_t stride = std::ssize(plan_.lists) + 1;
    int64_t* const spans = call_.results[0].data<int64_t>();
    int64_t least = line_.size, most = 0;
    for (const Query& query : queries_) {
      __builtin_prefetch(spans + query.row * stride, 1);
      least = std::min<int64_t>(least, query.seen), most = std::max<int64_t>(most, query.seen);
    }
    for (int64_t index = 0; index < stride - 1; ++index) {
      const ListPlan& list = plan_.lists[index];
      int64_t young = 0;
      if (list.within) young = line_.earlier(back_from(queries_[0].time, list.within), least);
      const int64_t from = std::max(young, least - list.length);
      const int64_t shift = call_.pooled.fetch_add(most - from) - from;
      require(shift + most <= call_.results[1].shape.sizes[0], "a history's pool is too small");
      int64_t* const pool = call_.results[1].data<int64_t>();
      for (int64_t i = from; i < most; ++i) {
        const double value = list.series < 0 ? 0 : line_.raw[list.series][i];
        pool[shift + i] = list.series < 0 ? line_.times[i]
                          : list.whole    ? int64_t(std::abs(value) < 0x1p62 ? value : 0)
                                          : std::bit_cast<int64_t>(value == value ? value : 0);
      }
      for (const Query& query : queries_) {
        const int64_t oldest = list.within ? back_from(query.time, list.within) : INT64_MIN;
        while (young < query.seen && line_.times[young] < oldest) ++young;
        const int64_t start =
            std::min<int64_t>(std::max(young, query.seen - list.length), query.seen);
        spans[query.row * stride + index] = Span(shift + start, query.seen - start).word();
        spans[query.row * stride + stride - 1] = query.time;
      }
    }
  }

  WindowCall& call_;
  const PlacedRows& in_;
  const WindowPlan& plan_;
  Timeline line_;
  const Store::Role role_;
  std::unique_ptr<WindowRunner> runner_;
  std::vector<int64_t> times_, marks_, own_, joined_, scratch_;
  std::vector<Query> queries_;
  Repeats repeats_;
  int64_t reached_ = 0;
  bool changed_ = false;
};

}  // namespace pdp
