#include "kernels/table.h"

#include <algorithm>
#include <limits>

#include "kernels/errors.h"
#include "kernels/spelling.h"

namespace pdp {
namespace {

constexpr int64_t kMostSlots = std::numeric_limits<uint32_t>::max();
// A table this small stays in the nearest caches, and needs no prefetching.
constexpr int64_t kCachedSlots = 16384 + 2;
// For fewer cells, setting up a tile costs more than it saves.
constexpr int64_t kLeastProbed = 4;

uint32_t next_slot(uint32_t slot, size_t slots) { return slot + 1 == slots ? 1 : slot + 1; }

// Writes the id that each key has if its fetched slot holds it, lists the keys whose slots do not,
// and returns their number.
PDP_VECTORISED int64_t compare_slots(const KeyTile& tile, const uint64_t* __restrict words,
                                     const uint64_t* __restrict tails, int64_t base,
                                     int64_t* __restrict ids, uint16_t* __restrict others) {
  const int64_t count = tile.count;
  uint8_t differs[kTile + 64];
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t tag = tile.tags[i];
    differs[i] = ((words[i] ^ tile.words[i]) | ((tails[i] ^ tag) << 32)) != 0;
    ids[i] = tag != 0 ? base + int64_t(tails[i] >> 32) : kMissingId;
  }
  std::fill_n(differs + count, 64, 0);
  int64_t found = 0;
  for (int64_t first = 0; first < count; first += 64) {
    uint64_t bits = 0;
    for (int at = 0; at < 64; at += 8) {
      bits |= load<uint64_t>(differs + first + at) * 0x0102040810204080 >> 56 << at;
    }
    for (; bits; bits &= bits - 1) others[found++] = uint16_t(first + std::countr_zero(bits));
  }
  return found;
}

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
void Table::probe(KeyTile& tile, int64_t* __restrict out) const {
  tile.place(uint32_t(plan_.slots));
  const Slot* const slots = slots_;
  const int64_t base = id_base_, count = tile.count;
  const auto settle = [&](int64_t i, const Slot& slot) {
    const uint32_t tag = tile.tags[i];
    out[i] = kMissingId + ((base + slot.number - kMissingId) & -int64_t(tag != 0));
    return ((slot.word ^ tile.words[i]) | (slot.tag ^ tag)) == 0;
  };
  // The first round only copies slots, and leaves comparing them to vector instructions.
  uint64_t words[kTile], tails[kTile];
  const auto fetch = [&](int64_t i) {
    words[i] = slots[tile.homes[i]].word;
    tails[i] = load<uint64_t>(reinterpret_cast<const char*>(slots + tile.homes[i]) + 8);
  };
  if (plan_.slots > kCachedSlots) {
    for (int64_t i = 0; i < KeyTile::kAhead; ++i) __builtin_prefetch(slots + tile.homes[i]);
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) {
      __builtin_prefetch(slots + tile.homes[i + KeyTile::kAhead]);
      fetch(i);
    }
  } else {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) fetch(i);
  }
  uint16_t open[kTile], unknown[kTile];
  int64_t opened = compare_slots(tile, words, tails, base, out, open), unknowns = 0;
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
    out[i] = tile.tags[i] ? unknown_id(tile.text(i)) : kMissingId;
    tile.tags[i] = 0;
  }
  if (tile.has_long_keys) confirm_long_keys(tile, out);
}

// So far only their hashes have matched.
void Table::confirm_long_keys(const KeyTile& tile, int64_t* out) const {
  uint16_t found[kTile];
  std::string_view keys[kTile];
  int64_t count = 0;
  for (int64_t i = 0; i < tile.count; ++i) {
    found[count] = uint16_t(i), count += tile.tags[i] >= kLongTag;
  }
  for (int64_t j = 0; j < count; ++j) {
    keys[j] = keys_[plan_.first_key + out[found[j]] - id_base_ - 1];
    __builtin_prefetch(keys[j].data());
  }
  for (int64_t j = 0; j < count; ++j) {
    const std::string_view text = tile.text(found[j]);
    if (keys[j] == text) continue;
    const uint32_t number = find(text);
    out[found[j]] = number ? id_base_ + number : unknown_id(text);
  }
}

void Table::look_up(const Cells& cells, int64_t* out, int64_t column, int64_t first_row) const {
  if (plan_.keys > 0 && cells.count >= kLeastProbed) {
    KeyTile tile;
    tile.read(cells);
    probe(tile, out);
  } else {
    cells.for_each([&](int64_t i, std::string_view text, bool present) {
      const uint32_t number = present && plan_.keys > 0 ? find(text) : 0;
      out[i] = number ? id_base_ + number : present ? unknown_id(text) : kMissingId;
    });
  }
  if (plan_.unknown_buckets > 0) return;
  cells.for_each([&](int64_t i, std::string_view text, bool present) {
    if (!present) {
      throw CellError(column, first_row + i,
                      "the label is missing. Drop such rows, or leave out the whole column.");
    }
    if (out[i] < 0) {
      throw CellError(column, first_row + i,
                      quoted(text) +
                          " is not a class that was seen at fit. Correct it, add it with "
                          "partial_fit, or leave out the whole column.");
    }
  });
}

}  // namespace pdp
