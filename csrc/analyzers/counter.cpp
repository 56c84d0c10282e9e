#include "analyzers/counter.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/errors.h"
#include "base/ordering.h"
#include "base/scratch.h"
#include "base/spelling.h"

namespace pdp {

Counter::Counter(int64_t expected) : entries_(1) { resize(expected + 2 * kTile); }

void Counter::resize(int64_t keys) {
  require(keys < std::numeric_limits<int32_t>::max(), "a column has too many distinct values");
  room_ = keys;
  const uint32_t size = uint32_t(std::min<int64_t>(3 * keys, std::numeric_limits<uint32_t>::max()));
  slots_ = {};
  slots_.reserve(size);
  advise_huge_pages(slots_.data(), size * sizeof(uint32_t));
  slots_.resize(size);
  entries_.reserve(keys + 1);
  advise_huge_pages(entries_.data(), entries_.capacity() * sizeof(Entry));
  for (size_t i = 1; i < entries_.size(); ++i) {
    uint32_t at = 1 + home_slot(entries_[i].word, entries_[i].tag, size - 1);
    while (slots_[at] != 0) at = at + 1 == size ? 1 : at + 1;
    slots_[at] = uint32_t(i);
  }
}

void Counter::add(const Cells& cells, const int64_t* weights) {
  if (keys() + cells.count > room_) resize((room_ < 1 << 20 ? 4 : 2) * room_);
  const uint32_t size = uint32_t(slots_.size());
  KeyTile tile;
  tile.read(cells);
  tile.place(size);
  uint32_t* const slots = slots_.data();
  Entry* const entries = entries_.data();
  uint32_t found[kTile];
  for (int64_t i = 0; i < cells.count; ++i) {
    __builtin_prefetch(entries + (found[i] = slots[tile.homes[i]]));
  }
  // Most cells are short keys in their home slot. Those are counted without a branch.
  uint16_t open[kTile];
  int64_t opened = 0;
  for (int64_t i = 0; i < cells.count; ++i) {
    Entry& entry = entries[found[i]];
    const uint32_t tag = tile.tags[i];
    const bool hit = ((entry.word ^ tile.words[i]) | (entry.tag ^ tag) | (tag >= kLongTag)) == 0;
    entry.count += (weights ? weights[i] : 1) & -int64_t(hit);
    open[opened] = uint16_t(i), opened += !hit;
  }
  for (int64_t j = 0; j < opened; ++j) {
    const uint16_t i = open[j];
    const uint64_t word = tile.words[i];
    const uint32_t tag = tile.tags[i];
    uint32_t at = tile.homes[i];
    for (; slots[at] != 0; at = at + 1 == size ? 1 : at + 1) {
      const Entry& entry = entries[slots[at]];
      if (((entry.word ^ word) | (entry.tag ^ tag)) == 0 &&
          (tag < kLongTag || long_keys_[entry.text] == tile.text(i))) {
        break;
      }
    }
    if (slots[at] == 0) {
      slots[at] = uint32_t(entries_.size());
      entries_.push_back({word, tag, uint32_t(long_keys_.size()), 0});
      if (tag >= kLongTag) long_keys_.push_back(long_key_bytes_.copy(tile.text(i)));
      bytes_ += cells.lengths[i];
    }
    entries[slots[at]].count += weights ? weights[i] : 1;
  }
}

void Counter::add(const Counter& other) {
  Scratch<char> data;
  Scratch<int32_t> lengths;
  Scratch<int64_t> counts;
  other.write({data.grow(other.bytes()), lengths.grow(other.keys()), counts.grow(other.keys())});
  Cells{data.data(), data.data() + data.size, lengths.data(), other.keys()}.for_each_tile(
      [&](const Cells& cells, int64_t first) { add(cells, counts.data() + first); });
}

void Counter::write(KeyCounts out) const {
  for (const Entry& entry : std::span(entries_).subspan(1)) {
    const std::string_view text =
        entry.tag >= kLongTag
            ? long_keys_[entry.text]
            : std::string_view(reinterpret_cast<const char*>(&entry), (entry.tag >> 24) - 1);
    copy_short(out.data, text.data(), text.size());
    out.data += text.size();
    *out.lengths++ = int32_t(text.size());
    *out.counts++ = int64_t(entry.count);
  }
}

namespace {

// Eight bytes of a key from `skip` on, as a number that sorts as they do.
uint64_t leading_bytes(std::string_view text, size_t skip) {
  char padded[8] = {};
  copy_short(padded, text.data() + skip, std::min<size_t>(text.size() - skip, 8));
  return __builtin_bswap64(load<uint64_t>(padded));
}

// Sets each item's key to its number, unless some text is not a plain number.
bool order_as_numbers(const std::vector<std::string_view>& texts, std::vector<Ordered>& items) {
  for (size_t i = 0; i < texts.size(); ++i) {
    const std::optional<double> value = plain_number(texts[i]);
    if (!value) return false;
    items[i] = {ordered_bits(*value), i};
  }
  return true;
}

void order_as_bytes(const std::vector<std::string_view>& texts, std::vector<Ordered>& items) {
  std::string_view shared = texts.empty() ? "" : texts[0];
  for (size_t i = 0; i < texts.size() && !shared.empty(); ++i) {
    shared = {shared.begin(), std::ranges::mismatch(shared, texts[i]).in1};
  }
  for (size_t i = 0; i < texts.size(); ++i) items[i] = {leading_bytes(texts[i], shared.size()), i};
}

}  // namespace

std::optional<double> plain_number(std::string_view key) {
  double value = 0;
  const bool plain = respelled(key) == key &&
                     std::from_chars(key.data(), key.data() + key.size(), value).ec == std::errc();
  return plain ? std::optional(value) : std::nullopt;
}

void rank_keys(std::span<const Cells> tiles, const int64_t* counts, bool by_bytes, KeyCounts out) {
  std::vector<std::string_view> texts;
  texts.reserve(tiles.size() * kTile);
  for (const Cells& cells : tiles) {
    cells.for_each([&](int64_t, std::string_view text, bool) { texts.push_back(text); });
  }
  std::vector<Ordered> items(texts.size());
  const bool numbers = !by_bytes && order_as_numbers(texts, items);
  if (!numbers) order_as_bytes(texts, items);
  sort_by_key(items);
  // Keys that agree in eight bytes, or as floats, need their text compared.
  for (auto run = items.begin(); run != items.end();) {
    const auto end = std::find_if(run, items.end(), [&](auto& x) { return x.key != run->key; });
    std::sort(run, end, [&](const Ordered& left, const Ordered& right) {
      const std::string_view a = texts[left.index], b = texts[right.index];
      return numbers && a.starts_with('-') ? b < a : a < b;
    });
    run = end;
  }
  for (Ordered& item : items) item.key = ~uint64_t(counts[item.index]);
  sort_by_key(items);
  for (size_t i = 0; i < items.size(); ++i) {
    if (i + 16 < items.size()) __builtin_prefetch(&texts[items[i + 16].index]);
    if (i + 8 < items.size()) __builtin_prefetch(texts[items[i + 8].index].data());
    const std::string_view text = texts[items[i].index];
    copy_short(out.data, text.data(), text.size());
    out.data += text.size();
    out.lengths[i] = int32_t(text.size());
    out.counts[i] = int64_t(~items[i].key);
  }
}

}  // namespace pdp
