// A fitted vocabulary: an open-addressing hash table that lives in plain tensors.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/errors.h"
#include "kernels/keys/keys.h"

namespace pdp {

constexpr int64_t kMissingId = 1, kUnknownId = 2;

struct Slot {
  uint64_t word;
  uint32_t tag;
  uint32_t number;  // the key's index in the vocabulary, plus 1
};

struct TableOptions {
  // With no buckets, ids count from 0 and any other text gets -1, as suits class labels.
  int64_t unknown_buckets, seed;
  bool respell;  // whether "3.0" is the key "3", and "True" the key "true"
};

// Keys end to end, in the order of their ids.
struct KeyStore {
  std::span<const uint8_t> data;
  std::span<const int64_t> offsets;

  int64_t size() const { return int64_t(offsets.size()) - 1; }
  // Throws if the offsets are out of bounds.
  std::string_view operator[](int64_t index) const {
    require(index >= 0 && size_t(index) + 1 < offsets.size(), "a key's index is out of bounds");
    const int64_t begin = offsets[index], end = offsets[index + 1];
    require(0 <= begin && begin <= end && size_t(end) <= data.size(),
            "a key's offsets are out of bounds");
    return {reinterpret_cast<const char*>(data.data()) + begin, size_t(end - begin)};
  }
};

int64_t slots_for(int64_t keys);

// Fills the slots with the keys. Earlier keys get the better slots. Throws if
// a key repeats.
void build_table(const KeyStore& keys, std::span<Slot> slots);

// Throws unless every key is in one slot, with its own number, and every other slot is empty.
void check_table(const KeyStore& keys, std::span<const Slot> slots);

class Table {
 public:
  // The contents of the slots and the keys are not trusted.
  Table(const TableOptions& options, std::span<const Slot> slots, const KeyStore& keys);

  // Writes the id of cell i to out[i].
  void look_up(const Cells& cells, int64_t* out) const;
  // The ids of keys that are already read. It uses up the tile.
  void probe(KeyTile& tile, int64_t* out) const;

 private:
  void confirm_long_keys(const KeyTile& tile, int64_t* out) const;
  uint32_t find(std::string_view text) const;
  uint32_t find_written(std::string_view text) const;
  int64_t unknown_id(std::string_view text) const;

  TableOptions options_;
  std::span<const Slot> slots_;
  KeyStore keys_;
  int64_t id_base_;
};

}  // namespace pdp
