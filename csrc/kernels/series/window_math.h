// What is computed from one window of values. NaN stands for "not defined".
#pragma once

#include <complex>
#include <cstdint>
#include <span>
#include <vector>

namespace pdp {

using Reals = std::span<const double>;

// In the order of pdp.stats.windows.STATISTICS.
enum class Statistic : int64_t {
  kMean,
  kStd,
  kVar,
  kMin,
  kMax,
  kSum,
  kCount,  // these follow from a Summary
  kQuantile,
  kIqr,  // these take the values sorted
  kEnergy,
  kAbsMean,
  kSkewness,
  kKurtosis,
  kAboveMean,
  kBelowMean,
  kFirstMax,
  kFirstMin,
  kSlope,
  kIntercept,
  kPeaks,
  kValleys,
  kAutocorrelation,
};

// A statistic from kQuantile on, of at least one value. `places` says where each value lies in
// a window that is `extent` long.
double window_statistic(Statistic statistic, double parameter, Reals values, Reals places,
                        double extent);

enum class Spectrum : int64_t { kAmplitude, kPower, kDominant, kStats };

class Fourier {
 public:
  // `constants` holds the taper, then the cosine and sine of each of the n angles.
  Fourier(Reals constants, int64_t n);
  // `out` has room for `count` amplitudes or powers, 3 * `count` for the dominant, or 8 stats.
  void describe(Reals window, Spectrum kind, int64_t count, double* out);

 private:
  void transform(const double* in, int64_t stride, int64_t n, std::complex<double>* out);

  Reals taper_, turns_;
  std::vector<double> centred_, powers_;
  std::vector<std::complex<double>> bins_, column_;
  std::vector<int64_t> ranks_;
};

// How many coefficients `wavelet_transform` gives, with a filter of `taps` values.
int64_t wavelet_size(int64_t n, int64_t taps, int64_t levels);

// The last approximation, then the details from coarse to fine, with the window mirrored at its
// ends. After those come the root mean squares of the same levels + 1 runs.
void wavelet_transform(Reals window, Reals low_pass, int64_t levels, double* out,
                       std::vector<double>& scratch);

// The trend, season and residual of the last value, and the season of the one to come. The window
// holds at least two periods.
void decompose(Reals window, int64_t period, bool multiplicative, double* out,
               std::vector<double>& scratch);

}  // namespace pdp
