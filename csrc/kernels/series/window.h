// Runs the time series or the histories that share an order, entity by entity.
//
// An entity's rows follow its state in a store or, failing that, the tail that the fit kept. Rows
// from the fitted period see only each other, and the tail joins them at the first later row.
#pragma once

#include <array>
#include <bit>
#include <set>

#include "kernels/series/entities.h"
#include "kernels/series/store.h"

namespace pdp {

// Finds each row's entity and time. The text is the time, unless the format is empty, and then the
// key. A format starts with '+', or with '-' to descend.
void place_rows(const TextColumns& text, std::string_view format, std::span<int32_t> entities,
                std::span<int64_t> times);

struct PlacedRows {
  PlacedRows(std::span<const int32_t> entities, Words times, const ArrayView& values);
  explicit PlacedRows(std::span<const ArrayView> arrays)
      : PlacedRows(span_of<int32_t>(arrays[0], 1), span_of<int64_t>(arrays[1], 1), arrays[2]) {}

  std::span<const int32_t> entities;
  Words times;
  Reals values;  // [tracks, rows]
  int64_t rows, tracks;
};

class Window {
 public:
  // Takes the tensors of pdp.features.series.kernel.WindowPlan, which must outlive it, and the
  // members of WindowRules.
  Window(std::span<const ArrayView> arrays, Words rules);

  // Takes packed bytes, lengths and values, and uses its store in the thread's session, if any.
  // Series give two float32 matrices. Lists give spans [rows, lists + 1], whose last column is the
  // row's time, and the pool that those point into.
  std::array<Array, 2> run(std::span<const ArrayView> packed) const;
  std::array<Array, 2> run(const PlacedRows& rows, const Runs<uint8_t>& keys,
                           const Session* session) const;

  // The events that a fit keeps, by entity and time. The first `earlier` rows come from an earlier
  // fit, and are left out where the others repeat them.
  std::vector<int64_t> last_events(const PlacedRows& rows, int64_t earlier) const;
  // The FrozenStates after these events.
  std::vector<Array> states(const PlacedRows& rows, const Runs<uint8_t>& keys) const;

  const std::string_view format, subject;
  const WindowPlan plan;
  // Those from before the last partial fit, for that fit's own rows, and then the fit's.
  const std::array<FrozenStates, 2> tails;

 private:
  bool has_tails() const { return !tails[0].empty() || !tails[1].empty(); }
  Store* store_in(const Session* session) const;
};

// A hash of an event's values, which is never 0. value(i) gives that of series i.
template <class Value>
int64_t digest_of(size_t series, Value&& value) {
  uint64_t hash = 0x27D4EB2F165667C5;
  for (size_t i = 0; i < series; ++i) {
    hash = (hash ^ std::bit_cast<uint64_t>(observed(value(i)))) * 0x9E3779B185EBCA87;
    hash = (hash ^ hash >> 32) * 0xC2B2AE3D27D4EB4F, hash ^= hash >> 29;
  }
  return int64_t(hash | 1);
}

// Events at one time that a row may turn out to repeat. Each can be claimed once.
class Repeats {
 public:
  void clear() { open_.clear(); }
  bool empty() const { return open_.empty(); }
  void add(int64_t mark, int64_t event) { open_.emplace(mark, event); }
  // The first event with this mark, or -1.
  int64_t claim(int64_t mark) {
    const auto found = open_.lower_bound({mark, 0});
    if (found == open_.end() || found->first != mark) return -1;
    return open_.extract(found).value().second;
  }

 private:
  std::set<std::pair<int64_t, int64_t>> open_;
};

}  // namespace pdp
