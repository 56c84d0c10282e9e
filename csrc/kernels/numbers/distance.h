// Distances on the Earth, taken as a sphere.
#pragma once

#include <cstdint>

namespace pdp {

// The kilometres between pairs of points in degrees. NaN where a coordinate is not finite.
void great_circles(const double* latitudes1, const double* longitudes1, const double* latitudes2,
                   const double* longitudes2, int64_t count, double* out);

}  // namespace pdp
