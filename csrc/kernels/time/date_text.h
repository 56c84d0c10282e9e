// Reads dates from text: ISO 8601, patterns like strptime's, and numbers since 1970.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/calendar.h"

namespace pdp {

struct Moment {
  int64_t seconds = 0;  // since 1970: in UTC if `zoned`, else on the clock as written
  int32_t nanos = 0;
  bool zoned = false;
};

enum class Reading { kDate, kMissing, kNoSuchDate, kOtherFormat };

// 2021-03, 2021-03-25, or that with a time of day and perhaps an offset.
Reading read_iso(std::string_view text, Moment& out);

// A format is "iso", "epoch_" with one of d, s, ms, us, ns, or a pattern. Any text is safe to give.
class DateFormat {
 public:
  explicit DateFormat(std::string_view format);

  // Reads ISO 8601, a marker of a missing value, or this format.
  Reading read(std::string_view text, Moment& out) const {
    const Reading reading = read_iso(text, out);
    return reading == Reading::kOtherFormat ? read_other(text, out) : reading;
  }
  // Reads trimmed text in this format alone.
  Reading read_own(std::string_view text, Moment& out) const;
  // Whether trimmed text, which this format read, speaks for it. Any number is a date in some
  // unit, so a number has to fall in the years around now.
  bool is_evidence(std::string_view text, const Moment& moment) const;
  // Why the text gave this reading, and what to do.
  std::string problem(std::string_view text, Reading reading) const;

 private:
  Reading read_other(std::string_view text, Moment& out) const;

  std::string_view format_;
  int64_t unit_nanos_ = 0;  // of an epoch format
};

bool marks_missing_date(std::string_view trimmed_text);

}  // namespace pdp
