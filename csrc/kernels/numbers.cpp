#include "kernels/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/cells.h"
#include "kernels/errors.h"
#include "kernels/platform.h"
#include "kernels/spelling.h"

namespace pdp {
namespace {

constexpr double kLargest = std::numeric_limits<double>::max();
constexpr double kLargestFloat = std::numeric_limits<float>::max();
// Shares of exactly 0 and 1 are moved in by this much, so that logit and the normal quantile
// stay finite.
constexpr double kLeastShare = 1e-7;

PDP_INLINE bool finite(double value) { return std::abs(value) <= kLargest; }

// The logarithm of a positive, normal number, to about one unit in the last place. Unlike the C
// library's, it vectorises, and gives the same bits on every machine.
PDP_INLINE double plain_log(double value) {
  constexpr uint64_t kRootHalf = 0x3FE6A09E667F3BCD, kOne = 0x3FF0000000000000;
  const uint64_t shifted = std::bit_cast<uint64_t>(value) + (kOne - kRootHalf);
  const double exponent = std::bit_cast<double>(shifted >> 52 | 0x4330000000000000) - 0x1p52 - 1023;
  const double mantissa = std::bit_cast<double>((shifted & 0x000FFFFFFFFFFFFF) + kRootHalf);
  // log(m) = 2 artanh((m - 1) / (m + 1)), by its series.
  const double s = (mantissa - 1) / (mantissa + 1), z = s * s, w = z * z;
  const double even = 1. / 3 + w * (1. / 7 + w * (1. / 11 + w * (1. / 15 + w * (1. / 19))));
  const double odd = 1. / 5 + w * (1. / 9 + w * (1. / 13 + w * (1. / 17)));
  return exponent * std::numbers::ln2 + 2 * (s + s * z * (even + z * odd));
}

PDP_INLINE double plain_log1p(double size) {
  const double sum = 1 + size;
  // Adds back what rounding the sum lost, which matters only near 0.
  return plain_log(sum) + (sum < 2 ? (size - (sum - 1)) * (2 - sum) : 0);
}

PDP_VECTORISED void apply_log(double* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const bool tiny = values[i] < 0x1p-1000;
    values[i] = plain_log(values[i] * (tiny ? 0x1p64 : 1)) - (tiny ? 64 * std::numbers::ln2 : 0);
  }
}

PDP_VECTORISED void apply_log1p(double* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    values[i] = std::copysign(plain_log1p(std::abs(values[i])), values[i]);
  }
}

PDP_VECTORISED void impute(const double* __restrict values, int64_t count, double fill,
                           double* __restrict out) {
  for (int64_t i = 0; i < count; ++i) out[i] = finite(values[i]) ? values[i] : fill;
}

PDP_VECTORISED void scale(const double* __restrict values, int64_t count, double center,
                          double divisor, double low, double high, float* __restrict out) {
  for (int64_t i = 0; i < count; ++i) {
    const double scaled = (values[i] - center) / divisor, raised = scaled > low ? scaled : low;
    out[i] = float(raised < high ? raised : high);
  }
}

// Eight running sums in a fixed order vectorise, and add up alike on every instruction set.
template <class Term>
PDP_INLINE double sum_of(const double* values, int64_t count, Term term) {
  double sums[8] = {};
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    for (int lane = 0; lane < 8; ++lane) sums[lane] += term(values[i + lane]);
  }
  for (; i < count; ++i) sums[0] += term(values[i]);
  return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

// Summed about the first value, so that a constant column has exactly that mean.
PDP_VECTORISED double mean_of(const double* values, int64_t count) {
  const double first = values[0];
  return first + sum_of(values, count, [=](double x) { return x - first; }) / double(count);
}

