#include "kernels/series/window_math.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

namespace pdp {
namespace {

constexpr double kUndefined = std::numeric_limits<double>::quiet_NaN();

template <class Term>
double sum_of(Reals values, Term&& term) {
  double sum = 0;
  for (const double value : values) sum += term(value);
  return sum;
}

// Exact for equal values, so that their deviations are zeros and not noise.
double mean_of(Reals values) {
  return values[0] + sum_of(values, [&](double v) { return v - values[0]; }) / values.size();
}

double squares_about(Reals values, double mean) {
  return sum_of(values, [&](double v) { return (v - mean) * (v - mean); });
}

double quantile(Reals sorted, double share) {
  const double place = share * double(sorted.size() - 1);
  const size_t below = size_t(place), above = std::min(below + 1, sorted.size() - 1);
  return sorted[below] + (sorted[above] - sorted[below]) * (place - double(below));
}

// Skewness or excess kurtosis, corrected for the sample's size.
double shape(Reals values, bool kurtosis) {
  const double n = double(values.size()), mean = mean_of(values);
  if (n < 3 + kurtosis) return kUndefined;
  const double deviation = std::sqrt(squares_about(values, mean) / (n - 1));
  if (deviation == 0) return 0;
  const double sum = sum_of(values, [&](double v) {
    const double z = (v - mean) / deviation;
    return z * z * z * (kurtosis ? z : 1);
  });
  if (!kurtosis) return sum * n / ((n - 1) * (n - 2));
  return (sum * n * (n + 1) / (n - 1) - 3 * (n - 1) * (n - 1)) / ((n - 2) * (n - 3));
}

double slope(Reals values, Reals places) {
  const double mean = mean_of(values), middle = mean_of(places);
  double sum = 0;
  for (size_t i = 0; i < values.size(); ++i) sum += (places[i] - middle) * (values[i] - mean);
  return sum / squares_about(places, middle);
}

double turning_points(Reals values, double sign) {
  int64_t count = 0;
  for (size_t i = 2; i < values.size(); ++i) {
    count += sign * values[i - 1] > std::max(sign * values[i - 2], sign * values[i]);
  }
  return double(count);
}

double autocorrelation(Reals values, size_t lag) {
  if (values.size() <= lag) return kUndefined;
  const double mean = mean_of(values), variance = squares_about(values, mean) / values.size();
  double sum = 0;
  for (size_t i = lag; i < values.size(); ++i) sum += (values[i] - mean) * (values[i - lag] - mean);
  return variance > 0 ? sum / (double(values.size() - lag) * variance) : 0;
}

}  // namespace

double window_statistic(Statistic statistic, double parameter, Reals values, Reals places,
                        double extent) {
  using enum Statistic;
  switch (statistic) {
    case kQuantile:
      return quantile(values, std::clamp(parameter, 0.0, 1.0));
    case kIqr:
      return quantile(values, 0.75) - quantile(values, 0.25);
    case kEnergy:
      return squares_about(values, 0);
    case kAbsMean:
      return sum_of(values, [](double v) { return std::abs(v); }) / values.size();
    case kSkewness:
      return shape(values, false);
    case kKurtosis:
      return shape(values, true);
    case kAboveMean:
      return sum_of(values, [mean = mean_of(values)](double v) { return v > mean; });
    case kBelowMean:
      return sum_of(values, [mean = mean_of(values)](double v) { return v < mean; });
    case kFirstMax:
      return places[std::ranges::max_element(values) - values.begin()] / extent;
    case kFirstMin:
      return places[std::ranges::min_element(values) - values.begin()] / extent;
    case kSlope:
      return slope(values, places);
    case kIntercept:
      return mean_of(values) - slope(values, places) * mean_of(places);
    case kPeaks:
      return turning_points(values, 1);
    case kValleys:
      return turning_points(values, -1);
    case kAutocorrelation:
      return autocorrelation(values, size_t(parameter));
    default:
      return kUndefined;
  }
}

Fourier::Fourier(Reals constants, int64_t n)
    : taper_(constants.first(n)),
      turns_(constants.subspan(n, 2 * n)),
      centred_(n),
      powers_(n / 2),
      bins_(n),
      column_(n),
      ranks_(n / 2) {}

// Cooley and Tukey's recursion, on the least factor of n.
void Fourier::transform(const double* in, int64_t stride, int64_t n, std::complex<double>* out) {
  int64_t radix = 2;
  while (n % radix) radix = radix * radix > n ? n : radix + 1;
  const int64_t rest = n / radix, whole = n * stride;
  for (int64_t r = 0; r < radix; ++r) {
    rest == 1 ? void(out[r] = in[r * stride])
              : transform(in + r * stride, stride * radix, rest, out + r * rest);
  }
  for (int64_t k = 0; k < rest; ++k) {
    for (int64_t r = 0; r < radix; ++r) column_[r] = out[r * rest + k];
    for (int64_t bin = k; bin < n; bin += rest) {
      double real = column_[0].real(), imag = column_[0].imag();
      for (int64_t r = 1, turn = 0; r < radix; ++r) {
        turn += bin * stride, turn -= turn >= whole ? whole : 0;
        const double cos = turns_[2 * turn], sin = turns_[2 * turn + 1];
        real += column_[r].real() * cos + column_[r].imag() * sin;
        imag += column_[r].imag() * cos - column_[r].real() * sin;
      }
      out[bin] = {real, imag};
    }
  }
}

void Fourier::describe(Reals window, Spectrum kind, int64_t count, double* out) {
  const int64_t n = int64_t(window.size()), half = n / 2;
  const double mean = mean_of(window);
  for (int64_t i = 0; i < n; ++i) centred_[i] = (window[i] - mean) * taper_[i];
  transform(centred_.data(), 1, n, bins_.data());
  if (n % 2 == 0) bins_[half].imag(0);
  double most = 0;
  for (int64_t i = 0; i < half; ++i) {
    const double power =
        bins_[i + 1].real() * bins_[i + 1].real() + bins_[i + 1].imag() * bins_[i + 1].imag();
    most = std::max(most, powers_[i] = std::isfinite(power) ? power : 0);
  }
  if (kind == Spectrum::kAmplitude) {
    for (int64_t i = 0; i < count; ++i) out[i] = std::sqrt(powers_[i]);
    return;
  }
  if (kind == Spectrum::kDominant) {
    std::iota(ranks_.begin(), ranks_.end(), 0);
    std::partial_sort(ranks_.begin(), ranks_.begin() + count, ranks_.end(),
                      [&](int64_t a, int64_t b) {
                        return powers_[a] > powers_[b] || (powers_[a] == powers_[b] && a < b);
                      });
    for (const int64_t bin : std::span(ranks_).first(count)) {
      // What is left of an absent frequency is rounding, and has no phase.
      const bool there = powers_[bin] > most * 1e-20;
      *out++ = there ? std::sqrt(powers_[bin]) : 0;
      *out++ = there ? double(bin + 1) / double(n) : 0;
      *out++ = there ? std::arg(bins_[bin + 1]) : 0;
    }
    return;
  }
  for (double& power : powers_) power = most > 0 ? power / most : 0;
  if (kind == Spectrum::kPower) return void(std::copy_n(powers_.begin(), count, out));
  const double total = std::max(sum_of(powers_, std::identity()), 1.0);
  const int64_t cuts[] = {0, half / 5, half * 3 / 5, half};
  for (int band = 0; band < 3; ++band) {
    out[5 + band] =
        std::accumulate(powers_.begin() + cuts[band], powers_.begin() + cuts[band + 1], 0.0) /
        total;
  }
  out[0] = mean_of(powers_);
  out[2] = std::sqrt(squares_about(powers_, out[0]) / double(half - 1));
  out[3] = shape(powers_, false), out[4] = shape(powers_, true);
  std::ranges::sort(powers_);
  out[1] = quantile(powers_, 0.5);
}

int64_t wavelet_size(int64_t n, int64_t taps, int64_t levels) {
  int64_t total = levels + 1;
  for (int64_t level = 0; level < levels; ++level) total += n = (n + taps - 1) / 2;
  return total + n;
}

void wavelet_transform(Reals window, Reals low_pass, int64_t levels, double* out,
                       std::vector<double>& scratch) {
  const int64_t taps = int64_t(low_pass.size());
  int64_t n = int64_t(window.size());
  double* const roots = out + wavelet_size(n, taps, levels) - levels - 1;
  double* details = roots;
  const double* from = window.data();
  const auto root = [](const double* run, int64_t size) {
    return std::sqrt(squares_about({run, size_t(size)}, 0) / double(size));
  };
  for (int64_t level = levels; level > 0; --level, from = out) {
    scratch.resize(n + 2 * taps);
    for (int64_t i = -taps; i < n + taps; ++i) {
      const int64_t at = i >= 0 && i < n ? i : (i % (2 * n) + 2 * n) % (2 * n);
      scratch[i + taps] = from[at < n ? at : 2 * n - 1 - at];
    }
    n = (n + taps - 1) / 2, details -= n;
    for (int64_t i = 0; i < n; ++i) {
      double low = 0, high = 0;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const double value = scratch[taps + 2 * i + 1 - tap];
        low += value * low_pass[tap];
        high += value * low_pass[taps - 1 - tap] * (tap % 2 ? 1 : -1);
      }
      scratch.push_back(low), details[i] = high;
    }
    // The runs still to come take at least as much room as this approximation.
    std::copy(scratch.end() - n, scratch.end(), out);
    roots[level] = root(details, n);
  }
  roots[0] = root(out, n);
}

