// Durations and times of day as pandas, Python, R, Postgres and ISO 8601 print them.
#pragma once

#include <optional>
#include <string_view>

namespace pdp {

// The unit of a column that holds them.
constexpr std::string_view kDurationUnit = "seconds";

// The seconds in "1 days 02:00:00", "-1 day, 23:59:59.5", "02:00:00", "2.5 hours" or "P1DT2H".
// Months have no fixed length, and "10:30" may be hours or minutes, so neither is read.
std::optional<double> parse_duration(std::string_view trimmed_text);

}  // namespace pdp
