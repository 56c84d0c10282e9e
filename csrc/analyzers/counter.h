// Exact counts of keys, and their order in a vocabulary.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/memory.h"
#include "kernels/keys/keys.h"

namespace pdp {

// Distinct keys as packed text, with a count for each.
struct KeyCounts {
  char* data;
  int32_t* lengths;
  int64_t* counts;
};

class Counter {
 public:
  // Holds `expected` keys without growing.
  explicit Counter(int64_t expected = 0);

  // Counts each present cell once, or weights[i] times.
  void add(const Cells& cells, const int64_t* weights = nullptr);
  void add(const Counter& other);

  int64_t keys() const { return int64_t(entries_.size()) - 1; }
  int64_t bytes() const { return bytes_; }
  void write(KeyCounts out) const;

 private:
  struct Entry {
    uint64_t word;
    uint32_t tag;
    uint32_t text;  // of a long key, its index in long_keys_
    uint64_t count;
  };

  void resize(int64_t keys);

  // In order of first sight, which keeps frequent keys together. Entry 0 takes missing cells.
  std::vector<Entry> entries_;
  // The hash table: the index of an entry, or 0.
  std::vector<uint32_t> slots_;
  int64_t room_ = 0, bytes_ = 0;
  std::vector<std::string_view> long_keys_;
  Arena long_key_bytes_;
};

// The value of a key that is a number in our spelling.
std::optional<double> plain_number(std::string_view key);

// Writes the keys by falling count. Ties go by value: as numbers if all keys are plain numbers and
// `by_bytes` is false, or else by their bytes.
void rank_keys(std::span<const Cells> tiles, const int64_t* counts, bool by_bytes, KeyCounts out);

}  // namespace pdp