void decompose(Reals window, int64_t period, bool multiplicative, double* out,
               std::vector<double>& scratch) {
  const int64_t n = int64_t(window.size());
  const auto without = [&](double value, double part) {
    return !multiplicative ? value - part : part == 0 ? 1 : value / part;
  };
  scratch.assign(2 * period, 0);
  double* const seasons = scratch.data();
  double* const counts = seasons + period;
  double sum = 0, trend = 0;
  for (int64_t i = 0, phase = 0, zeros = 0; i < n;
       ++i, phase = phase + 1 < period ? phase + 1 : 0) {
    sum += window[i] - (i >= period ? window[i - period] : 0);
    // Rounding must not leave a trend to divide by in a run of zeros.
    if ((zeros = window[i] == 0 ? zeros + 1 : 0) >= period) sum = 0;
    if (i < period - 1) continue;
    trend = sum / double(period);
    seasons[phase] += without(window[i], trend), counts[phase] += 1;
  }
  for (int64_t phase = 0; phase < period; ++phase) seasons[phase] /= counts[phase];
  const double level = mean_of({seasons, size_t(period)});
  out[0] = trend;
  out[1] = without(seasons[(n - 1) % period], level);
  out[2] = without(without(window[n - 1], trend), out[1]);
  out[3] = without(seasons[n % period], level);
}

}  // namespace pdp