PDP_VECTORISED void spread_of(const double* values, int64_t count, Moments& out) {
  const double mean = out.mean;
  out.m2 = sum_of(values, count, [=](double x) { return (x - mean) * (x - mean); });
  double lows[4], highs[4];
  std::fill_n(lows, 4, values[0]), std::fill_n(highs, 4, values[0]);
  for (int64_t i = 0; i < count; i += 4) {
    for (int lane = 0; lane < 4; ++lane) {
      const double x = values[std::min(i + lane, count - 1)];
      lows[lane] = x < lows[lane] ? x : lows[lane];
      highs[lane] = x > highs[lane] ? x : highs[lane];
    }
  }
  out.low = *std::min_element(lows, lows + 4), out.high = *std::max_element(highs, highs + 4);
}

// Chan's update: raw sums of squares would cancel.
void merge(Moments& into, const Moments& part) {
  if (into.count == 0) return void(into = part);
  const double share = part.count / (into.count + part.count), delta = part.mean - into.mean;
  into.m2 += part.m2 + delta * delta * into.count * share;
  into.mean += delta * share;
  into.raw_mean += (part.raw_mean - into.raw_mean) * share;
  into.low = std::min(into.low, part.low), into.high = std::max(into.high, part.high);
  into.count += part.count;
}

double box_cox_of_log(double log, double power) {
  return power == 0 ? log : std::expm1(power * log) / power;
}

// The normal quantile, by Halley's method from a start that is within 0.25.
double normal_quantile(double share) {
  const double tail = std::max(std::min(share, 1 - share), kLeastShare);
  const double root = std::sqrt(-2 * plain_log(tail));
  double x = -(root - (2.3 + 0.27 * root) / (1 + root + 0.045 * root * root));
  for (int step = 0; step < 2; ++step) {
    const double miss = 0.5 * std::erfc(-x / std::numbers::sqrt2) - tail;
    const double move = miss * std::sqrt(2 * std::numbers::pi) * std::exp(x * x / 2);
    x -= move / (1 + x * move / 2);
  }
  return share == 0.5 ? 0 : share < 0.5 ? x : -x;
}

}  // namespace

NumberColumn::NumberColumn(const NumberPlan& plan, std::span<const double> knots, int64_t index)
    : plan_(plan), index_(index) {
  require(plan.transform >= 0 && plan.transform <= double(Transform::kQuantileNormal),
          "the transform is unknown");
  require(plan.first_knot >= 0 && plan.knots >= 0 &&
              plan.first_knot + plan.knots <= double(knots.size()),
          "the knots are out of bounds");
  transform_ = Transform(int(plan.transform));
  knots_ = knots.subspan(size_t(plan.first_knot), size_t(plan.knots));
  require(knots_.size() >= 2 || (knots_.empty() && transform_ != Transform::kQuantileNormal),
          "quantiles need two knots");
  plan_.low = std::max(plan.low, -kLargestFloat), plan_.high = std::min(plan.high, kLargestFloat);
}

// The share of the fitted data below a value. Of equal knots the middle counts.
double NumberColumn::rank(double value) const {
  const size_t last = knots_.size() - 1, above = count_not_above(knots_, value);
  if (above == 0) return 0;
  if (knots_[above - 1] == value) {
    const size_t below = count_not_above(knots_, std::nextafter(value, -HUGE_VAL));
    return (double(below) + double(above - 1)) / double(2 * last);
  }
  if (above > last) return 1;
  const double within = (value - knots_[above - 1]) / (knots_[above] - knots_[above - 1]);
  return (double(above - 1) + within) / double(last);
}

void NumberColumn::check_domain(std::span<const double> values, int64_t first_row) const {
  const auto refuse = [&](auto is_bad, const char* problem) {
    const auto bad = std::ranges::find_if(values, is_bad);
    if (bad == values.end()) return;
    Spelling room;
    const std::string value = finite(*bad) ? std::string(spell_real(*bad, room)) : "the value";
    throw CellError(index_, first_row + (bad - values.begin()), value + problem);
  };
  if (std::isnan(plan_.impute)) {
    refuse([](double x) { return !finite(x); },
           " is missing or infinite. Drop such rows, or leave out the whole column.");
  }
  if (transform_ == Transform::kLog || transform_ == Transform::kBoxCox) {
    refuse([](double x) { return finite(x) && x <= 0; },
           " is not positive, as this transform needs. Use 'log1p' or 'yeo_johnson'.");
  } else if (transform_ == Transform::kSqrt) {
    refuse([](double x) { return finite(x) && x < 0; },
           " is negative and has no square root. Use 'cbrt' or 'log1p'.");
  } else if (transform_ == Transform::kLogit) {
    refuse([](double x) { return finite(x) && (x < 0 || x > 1); },
           " is not from 0 to 1, as 'logit' needs. Use another transform.");
  }
}

