#include "kernels/table.h"

#include <algorithm>
#include <limits>

#include "kernels/errors.h"
#include "kernels/spelling.h"

namespace pdp {
namespace {

constexpr int64_t kMostSlots = std::numeric_limits<uint32_t>::max();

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

void Table::look_up(const Cells& cells, int64_t* out, int64_t stride, int64_t column,
                    int64_t first_row) const {
  if (plan_.keys == 0) {
    cells.for_each([&](int64_t i, std::string_view text, bool present) {
      out[i * stride] = present ? unknown_id(text) : kMissingId;
    });
  } else {
    KeyTile tile;
    tile.read(cells);
    tile.place(uint32_t(plan_.slots));
    const Slot* const slots = slots_;
    const int64_t base = id_base_, size = plan_.slots, count = cells.count;
    for (int64_t i = 0; i < KeyTile::kAhead; ++i) __builtin_prefetch(slots + tile.homes[i]);
    for (int64_t i = 0; i < count; ++i) {
      __builtin_prefetch(slots + tile.homes[i + KeyTile::kAhead]);
      const uint64_t word = tile.words[i];
      const uint32_t tag = tile.tags[i];
      uint32_t at = tile.homes[i];
      const auto differs = [&] { return (slots[at].word ^ word) | (slots[at].tag ^ tag); };
      if (differs()) [[unlikely]] {
        for (int64_t left = size; left > 0 && slots[at].tag != 0 && differs(); --left) {
          at = next_slot(at, size);
        }
        if (differs()) {
          out[i * stride] = tag ? unknown_id(tile.text(i)) : kMissingId;
          continue;
        }
      }
      int64_t number = slots[at].number;
      if (tag >= kLongTag && keys_[plan_.first_key + number - 1] != tile.text(i)) [[unlikely]] {
        number = find(tile.text(i));
        out[i * stride] = number ? base + number : unknown_id(tile.text(i));
        continue;
      }
      // Arithmetic, because a branch on missing cells would often be mispredicted.
      out[i * stride] = kMissingId + ((base + number - kMissingId) & -int64_t(tag != 0));
    }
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
