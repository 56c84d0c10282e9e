#include "kernels/table.h"

#include <algorithm>
#include <limits>

#include "kernels/errors.h"
#include "kernels/spelling.h"

namespace pdp {
namespace {

constexpr int64_t kMostSlots = std::numeric_limits<uint32_t>::max();
// A table this small stays in the nearest caches, and needs no prefetching.
constexpr int64_t kCachedSlots = 1024;
// For fewer cells, setting up a tile costs more than it saves.
constexpr int64_t kLeastProbed = 4;

uint32_t next_slot(uint32_t slot, size_t slots) { return slot + 1 == slots ? 1 : slot + 1; }

// Calls visit(index, key, home) for each key, with the slots of later keys on their way to cache.
template <class Visit>
void for_each_key(const KeyStore& keys, int64_t first, int64_t count, std::span<const Slot> slots,
                  Visit&& visit) {
  constexpr int64_t kAhead = 32;
  Key waiting[kAhead];
  uint32_t homes[kAhead];
  for (int64_t i = 0; i < count + kAhead; ++i) {
    const int64_t at = i % kAhead;
    if (i >= kAhead) visit(i - kAhead, waiting[at], homes[at]);
    if (i >= count) continue;
    waiting[at] = key_of(keys[first + i]);
    homes[at] = 1 + home_slot(waiting[at].word, waiting[at].tag, uint32_t(slots.size() - 1));
    __builtin_prefetch(&slots[homes[at]]);
  }
}

}  // namespace

std::string_view KeyStore::operator[](int64_t index) const {
  require(index >= 0 && size_t(index) + 1 < offsets.size(), "a key's index is out of bounds");
  const int64_t begin = offsets[index], end = offsets[index + 1];
  require(0 <= begin && begin <= end && size_t(end) <= data.size(),
          "a key's offsets are out of bounds");
  return {reinterpret_cast<const char*>(data.data()) + begin, size_t(end - begin)};
}

int64_t slots_for(int64_t keys) {
  require(keys >= 0 && keys < kMostSlots / 2 - 2, "a vocabulary has over two billion keys");
  // A small table can afford to be emptier, which saves mispredicted branches.
  return std::max(2 * keys, std::min<int64_t>(4 * keys, 16384)) + 2;
}

void build_table(const KeyStore& keys, int64_t first, int64_t count, std::span<Slot> slots) {
  std::ranges::fill(slots, Slot{});
  for_each_key(keys, first, count, slots, [&](int64_t index, Key key, uint32_t at) {
    for (; slots[at].tag != 0; at = next_slot(at, slots.size())) {
      require(slots[at].word != key.word || slots[at].tag != key.tag ||
                  keys[first + slots[at].number - 1] != keys[first + index],
              "a vocabulary holds a key twice");
    }
    slots[at] = {key.word, key.tag, uint32_t(index + 1)};
  });
}

void check_table(const KeyStore& keys, int64_t first, int64_t count, std::span<const Slot> slots) {
  int64_t empty = 0;
  for (const Slot& slot : slots) empty += (slot.word | slot.tag | slot.number) == 0;
  require(empty == int64_t(slots.size()) - count && slots[0].tag == 0,
          "a hash table has the wrong number of entries");
  for_each_key(keys, first, count, slots, [&](int64_t index, Key key, uint32_t at) {
    while (slots[at].tag != 0 && slots[at].number != index + 1) at = next_slot(at, slots.size());
    require(slots[at].word == key.word && slots[at].tag == key.tag,
            "a hash table does not match its keys");
  });
}

Table::Table(const TablePlan& plan, std::span<const Slot> slots, const KeyStore& keys)
    : plan_(plan), keys_(keys) {
  require(plan.first_slot >= 0 && plan.slots >= 2 && plan.slots <= kMostSlots &&
              plan.first_slot <= int64_t(slots.size()) - plan.slots,
          "a table's slots are out of bounds");
  require(plan.first_key >= 0 && plan.keys >= 0 &&
              plan.first_key < int64_t(keys.offsets.size()) - plan.keys,
          "a table's keys are out of bounds");
  require(plan.unknown_buckets >= 0 && plan.unknown_buckets <= int64_t(1) << 62,
          "a table's number of buckets is out of range");
  slots_ = slots.data() + plan.first_slot;
  id_base_ = plan.unknown_buckets ? kUnknownId + plan.unknown_buckets - 1 : -1;
}

// The key's number, or 0.
uint32_t Table::find(std::string_view text) const {
  const Key key = key_of(text);
  uint32_t at = 1 + home_slot(key.word, key.tag, uint32_t(plan_.slots - 1));
  for (int64_t left = plan_.slots; left > 0 && slots_[at].tag != 0; --left) {
    const Slot& slot = slots_[at];
    if (slot.word == key.word && slot.tag == key.tag &&
        (key.tag < kLongTag || keys_[plan_.first_key + slot.number - 1] == text)) {
      return slot.number;
    }
    at = next_slot(at, plan_.slots);
  }
  return 0;
}

// The id of text that is not a key as it stands; negative if the table is strict.
int64_t Table::unknown_id(std::string_view text) const {
  if (const auto plain = plan_.respell ? respelled(text) : std::nullopt; plain && *plain != text) {
    text = *plain;
    if (const uint32_t number = find(text)) return id_base_ + number;
  }
  if (plan_.unknown_buckets <= 1) return plan_.unknown_buckets ? kUnknownId : -1;
  return kUnknownId + int64_t(xxh64(text, plan_.seed) % uint64_t(plan_.unknown_buckets));
}

// Probes in rounds with no branch on any key: a round looks at one slot for each key that is still
// open, and fetches the slot for its next round. So neither collisions nor cache misses stall it.
void Table::probe(const Cells& cells, int64_t* __restrict out, int64_t stride) const {
  KeyTile tile;
  tile.read(cells);
  tile.place(uint32_t(plan_.slots));
  const Slot* const slots = slots_;
  const int64_t base = id_base_, count = cells.count;
  const auto settle = [&](int64_t i, const Slot& slot) {
    const uint32_t tag = tile.tags[i];
    out[i * stride] = kMissingId + ((base + slot.number - kMissingId) & -int64_t(tag != 0));
    return ((slot.word ^ tile.words[i]) | (slot.tag ^ tag)) == 0;
  };
  uint16_t open[kTile], unknown[kTile];
  int64_t opened = 0, unknowns = 0;
  if (plan_.slots > kCachedSlots) {
    for (int64_t i = 0; i < KeyTile::kAhead; ++i) __builtin_prefetch(slots + tile.homes[i]);
    for (int64_t i = 0; i < count; ++i) {
      __builtin_prefetch(slots + tile.homes[i + KeyTile::kAhead]);
      open[opened] = uint16_t(i), opened += !settle(i, slots[tile.homes[i]]);
    }
  } else {
    for (int64_t i = 0; i < count; ++i) {
      open[opened] = uint16_t(i), opened += !settle(i, slots[tile.homes[i]]);
    }
  }
  for (int64_t rounds_left = plan_.slots; opened > 0; --rounds_left) {
    int64_t going = 0;
    for (int64_t j = 0; j < opened; ++j) {
      const uint16_t i = open[j];
      const bool ends = (slots[tile.homes[i]].tag == 0) | (rounds_left == 0);
      unknown[unknowns] = i, unknowns += ends;
      open[going] = i, going += !ends;
      tile.homes[i] = next_slot(tile.homes[i], plan_.slots);
      __builtin_prefetch(slots + tile.homes[i]);
    }
    opened = 0;
    for (int64_t j = 0; j < going; ++j) {
      const uint16_t i = open[j];
      open[opened] = i, opened += !settle(i, slots[tile.homes[i]]);
    }
  }
  for (int64_t j = 0; j < unknowns; ++j) {
    const uint16_t i = unknown[j];
    out[i * stride] = tile.tags[i] ? unknown_id(tile.text(i)) : kMissingId;
    tile.tags[i] = 0;
  }
  if (tile.has_long_keys) confirm_long_keys(tile, out, stride);
}

// So far only their hashes have matched.
void Table::confirm_long_keys(const KeyTile& tile, int64_t* out, int64_t stride) const {
  uint16_t found[kTile];
  std::string_view keys[kTile];
  int64_t count = 0;
  for (int64_t i = 0; i < tile.count; ++i) {
    found[count] = uint16_t(i), count += tile.tags[i] >= kLongTag;
  }
  for (int64_t j = 0; j < count; ++j) {
    keys[j] = keys_[plan_.first_key + out[found[j] * stride] - id_base_ - 1];
    __builtin_prefetch(keys[j].data());
  }
  for (int64_t j = 0; j < count; ++j) {
    const std::string_view text = tile.text(found[j]);
    if (keys[j] == text) continue;
    const uint32_t number = find(text);
    out[found[j] * stride] = number ? id_base_ + number : unknown_id(text);
  }
}

void Table::look_up(const Cells& cells, int64_t* out, int64_t stride, int64_t column,
                    int64_t first_row) const {
  if (plan_.keys > 0 && cells.count >= kLeastProbed) {
    probe(cells, out, stride);
  } else {
    cells.for_each([&](int64_t i, std::string_view text, bool present) {
      const uint32_t number = present && plan_.keys > 0 ? find(text) : 0;
      out[i * stride] = number ? id_base_ + number : present ? unknown_id(text) : kMissingId;
    });
  }
  if (plan_.unknown_buckets > 0) return;
  cells.for_each([&](int64_t i, std::string_view text, bool present) {
    if (!present) {
      throw CellError(column, first_row + i,
                      "the label is missing. Drop such rows, or leave out the whole column.");
    }
    if (out[i * stride] < 0) {
      throw CellError(column, first_row + i,
                      quoted(text) +
                          " is not a class that was seen at fit. Correct it, add it with "
                          "partial_fit, or leave out the whole column.");
    }
  });
}

}  // namespace pdp
