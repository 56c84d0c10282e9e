// The state of each entity by its key: frozen in arrays, as a fit keeps it, or in a store that
// changes, as a stream keeps it.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "kernels/series/series.h"
#include "program/array.h"

namespace pdp {

template <class T>
std::span<const T> span_of(const ArrayView& view, int64_t dims) {
  constexpr Dtype dtype = std::is_same_v<T, double> ? Dtype::kFloat64
                          : sizeof(T) == 8          ? Dtype::kInt64
                          : sizeof(T) == 4          ? Dtype::kInt32
                                                    : Dtype::kUint8;
  require(view.dtype == dtype && view.shape.dims == dims,
          "a window's tensor has the wrong type or shape");
  return {static_cast<const T*>(view.data), size_t(view.shape.count())};
}

// Runs of an array, each of which is checked as it is taken.
template <class T>
struct Runs {
  std::span<const T> operator[](int64_t index) const {
    require(uint64_t(index) < ends.size(), "a run is absent");
    const int64_t from = index ? ends[index - 1] : 0, to = ends[index];
    require(0 <= from && from <= to && to <= std::ssize(values), "a run is out of range");
    return values.subspan(from, to - from);
  }

  std::span<const T> values;
  Words ends;
};

inline std::string_view key_at(const Runs<uint8_t>& keys, int64_t index) {
  const auto bytes = keys[index];
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// A view of five arrays: the keys' hashes in rising order, the keys and their ends, and the states
// and their ends.
class FrozenStates {
 public:
  explicit FrozenStates(std::span<const ArrayView> arrays);
  static std::vector<Array> of(std::vector<std::pair<std::string_view, Words>> entries);

  bool empty() const { return hashes_.empty(); }
  Words find(std::string_view key) const;

 private:
  Words hashes_;
  Runs<uint8_t> keys_;
  Runs<int64_t> states_;
};

// A window stages its changes, and `commit` makes them. One thread may use a store at a time.
class Store {
 public:
  static constexpr const char* kName = "pdp.store";

  enum Role : int64_t {
    kStream,   // counts a repeated row once
    kScan,     // takes a source's splits in order, and notes the time of rows that are no events
    kHistory,  // stands in for the fit's states, and keeps all events, for rows at any time
  };

  struct Entry {
    std::vector<int64_t> state;
    // If the last request had rows at several times: its digest, and the state before it.
    uint64_t request = 0;
    std::vector<int64_t> before;
  };
  struct Change {
    std::string key;
    Entry* entry = nullptr;  // null for a new entity
    Entry next;              // its state is empty if nothing changes
  };

  Store(int64_t name, Role role);
  Store(const Store& other)
      : name(other.name),
        role(other.role),
        newest(other.newest),
        forgotten(other.forgotten),
        entries_(other.entries_) {}

  size_t size() const { return entries_.size(); }
  Entry* find(const std::string& key);
  void commit();
  // Drops the entities, the fit's too, that have no row from this time on.
  void forget(int64_t time);

  // Takes the last four arrays of FrozenStates, and checks every state.
  void load(std::span<const ArrayView> arrays, int64_t tracks, int64_t averages);
  std::vector<Array> dump() const;
  // The states that a scan's last commit replaced, and their size.
  int64_t replaced_bytes() const;
  std::vector<Array> dump_replaced() const;

  const int64_t name;
  const Role role;
  int64_t newest = INT64_MIN, forgotten = INT64_MIN;
  std::vector<Change> staged;
  bool is_staged = false;

 private:
  std::unordered_map<std::string, Entry> entries_;
};

// The stores that windows use. An exported graph has no argument for them, so they go by thread.
struct Session {
  std::vector<Store*> stores = {};
  Words identities = {};  // per row, a hash of all its cells
  bool remembers, outputs, in_graph;
};

class UsingSession {
 public:
  explicit UsingSession(const Session& session);
  UsingSession(const UsingSession&) = delete;
  ~UsingSession();

  static const Session* current();

 private:
  const Session* outer_;
};

}  // namespace pdp
