#include "kernels/series/window.h"

#include <atomic>

#include "base/parallel.h"
#include "base/platform.h"
#include "kernels/series/entity_walk.h"

namespace pdp {
namespace {

std::string_view text_at(std::span<const ArrayView> arrays, size_t index) {
  require(arrays.size() == 17, "a window's plan has 17 tensors");
  const auto bytes = span_of<uint8_t>(arrays[index], 1);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <class Row, class T>
std::span<const Row> rows_of(const ArrayView& view) {
  const T* const data = span_of<T>(view, 2).data();
  require(view.shape.sizes[1] * sizeof(T) == sizeof(Row), "a plan's rows have the wrong size");
  return {reinterpret_cast<const Row*>(data), size_t(view.shape.sizes[0])};
}

WindowRules rules_of(Words words) {
  require(words.size_bytes() == sizeof(WindowRules), "a window has seven rules");
  return load<WindowRules>(reinterpret_cast<const char*>(words.data()));
}

}  // namespace

void place_rows(const TextColumns& text, std::string_view format, std::span<int32_t> entities,
                std::span<int64_t> times) {
  const int64_t first_key = !format.empty();
  require(text.columns() >= first_key, "the column of times is absent");
  const Clock clock = clock_of(format);
  if (format.empty()) std::ranges::fill(times, 0);
  // One thread numbers the entities while the others read times.
  parallel_tasks(1 + (first_key ? text.tiles(0) : 0), 2 * std::ssize(times), [&](int64_t task) {
    if (task-- == 0) return number_entities(text, first_key, entities);
    clock.read(text.tile(0, task), task * kTile, &times[task * kTile]);
  });
}

PlacedRows::PlacedRows(std::span<const int32_t> entities, Words times, const ArrayView& values)
    : entities(entities),
      times(times),
      values(span_of<double>(values, 2)),
      rows(std::ssize(entities)),
      tracks(values.shape.sizes[0]) {
  require(std::ssize(times) == rows && values.shape.sizes[1] == rows,
          "entities, times and values must have the same rows");
}

Window::Window(std::span<const ArrayView> arrays, Words rules)
    : format(text_at(arrays, 0)),
      subject(text_at(arrays, 6)),
      plan(rows_of<SeriesPlan, int64_t>(arrays[1]), rows_of<WindowOperation, int64_t>(arrays[2]),
           rows_of<ColumnPlan, double>(arrays[3]), span_of<double>(arrays[4], 1),
           rows_of<ListPlan, int64_t>(arrays[5]), rules_of(rules), !format.empty()),
      tails{FrozenStates(arrays.subspan(7)), FrozenStates(arrays.subspan(12))} {}

Store* Window::store_in(const Session* session) const {
  if (!session) return nullptr;
  const auto found = std::ranges::find(session->stores, plan.rules.name, &Store::name);
  return found == session->stores.end() ? nullptr : *found;
}

std::array<Array, 2> Window::run(std::span<const ArrayView> packed) const try {
  require(packed.size() == 3, "a window takes bytes, lengths and values");
  const auto lengths = span_of<int32_t>(packed[1], 2);
  const int64_t rows = packed[1].shape.sizes[1];
  const TextColumns text(span_of<uint8_t>(packed[0], 1), lengths, packed[1].shape.sizes[0], rows);
  const Array entities(Dtype::kInt32, {1, {rows}}), times(Dtype::kInt64, {1, {rows}});
  const std::span numbers(entities.data<int32_t>(), rows);
  place_rows(text, format, numbers, {times.data<int64_t>(), size_t(rows)});
  const Session* const session = UsingSession::current();
  std::vector<uint8_t> keys;
  std::vector<int64_t> ends;
  if (store_in(session) || has_tails()) entity_keys(text, !format.empty(), numbers, keys, ends);
  return run(PlacedRows(numbers, {times.data<int64_t>(), size_t(rows)}, packed[2]), {keys, ends},
             session);
} catch (const CellError& error) {
  throw error.in(std::string(subject));
}

std::array<Array, 2> Window::run(const PlacedRows& in, const Runs<uint8_t>& keys,
                                 const Session* session) const {
  Store* const store = store_in(session);
  require(in.tracks == std::ssize(plan.series) + plan.rules.filtered,
          "there must be values for each series");
  WindowCall call{*this, in, store, store ? session->identities : Words(),
                  !store || session->outputs};
  require(call.identities.empty() || std::ssize(call.identities) == in.rows,
          "a stream's model must pass the rows to its preprocessor as they are");
  const EntityRows grouped(in.entities);
  const std::vector<int64_t> cuts = grouped.tasks();
  const int64_t tasks = std::ssize(cuts) - 1;

  std::vector<std::array<Words, 2>> kept(grouped.entities());
  if (store) store->staged.resize(kept.size()), store->is_staged = false;
  const bool uses_tails = has_tails() && !(store && store->role == Store::kHistory);
  // An event may reach the pool three times: before, between and after the tails.
  std::atomic<int64_t> events = in.rows;
  parallel_tasks(store || uses_tails ? tasks : 0, 16 * grouped.entities(), [&](int64_t task) {
    int64_t words = 0;
    for (int64_t entity = std::max<int64_t>(cuts[task], 0); entity < cuts[task + 1]; ++entity) {
      const std::string_view key = key_at(keys, entity);
      if (store) {
        Store::Change& change = store->staged[entity];
        change.entry = store->find(change.key = key);
        change.next.state.clear(), change.next.before.clear(), change.next.request = 0;
        if (change.entry)
          words += std::ssize(change.entry->state) + std::ssize(change.entry->before);
      }
      for (size_t i = 0; uses_tails && i < tails.size(); ++i) {
        const Words tail = tails[i].find(key);
        if (tail.size() < 3 || (store && tail[1] < store->forgotten)) continue;
        kept[entity][i] = tail, words += std::ssize(tail);
      }
    }
    events += words / plan.tracks;
  });

  const int64_t lists = std::ssize(plan.lists);
  auto& [first, second] = call.results;
  // A graph goes on with blank outputs. A caller that runs the window alone needs none.
  const int64_t rows = call.outputs || session->in_graph ? in.rows : 0;
  first = lists ? Array(Dtype::kInt64, {2, {rows, lists + 1}})
                : Array(Dtype::kFloat32, {2, {rows, plan.rules.width}});
  // Pages of the pool that stay unused are never touched.
  second = lists ? Array(Dtype::kInt64, {1, {call.outputs ? 3 * events * lists : 0}})
                 : Array(Dtype::kFloat32, {2, {rows, plan.rules.extra_width}});
  if (!call.outputs) {
    for (Array& own : call.results)
      std::fill_n(own.buffer.get(), own.shape.count() * size_of(own.dtype), 0);
  }
  const bool remembers = store && session->remembers;
  parallel_tasks(tasks, in.rows * (plan.width + 4), [&](int64_t task) {
    EntityWalk walk(call);
    for (int64_t entity = cuts[task]; entity < cuts[task + 1]; ++entity) {
      const std::span<int32_t> rows = grouped.of(entity);
      if (entity < 0) {
        // A row without an entity has no earlier rows, and is no other row's.
        for (size_t i = 0; call.outputs && i < rows.size(); ++i)
          walk.run(rows.subspan(i, 1), nullptr, {}, nullptr);
      } else if (!rows.empty()) {
        Store::Change* const change = store ? &store->staged[entity] : nullptr;
        walk.run(rows, change ? change->entry : nullptr, kept[entity],
                 remembers ? &change->next : nullptr);
      }
    }
  });
  if (lists) second.shape.sizes[0] = call.pooled;
  if (store) store->is_staged = remembers;
  return std::move(call.results);
}

}  // namespace pdp
