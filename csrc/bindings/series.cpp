// Ops on time series. Their text columns are the time, if there is one, and then the entity's key.
#include "kernels/series/series.h"

#include <memory>

#include "base/parallel.h"
#include "bindings/tensor.h"
#include "kernels/series/entities.h"

namespace pdp {
namespace {

// The rows that one task takes, in whole entities.
constexpr int64_t kTaskRows = 16384;

// The bytes of a format, or none if rows have no time. It starts with '+', or '-' to descend.
struct Ordering : Input<uint8_t> {
  explicit Ordering(const Tensor& format) : Input(format, 1, "format") {}

  int64_t first_key() const { return !empty(); }
  Clock clock() const {
    const std::string_view text(reinterpret_cast<const char*>(data()), size());
    return Clock(text.substr(std::min<size_t>(size(), 1)), text.starts_with('-'));
  }
};

// Packed text: the column of times, if there is one, and then those of the key.
struct Keyed {
  Keyed(const Tensor& data, const Tensor& lengths, const Tensor& format)
      : bytes(data, 1, "data"),
        sizes(lengths, 2, "lengths"),
        rows(sizes.shape(1)),
        text(bytes, sizes, sizes.shape(0), rows),
        ordering(format) {
    require(text.columns() >= ordering.first_key(), "the column of times is absent");
  }

  const Input<uint8_t> bytes;
  const Input<int32_t> sizes;
  const int64_t rows;
  const TextColumns text;
  const Ordering ordering;
};

// Each row's entity, and its time.
std::tuple<Tensor, Tensor> place_rows(const Tensor& data, const Tensor& lengths,
                                      const Tensor& format) {
  const Keyed in(data, lengths, format);
  const Output<int32_t> entities({in.rows});
  const Output<int64_t> times({in.rows});
  const Clock clock = in.ordering.clock();
  if (in.ordering.empty()) std::ranges::fill(times, 0);
  // One thread numbers the entities while the others read times.
  parallel_tasks(1 + (in.ordering.empty() ? 0 : in.text.tiles(0)), 2 * in.rows, [&](int64_t task) {
    if (task-- == 0) return number_entities(in.text, in.ordering.first_key(), entities);
    clock.read(in.text.tile(0, task), task * kTile, &times[task * kTile]);
  });
  return {entities.tensor, times.tensor};
}

std::tuple<Tensor, Tensor> series_keys(const Tensor& data, const Tensor& lengths,
                                       const Tensor& format, const Tensor& entities) {
  const Keyed in(data, lengths, format);
  const Input<int32_t> numbers(entities, 1, "entities");
  require(numbers.shape(0) == in.rows, "there must be an entity per row");
  std::vector<uint8_t> bytes;
  std::vector<int64_t> ends;
  entity_keys(in.text, in.ordering.first_key(), numbers, bytes, ends);
  return {tensor_of(bytes), tensor_of(ends)};
}

class Job {
 public:
  Job(const Tensor& entities, const Tensor& times, const Tensor& values, const Tensor& format,
      const Tensor& series, const Tensor& operations, const Tensor& columns,
      const Tensor& constants, int64_t width, int64_t extra_width, bool unique)
      : entities_(entities, 1, "entities"),
        times_(times, 1, "times"),
        series_(series, 2, "series"),
        operations_(operations, 2, "operations"),
        values_(values, 2, "values"),
        columns_(columns, 2, "columns"),
        constants_(constants, 1, "constants"),
        ordering_(format),
        window_plan_(rows_as<SeriesPlan>(series_, "series must have 3 columns"),
                     rows_as<WindowOperation>(operations_, "operations must have 10 columns"),
                     rows_as<ColumnPlan>(columns_, "columns must have 7 columns"), constants_,
                     int64_t(uint64_t(width) + uint64_t(extra_width))),
        rows_(entities_.shape(0)),
        width_(width),
        extra_width_(extra_width),
        unique_(unique) {
    require(times_.shape(0) == rows_ && values_.shape(1) == rows_ && rows_ <= INT32_MAX &&
                values_.shape(0) == series_.shape(0) && width >= 0 && extra_width >= 0,
            "entities, times and values must have the same rows, and a plan per series");
    sort_by_entity();
  }

  int64_t entities() const { return int64_t(starts_.size()) - 2; }