void NumberColumn::transform(double* values, int64_t count) const {
  const auto each = [&](auto function) {
    std::transform(values, values + count, values, function);
  };
  const double power = plan_.power;
  switch (transform_) {
    case Transform::kNone:
      return;
    case Transform::kLog:
      return apply_log(values, count);
    case Transform::kLog1p:
      return apply_log1p(values, count);
    case Transform::kSqrt:
      return each([](double x) { return std::sqrt(x); });
    case Transform::kCbrt:
      return each([](double x) { return std::cbrt(x); });
    case Transform::kArcsinh:
      return each([](double x) { return std::asinh(x); });
    case Transform::kLogit:
      each([](double x) { return x = std::clamp(x, kLeastShare, 1 - kLeastShare), x / (1 - x); });
      return apply_log(values, count);
    case Transform::kBoxCox:
      apply_log(values, count);
      return each([&](double log) { return box_cox_of_log(log, power); });
    case Transform::kYeoJohnson:
      apply_log1p(values, count);
      return each([&](double log) {
        return log >= 0 ? box_cox_of_log(log, power) : -box_cox_of_log(-log, 2 - power);
      });
    case Transform::kQuantileNormal:
      return each([&](double x) { return normal_quantile(rank(x)); });
  }
}

void NumberColumn::apply(std::span<const double> values, int64_t first_row, float* out,
                         int64_t stride) const {
  const int64_t count = int64_t(values.size());
  double work[kTile];
  float result[kTile];
  check_domain(values, first_row);
  impute(values.data(), count, plan_.impute, work);
  if (plan_.period != 0) {
    for (int64_t i = 0; i < count; ++i) {
      const double angle = std::fmod(work[i], plan_.period) / plan_.period * 2 * std::numbers::pi;
      // A missing value has no direction, so it lies at the centre of the circle.
      out[i * stride + 1] = finite(values[i]) ? float(std::sin(angle)) : 0;
      out[i * stride + 2] = finite(values[i]) ? float(std::cos(angle)) : 0;
    }
  }
  if (plan_.indicator != 0) {
    for (int64_t i = 0; i < count; ++i) out[i * stride + width() - 1] = !finite(values[i]);
  }
  if (knots_.empty() || transform_ == Transform::kQuantileNormal) {
    transform(work, count);
  } else {
    // No transform changes the order, so a quantile scale can skip it.
    for (int64_t i = 0; i < count; ++i) work[i] = rank(work[i]);
  }
  scale(work, count, plan_.center, plan_.divisor, plan_.low, plan_.high, result);
  for (int64_t i = 0; i < count; ++i) out[i * stride] = result[i];
}

Moments NumberColumn::moments(std::span<const double> values) const {
  Moments total;
  double work[kTile];
  for (size_t begin = 0; begin < values.size(); begin += kTile) {
    const auto tile = values.subspan(begin, std::min<size_t>(kTile, values.size() - begin));
    check_domain(tile, int64_t(begin));
    int64_t count = 0;
    for (const double value : tile) work[count] = value, count += finite(value);
    if (count == 0) continue;
    Moments part{.count = double(count), .raw_mean = mean_of(work, count)};
    transform(work, count);
    part.mean = transform_ == Transform::kNone ? part.raw_mean : mean_of(work, count);
    spread_of(work, count, part);
    merge(total, part);
  }
  return total;
}

}  // namespace pdp
