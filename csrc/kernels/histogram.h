// The quantile sketch. pdp/stats/histogram.py says what it guarantees, and merges sketches.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace pdp {

constexpr int64_t kMostBuckets = 4096;

struct Bucket {
  double low, high, count;
};

// Groups the finite values by their leading bits, and keeps as many bits as leave at most
// kMostBuckets groups. Fills `buckets` in rising order; returns how many bits were dropped.
int make_histogram(std::span<const double> values, std::vector<Bucket>& buckets);

}  // namespace pdp
