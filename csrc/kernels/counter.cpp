#include "kernels/counter.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <utility>

#include "kernels/errors.h"
#include "kernels/ordering.h"
#include "kernels/spelling.h"

namespace pdp {

Counter::Counter(int64_t expected) { resize(expected + expected / 2 + 4 * kTile); }

void Counter::resize(int64_t slots) {
  require(slots <= std::numeric_limits<uint32_t>::max(), "a column has too many distinct values");
  const std::unique_ptr<Entry[]> old = std::exchange(entries_, nullptr);
  entries_.reset(new Entry[slots]);
  advise_huge_pages(entries_.get(), slots * sizeof(Entry));
  std::fill_n(entries_.get(), slots, Entry{});
  for (int64_t i = 1; i < slots_; ++i) {
    if (old[i].tag == 0) continue;
    int64_t at = 1 + home_slot(old[i].word, old[i].tag, uint32_t(slots - 1));
    while (entries_[at].tag != 0) at = at + 1 == slots ? 1 : at + 1;
    entries_[at] = old[i];
  }
  slots_ = slots;
}

void Counter::add(const Cells& cells, const int64_t* weights) {
  if (3 * (keys_ + cells.count) > (weights ? 2 : 1) * slots_) resize(3 * slots_);
  KeyTile tile;
  tile.read(cells);
  tile.place(uint32_t(slots_));
  Entry* const entries = entries_.get();
  const int64_t slots = slots_;
  for (int64_t i = 0; i < KeyTile::kAhead; ++i) __builtin_prefetch(entries + tile.homes[i]);
  for (int64_t i = 0; i < cells.count; ++i) {
    __builtin_prefetch(entries + tile.homes[i + KeyTile::kAhead]);
    const uint64_t word = tile.words[i];
    const uint32_t tag = tile.tags[i];
    Entry* entry = entries + tile.homes[i];
    while (((entry->word ^ word) | (entry->tag ^ tag)) != 0 ||
           (tag >= kLongTag && long_keys_[entry->text] != tile.text(i))) {
      if (entry->tag == 0) {
        *entry = {word, tag, uint32_t(long_keys_.size()), 0};
        if (tag >= kLongTag) long_keys_.push_back(tile.text(i));
        ++keys_, bytes_ += cells.lengths[i];
        break;
      }
      if (++entry == entries + slots) entry = entries + 1;
    }
    entry->count += weights ? weights[i] : 1;
  }
}

void Counter::write(KeyCounts out) const {
  for (int64_t i = 1; i < slots_; ++i) {
    const Entry& entry = entries_[i];
    if (entry.tag == 0) continue;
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
    double value = 0;
    const std::string_view text = texts[i];
    if (respelled(text) != text ||
        std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) {
      return false;
    }
    items[i] = {ordered_bits(value), i};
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

void rank_keys(std::span<const Cells> tiles, const int64_t* counts, KeyCounts out) {
  std::vector<std::string_view> texts;
  texts.reserve(tiles.size() * kTile);
  for (const Cells& cells : tiles) {
    cells.for_each([&](int64_t, std::string_view text, bool) { texts.push_back(text); });
  }
  std::vector<Ordered> items(texts.size());
  const bool numbers = order_as_numbers(texts, items);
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