  // With a history, entity i goes on from history[ends[i - 1]:ends[i]], and its new history is
  // left in `saved`.
  std::tuple<Tensor, Tensor> run(bool outputs, const Input<int64_t>* history = nullptr,
                                 const Input<int64_t>* ends = nullptr) {
    const Output<float> dense({outputs ? rows_ : 0, width_}),
        extra({outputs ? rows_ : 0, extra_width_});
    dense_ = dense.data(), extra_ = extra.data();
    std::vector<int64_t> cuts = {0};
    for (int64_t slot = 1; slot <= entities() + 1; ++slot) {
      if (starts_[slot] - starts_[cuts.back()] >= task_rows() || slot > entities())
        cuts.push_back(slot);
    }
    saved.resize(history ? cuts.size() - 1 : 0), saved_sizes.resize(history ? entities() : 0);
    parallel_tasks(int64_t(cuts.size()) - 1, rows_ * window_plan_.width, [&](int64_t task) {
      Timeline line(window_plan_);
      const auto runner = std::make_unique_for_overwrite<WindowRunner>();
      for (int64_t slot = cuts[task], entity = slot - 1; slot < cuts[task + 1]; ++slot, ++entity) {
        const std::span<int32_t> rows(order_.get() + starts_[slot],
                                      order_.get() + starts_[slot + 1]);
        if (entity < 0) {
          // A row without an entity has no earlier rows, and is no other row's.
          for (size_t i = 0; outputs && i < rows.size(); ++i) {
            load(line, {}, rows.subspan(i, 1)), write(line, *runner, rows.subspan(i, 1));
          }
          continue;
        }
        const int64_t from = history && entity ? (*ends)[entity - 1] : 0;
        load(line,
             history ? history->subspan(from, (*ends)[entity] - from) : std::span<const int64_t>(),
             rows);
        if (outputs) write(line, *runner, rows);
        if (history) {
          const size_t before = saved[task].size();
          line.save(saved[task]);
          saved_sizes[entity] = int64_t(saved[task].size() - before);
        }
      }
    });
    return {dense.tensor, extra.tensor};
  }

  std::vector<std::vector<int64_t>> saved;
  std::vector<int64_t> saved_sizes;

 private:
  int64_t task_rows() const { return std::clamp<int64_t>(rows_ / 16, 512, kTaskRows); }

  // A counting sort. Slot 0 holds the rows without an entity, and slot i + 1 those of entity i.
  void sort_by_entity() {
    int32_t least = 0, most = -1;
    for (const int32_t entity : entities_)
      least = std::min(least, entity), most = std::max(most, entity);
    require(least >= -1 && most < rows_, "an entity's number is out of range");
    starts_.assign(size_t(most) + 4, 0);
    for (const int32_t entity : entities_) ++starts_[int64_t(entity) + 3];
    for (size_t i = 1; i < starts_.size(); ++i) starts_[i] += starts_[i - 1];
    order_ = std::make_unique_for_overwrite<int32_t[]>(rows_);
    advise_huge_pages(order_.get(), 4 * rows_);
    for (int32_t row = 0; row < rows_; ++row) order_[starts_[int64_t(entities_[row]) + 2]++] = row;
    starts_.pop_back();
  }

  // Puts the rows in order of time, and after the history.
  void load(Timeline& line, std::span<const int64_t> history, std::span<int32_t> rows) const {
    line.start(history, int64_t(rows.size()));
    int64_t* const times = line.times.data() + line.first;
    for (size_t i = 0; i < rows.size(); ++i) times[i] = times_[rows[i]];
    if (!std::is_sorted(times, times + rows.size())) sort_by_time(times, rows);
    for (int64_t i = line.first ? 0 : 1; i < int64_t(rows.size()) && (unique_ || i == 0); ++i) {
      if (times[i] < times[i - 1] || (unique_ && times[i] == times[i - 1]))
        refuse(rows[i], times[i - 1]);
    }
    for (size_t series = 0; series < line.raw.size(); ++series) {
      const double* const from = values_.data() + series * rows_;
      double* const to = line.raw[series].data() + line.first;
      for (size_t i = 0; i < rows.size(); ++i) to[i] = from[rows[i]];
    }
    line.advance();
  }

  static void sort_by_time(int64_t* times, std::span<int32_t> rows) {
    std::vector<std::pair<int64_t, int32_t>> pairs(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) pairs[i] = {times[i], rows[i]};
    std::ranges::sort(pairs);
    for (size_t i = 0; i < rows.size(); ++i) std::tie(times[i], rows[i]) = pairs[i];
  }

  [[noreturn]] void refuse(int64_t row, int64_t reached) const {
    const Clock clock = ordering_.clock();
    const std::string time = clock.spelled(times_[row]);
    if (times_[row] == reached) {
      throw CellError(row, "its entity has another row at " + time +
                               ". Check group_by, remove one of them, or set ties='input_order'.");
    }
    throw CellError(row,
                    "the row is out of order: it is at " + time +
                        ", and its entity has already reached " + clock.spelled(reached) + ".",
                    CellError::kOutOfOrder);
  }

  void write(const Timeline& line, WindowRunner& runner, std::span<const int32_t> rows) const {
    const auto write_run = [&](WindowRunner& own, int64_t begin, int64_t end) {
      for (; begin < end; begin += WindowRunner::kRows) {
        const auto run = rows.subspan(begin, std::min(WindowRunner::kRows, end - begin));
        for (const int32_t row : run) __builtin_prefetch(dense_ + row * width_, 1);
        const float* from = own.run(line, line.first + begin, int64_t(run.size()));
        for (const int32_t row : run) {
          copy_floats(from, width_, dense_ + row * width_);
          copy_floats(from + width_, extra_width_, extra_ + row * extra_width_);
          from += window_plan_.width;
        }
      }
    };
    const int64_t count = int64_t(rows.size()), part = 4 * WindowRunner::kRows;
    // An entity with all the rows is the only task, so its rows are shared out instead.
    if (count <= part || count < rows_) return write_run(runner, 0, count);
    parallel_tasks(divide_up(count, part), count * window_plan_.width, [&](int64_t task) {
      write_run(*std::make_unique_for_overwrite<WindowRunner>(), task * part,
                std::min(count, task * part + part));
    });
  }

