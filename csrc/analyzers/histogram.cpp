#include "analyzers/histogram.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/cells.h"
#include "base/ordering.h"

namespace pdp {

void Histogram::add(const Bucket& part) {
  const uint64_t key = ordered_bits(part.low) >> shift_;
  size_t at = (key ^ key >> 32) * 0x9FB21C651E98DF25 >> (64 - kSlotBits);
  for (; slots_[at] != 0; at = (at + 1) % slots_.size()) {
    Entry& entry = entries_[slots_[at] - 1];
    if (entry.key != key) continue;
    entry.bucket = {std::min(entry.bucket.low, part.low), std::max(entry.bucket.high, part.high),
                    entry.bucket.count + part.count};
    return;
  }
  entries_.push_back({key, part});
  slots_[at] = uint16_t(entries_.size());
}

// Drops the fewest further bits that leave at most kMostBuckets, and puts those in order.
void Histogram::regroup(int least_shift) {
  std::vector<Ordered> order;
  for (const Entry& entry : entries_) order.push_back({entry.key, order.size()});
  sort_by_key(order);
  // Neighbours join once their highest differing bit is dropped.
  std::array<int64_t, 65> joins{};
  for (size_t i = 1; i < order.size(); ++i) {
    ++joins[std::bit_width(order[i].key ^ order[i - 1].key)];
  }
  int more = 0;
  for (int64_t left = int64_t(order.size()); left > kMostBuckets;) left -= joins[++more];
  shift_ = std::max(shift_ + more, least_shift);
  const std::vector<Entry> old = std::move(entries_);
  entries_.clear();
  slots_.fill(0);
  for (const Ordered& item : order) add(old[item.index].bucket);
}

void Histogram::add(std::span<const double> values) {
  double present[kTile];
  size_t count = 0;
  // Adding zero turns -0.0 into 0.0.
  for (const double value : values) present[count] = value + 0.0, count += std::isfinite(value);
  for (size_t i = 0; i < count; ++i) add({present[i], present[i], 1});
  // Twice the final size is allowed on the way, so that regrouping is rare.
  if (entries_.size() >= 2 * kMostBuckets) regroup(0);
}

void Histogram::add(const Histogram& other) {
  regroup(other.shift_);
  for (const Entry& entry : other.entries_) add(entry.bucket);
}

std::vector<Bucket> Histogram::finish() {
  regroup(0);
  std::vector<Bucket> buckets;
  for (const Entry& entry : entries_) buckets.push_back(entry.bucket);
  return buckets;
}

}  // namespace pdp
