// The count, mean, variance and extremes of numbers.
#pragma once

#include <span>

namespace pdp {

struct Moments {
  double count = 0, mean = 0, m2 = 0, low = 0, high = 0;

  // Of the finite ones among up to kTile values.
  static Moments of(std::span<const double> values);
  void merge(const Moments& other);
};

}  // namespace pdp
