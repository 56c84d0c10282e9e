#include "kernels/histogram.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/ordering.h"

namespace pdp {
namespace {

class Sketch {
 public:
  void add(const Bucket& part) {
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

  // Twice the final size is allowed on the way, so that coarsening is rare.
  bool full() const { return entries_.size() >= 2 * kMostBuckets; }
  int shift() const { return shift_; }

  // Drops the fewest further bits that leave at most kMostBuckets, and puts those in order.
  void coarsen() {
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
    shift_ += more;
    const std::vector<Entry> old = std::move(entries_);
    entries_.clear();
    slots_.fill(0);
    for (const Ordered& item : order) add(old[item.index].bucket);
  }

  void write(std::vector<Bucket>& out) const {
    for (const Entry& entry : entries_) out.push_back(entry.bucket);
  }

 private:
  static constexpr int kSlotBits = 15;
  struct Entry {
    uint64_t key;
    Bucket bucket;
  };

  int shift_ = 0;
  std::vector<Entry> entries_;
  std::array<uint16_t, 1 << kSlotBits> slots_{};
};

}  // namespace

int make_histogram(std::span<const double> values, std::vector<Bucket>& buckets) {
  constexpr size_t kRun = 512;
  Sketch sketch;
  double present[kRun];
  for (size_t begin = 0; begin < values.size(); begin += kRun) {
    size_t count = 0;
    for (const double value : values.subspan(begin, std::min(kRun, values.size() - begin))) {
      // Adding zero turns -0.0 into 0.0.
      present[count] = value + 0.0, count += std::isfinite(value);
    }
    for (size_t i = 0; i < count; ++i) sketch.add({present[i], present[i], 1});
    if (sketch.full()) sketch.coarsen();
  }
  sketch.coarsen();
  sketch.write(buckets);
  return sketch.shift();
}

}  // namespace pdp
