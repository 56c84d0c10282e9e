#include "kernels/series/store.h"

#include <utility>

#include "base/xxh64.h"

namespace pdp {
namespace {

thread_local const Session* session_in_use = nullptr;

int64_t hash_of(std::string_view key) { return int64_t(xxh64(key) >> 1); }

int64_t reached(const Store::Entry& entry) { return entry.state[1]; }

}  // namespace

FrozenStates::FrozenStates(std::span<const ArrayView> arrays)
    : hashes_(span_of<int64_t>(arrays[0], 1)),
      keys_{span_of<uint8_t>(arrays[1], 1), span_of<int64_t>(arrays[2], 1)},
      states_{span_of<int64_t>(arrays[3], 1), span_of<int64_t>(arrays[4], 1)} {}

std::vector<Array> FrozenStates::of(std::vector<std::pair<std::string_view, Words>> entries) {
  const int64_t count = std::ssize(entries);
  std::vector<std::pair<int64_t, int64_t>> order(count);
  int64_t bytes = 0, words = 0;
  for (int64_t i = 0; i < count; ++i) {
    order[i] = {hash_of(entries[i].first), i};
    bytes += std::ssize(entries[i].first), words += std::ssize(entries[i].second);
  }
  std::ranges::sort(order);
  std::vector<Array> out;
  for (const int64_t size : {count, bytes, count, words, count})
    out.emplace_back(out.size() == 1 ? Dtype::kUint8 : Dtype::kInt64, Shape{1, {size}});
  bytes = words = 0;
  for (int64_t i = 0; i < count; ++i) {
    const auto& [key, state] = entries[order[i].second];
    std::ranges::copy(key, out[1].data<char>() + bytes);
    std::ranges::copy(state, out[3].data<int64_t>() + words);
    out[0].data<int64_t>()[i] = order[i].first;
    out[2].data<int64_t>()[i] = bytes += std::ssize(key);
    out[4].data<int64_t>()[i] = words += std::ssize(state);
  }
  return out;
}

Words FrozenStates::find(std::string_view key) const {
  if (empty()) return {};
  // Hashes are spread evenly, so the search starts from a guess and widens.
  const int64_t hash = hash_of(key), count = std::ssize(hashes_);
  int64_t low = int64_t(__int128(hash) * count >> 63), high = low;
  for (int64_t step = 8; low > 0 && hashes_[low] >= hash; step *= 2)
    low = std::max<int64_t>(low - step, 0);
  for (int64_t step = 8; high < count && hashes_[high] < hash; step *= 2)
    high = std::min(high + step, count);
  int64_t at = std::lower_bound(hashes_.data() + low, hashes_.data() + high, hash) - hashes_.data();
  for (; at < count && hashes_[at] == hash; ++at) {
    if (key_at(keys_, at) == key) return states_[at];
  }
  return {};
}

Store::Store(int64_t name, Role role) : name(name), role(role) {
  require(role >= kStream && role <= kHistory, "a store has no such role");
}

Store::Entry* Store::find(const std::string& key) {
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : &found->second;
}

void Store::commit() {
  if (!std::exchange(is_staged, false)) return;
  for (Change& change : staged) {
    if (change.next.state.empty()) continue;
    Entry& entry = change.entry ? *change.entry : entries_[change.key];
    if (change.next.request) change.next.before = entry.state;
    std::swap(entry, change.next);
    newest = std::max(newest, reached(entry));
  }
  // One row's buffers serve the next call, and a scan goes on to ask for the replaced states.
  if (role != kScan && staged.size() > 1) staged = std::vector<Change>();
}

void Store::forget(int64_t time) {
  staged.clear(), forgotten = std::max(forgotten, time);
  std::erase_if(entries_, [&](const auto& own) { return reached(own.second) < time; });
}

void Store::load(std::span<const ArrayView> arrays, int64_t tracks, int64_t averages) {
  require(arrays.size() == 4 && tracks >= 1 && tracks < 1 << 30 && uint64_t(averages) < 1 << 30,
          "a store takes four arrays");
  const Runs<uint8_t> keys{span_of<uint8_t>(arrays[0], 1), span_of<int64_t>(arrays[1], 1)};
  const Runs<int64_t> states{span_of<int64_t>(arrays[2], 1), span_of<int64_t>(arrays[3], 1)};
  entries_.reserve(keys.ends.size());
  for (int64_t i = 0; i < std::ssize(keys.ends); ++i) {
    const Words words = states[i];
    require(!words.empty(), "an entity's state is not valid");
    newest = std::max(newest, EntityState(words, tracks, averages).reached);
    entries_[std::string(key_at(keys, i))].state.assign(words.begin(), words.end());
  }
}

std::vector<Array> Store::dump() const {
  std::vector<std::pair<std::string_view, Words>> all;
  for (const auto& [key, entry] : entries_) all.emplace_back(key, entry.state);
  return FrozenStates::of(std::move(all));
}

int64_t Store::replaced_bytes() const {
  int64_t bytes = 0;
  for (const Change& change : staged) {
    if (!change.next.state.empty())
      bytes += std::ssize(change.key) + 8 * (2 + std::ssize(change.next.state));
  }
  return bytes;
}

std::vector<Array> Store::dump_replaced() const {
  std::vector<std::pair<std::string_view, Words>> all;
  for (const Change& change : staged) {
    if (!change.next.state.empty()) all.emplace_back(change.key, change.next.state);
  }
  return FrozenStates::of(std::move(all));
}

UsingSession::UsingSession(const Session& session)
    : outer_(std::exchange(session_in_use, &session)) {
  for (Store* store : session.stores) store->is_staged = false;
}

UsingSession::~UsingSession() { session_in_use = outer_; }

const Session* UsingSession::current() { return session_in_use; }

}  // namespace pdp
