// Imputing, transforming and scaling numbers, and their moments.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include "kernels/table.h"

namespace pdp {

// As pdp.ops.numbers.TRANSFORMS.
enum class Transform {
  kNone,
  kLog,
  kLog1p,
  kSqrt,
  kCbrt,
  kArcsinh,
  kLogit,
  kBoxCox,
  kYeoJohnson,
  kQuantileNormal,
};

// One row of the plan tensor, as pdp.ops.numbers.NumberPlan.
struct NumberPlan {
  double impute;  // NaN makes a missing value an error
  double transform, power;
  double first_knot, knots;  // evenly spaced quantiles, for quantile_normal or a quantile scale
  double center, divisor;
  double low, high;
  double period, indicator;
};

struct Moments {
  double count = 0, raw_mean = 0;
  // Of the transformed values.
  double mean = 0, m2 = 0, low = 0, high = 0;
};

class NumberColumn {
 public:
  // Throws unless the plan is valid. `index` names the column in errors.
  NumberColumn(const NumberPlan& plan, std::span<const double> knots, int64_t index);

  int64_t width() const { return 1 + 2 * (plan_.period != 0) + (plan_.indicator != 0); }

  // Writes width() outputs for each of up to kTile values, with rows `stride` apart.
  void apply(std::span<const double> values, int64_t first_row, float* out, int64_t stride) const;

  // Of the finite values.
  Moments moments(std::span<const double> values) const;

 private:
  void check_domain(std::span<const double> values, int64_t first_row) const;
  void transform(double* values, int64_t count) const;
  double rank(double value) const;

  NumberPlan plan_;
  Transform transform_;
  std::span<const double> knots_;
  int64_t index_;
};

// How many of the rising edges are at most the value.
inline size_t count_not_above(std::span<const double> edges, double value) {
  if (edges.empty()) return 0;
  size_t first = 0;
  for (size_t left = edges.size(); left > 1; left -= left / 2) {
    first += edges[first + left / 2 - 1] <= value ? left / 2 : 0;
  }
  return first + (edges[first] <= value);
}

inline int64_t bin_id(std::span<const double> edges, double value) {
  return std::isfinite(value) ? kUnknownId + 1 + count_not_above(edges, value) : kMissingId;
}

}  // namespace pdp
