// The haversine formula. Its sines are series, which vectorise as the C library's do not.
#include "kernels/numbers/distance.h"

#include <array>

#include "kernels/numbers/functions.h"

namespace pdp {
namespace {

constexpr double kMeanRadius = 6371.0088, kRadians = std::numbers::pi / 180;

// A series in odd powers, each of whose coefficients is the one before times ratio(n).
template <size_t Terms>
constexpr std::array<double, Terms> series(auto ratio) {
  std::array<double, Terms> all{1};
  for (size_t n = 1; n < Terms; ++n) all[n] = all[n - 1] * ratio(2.0 * double(n));
  return all;
}
constexpr auto kSine = series<10>([](double m) { return -1 / (m * (m + 1)); });
constexpr auto kArcsine = series<20>([](double m) { return (m - 1) * (m - 1) / (m * (m + 1)); });

template <size_t Terms>
PDP_INLINE double summed(const std::array<double, Terms>& coefficients, double x) {
  const double square = x * x, fourth = square * square;
  double even = 0, odd = 0;
#pragma GCC unroll 16
  for (size_t n = Terms; n > 0; n -= 2) {
    even = even * fourth + coefficients[n - 2], odd = odd * fourth + coefficients[n - 1];
  }
  return x * (even + odd * square);
}

// Of at most 90 degrees either way.
PDP_INLINE double sine(double degrees) { return summed(kSine, degrees * kRadians); }

// Of a number from 0 to 1.
PDP_INLINE double arcsine(double x) {
  const bool large = x > 0.5;
  const double angle = summed(kArcsine, large ? std::sqrt((1 - x) / 2) : x);
  return large ? std::numbers::pi / 2 - 2 * angle : angle;
}

}  // namespace

PDP_VECTORISED void great_circles(const double* latitudes1, const double* longitudes1,
                                  const double* latitudes2, const double* longitudes2,
                                  int64_t count, double* __restrict out) {
  for (int64_t i = 0; i < count; ++i) {
    const double apart = longitudes2[i] - longitudes1[i];
    const double east = sine((apart - 360 * std::rint(apart / 360)) / 2);
    const double north = sine((latitudes2[i] - latitudes1[i]) / 2);
    const double widths = sine(90 - std::abs(latitudes1[i])) * sine(90 - std::abs(latitudes2[i]));
    const double haversine = north * north + widths * east * east;
    const double length = 2 * kMeanRadius * arcsine(std::sqrt(clipped(haversine, 0, 1)));
    out[i] = finite(haversine) ? length : kMissing;
  }
}

}  // namespace pdp