  static PDP_INLINE void copy_floats(const float* from, int64_t count, float* to) {
    if (count < 4 || count > 8) {
      return copy_short(reinterpret_cast<char*>(to), reinterpret_cast<const char*>(from),
                        4 * count);
    }
    std::memcpy(to, from, 16), std::memcpy(to + count - 4, from + count - 4, 16);
  }

  Input<int32_t> entities_;
  Input<int64_t> times_, series_, operations_;
  Input<double> values_, columns_, constants_;
  Ordering ordering_;
  WindowPlan window_plan_;
  int64_t rows_, width_, extra_width_;
  bool unique_;
  std::vector<int32_t> starts_;
  std::unique_ptr<int32_t[]> order_;
  float *dense_ = nullptr, *extra_ = nullptr;
};

std::tuple<Tensor, Tensor> series_features(const Tensor& entities, const Tensor& times,
                                           const Tensor& values, const Tensor& format,
                                           const Tensor& series, const Tensor& operations,
                                           const Tensor& columns, const Tensor& constants,
                                           int64_t width, int64_t extra_width, bool unique) {
  return Job(entities, times, values, format, series, operations, columns, constants, width,
             extra_width, unique)
      .run(true);
}

// Both of the above in one. `subject` is what an error calls the column of times.
std::tuple<Tensor, Tensor> window(const Tensor& data, const Tensor& lengths, const Tensor& values,
                                  const Tensor& format, const Tensor& series,
                                  const Tensor& operations, const Tensor& columns,
                                  const Tensor& constants, int64_t width, int64_t extra_width,
                                  bool unique, const Tensor& subject) try {
  const auto [entities, times] = place_rows(data, lengths, format);
  return series_features(entities, times, values, format, series, operations, columns, constants,
                         width, extra_width, unique);
} catch (const CellError& error) {
  const Input<uint8_t> name(subject, 1, "subject");
  throw error.in(std::string(name.begin(), name.end()));
}

std::tuple<Tensor, Tensor, Tensor, Tensor> continue_series(
    const Tensor& entities, const Tensor& times, const Tensor& values, const Tensor& format,
    const Tensor& series, const Tensor& operations, const Tensor& columns, const Tensor& constants,
    int64_t width, int64_t extra_width, bool unique, const Tensor& history, const Tensor& ends,
    bool outputs) {
  Job job(entities, times, values, format, series, operations, columns, constants, width,
          extra_width, unique);
  const Input<int64_t> words(history, 1, "history"), cuts(ends, 1, "ends");
  require(cuts.shape(0) == job.entities() && std::ranges::is_sorted(cuts) &&
              (cuts.empty() || (cuts[0] >= 0 && cuts.back() == words.shape(0))),
          "the ends must cut the history into one run per entity");
  const auto [dense, extra] = job.run(outputs, &words, &cuts);
  int64_t total = 0;
  for (int64_t& size : job.saved_sizes) size = total += size;
  const Output<int64_t> saved({total});
  int64_t* at = saved.data();
  for (const auto& part : job.saved) at = std::ranges::copy(part, at).out;
  return {dense, extra, saved.tensor, tensor_of(job.saved_sizes)};
}

}  // namespace

#define PDP_WINDOW_PLAN                                                         \
  "Tensor values, Tensor format, Tensor series, Tensor steps, Tensor columns, " \
  "Tensor constants, int width, int extra_width, bool unique"
#define PDP_SERIES "Tensor entities, Tensor times, " PDP_WINDOW_PLAN

STABLE_TORCH_LIBRARY_FRAGMENT(pdp, m) {
  m.def("place_rows(Tensor data, Tensor lengths, Tensor format) -> (Tensor, Tensor)");
  m.def(
      "series_keys(Tensor data, Tensor lengths, Tensor format, Tensor entities) -> (Tensor, "
      "Tensor)");
  m.def("series_features(" PDP_SERIES ") -> (Tensor, Tensor)");
  m.def("window(Tensor data, Tensor lengths, " PDP_WINDOW_PLAN
        ", Tensor subject) -> (Tensor, Tensor)");
  m.def("continue_series(" PDP_SERIES
        ", Tensor history, Tensor ends, bool outputs) -> (Tensor, Tensor, Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(pdp, CPU, m) {
  m.impl("place_rows", PDP_BOX(&place_rows));
  m.impl("series_keys", PDP_BOX(&series_keys));
  m.impl("series_features", PDP_BOX(&series_features));
  m.impl("window", PDP_BOX(&window));
  m.impl("continue_series", PDP_BOX(&continue_series));
}

}  // namespace pdp
