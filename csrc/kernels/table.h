// A fitted vocabulary: an open-addressing hash table that lives in plain tensors.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/keys.h"

namespace pdp {

constexpr int64_t kMissingId = 1, kUnknownId = 2;

struct Slot {
  uint64_t word;
  uint32_t tag;
  uint32_t number;  // the key's index in the vocabulary, plus 1
};

// One row of a lookup's plan, as pdp.features.vocabulary writes it.
struct TablePlan {
  int64_t first_slot, slots;
  int64_t first_key, keys;
  // With no buckets the table is strict: ids count from 0, and other cells are errors.
  int64_t unknown_buckets, seed;
  int64_t respell;  // whether "3.0" is the key "3", and "True" the key "true"
};

// The keys of all tables, end to end.
struct KeyStore {
  std::span<const uint8_t> data;
  std::span<const int64_t> offsets;

  // Throws if the offsets are out of bounds.
  std::string_view operator[](int64_t index) const;
};

int64_t slots_for(int64_t keys);

// Fills the slots with keys [first, first + count). Earlier keys get the better slots. Throws if
// a key repeats.
void build_table(const KeyStore& keys, int64_t first, int64_t count, std::span<Slot> slots);

// Throws unless every key is in one slot, with its own number, and every other slot is empty.
void check_table(const KeyStore& keys, int64_t first, int64_t count, std::span<const Slot> slots);

class Table {
 public:
  // Throws unless the plan lies within the slots and the keys. Their contents are not trusted.
  Table(const TablePlan& plan, std::span<const Slot> slots, const KeyStore& keys);

  // Writes the id of cell i to out[i]. A strict table throws CellError, with the place
  // (column, first_row + i).
  void look_up(const Cells& cells, int64_t* out, int64_t column = 0, int64_t first_row = 0) const;
  // The same for any number of cells, and not only a tile of them.
  void look_up_all(const Cells& cells, int64_t* out) const {
    cells.for_each_tile([&](const Cells& tile, int64_t first) { look_up(tile, out + first); });
  }
  // The ids of keys that are already read. It uses up the tile, and never throws CellError.
  void probe(KeyTile& tile, int64_t* out) const;

 private:
  void confirm_long_keys(const KeyTile& tile, int64_t* out) const;
  uint32_t find(std::string_view text) const;
  int64_t unknown_id(std::string_view text) const;

  TablePlan plan_;
  const Slot* slots_;
  KeyStore keys_;
  int64_t id_base_;
};

}  // namespace pdp
