// Columns of dates: finding their format, and turning them into calendar parts.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "kernels/cells.h"
#include "kernels/date_text.h"

namespace pdp {

// One row of the rules that pdp.features.date writes. Zones are runs of transitions.
struct DateRule {
  int64_t first_format, formats;
  int64_t zone_first, zone_size;      // where the parts are read off the clock
  int64_t source_first, source_size;  // where a time without an offset was written
  int64_t lenient;                    // whether a bad cell is missing, and not an error
};

// From bytes in which each format ends in a zero.
std::vector<DateFormat> date_formats(std::span<const uint8_t> bytes);

// Up to kTile dates. A missing one is 1970-01-01.
struct DateTile {
  int64_t count;
  int64_t utc[kTile];
  int32_t nanos[kTile], days[kTile], clock[kTile], year[kTile], month[kTile], day[kTile];
  bool present[kTile];
};

// Some dates, and their years.
struct Tally {
  int64_t count = 0, sum = 0, squares = 0;
  int64_t least = std::numeric_limits<int32_t>::max(), most = std::numeric_limits<int32_t>::min();

  void add(int64_t year) { merge({1, year, year * year, year, year}); }
  void merge(const Tally& other) {
    count += other.count, sum += other.sum, squares += other.squares;
    least = std::min(least, other.least), most = std::max(most, other.most);
  }
};

class DateColumn {
 public:
  // Throws unless the rule lies within the formats and the transitions.
  DateColumn(const DateRule& rule, std::span<const DateFormat> formats,
             std::span<const Transition> transitions, int64_t index);

  // Reads cells in the first format. Throws CellError, unless it is lenient.
  void read(const Cells& cells, int64_t first_row, DateTile& out) const;
  // Adds to tallies[0] the cells that are not missing, to tallies[1] those that need no format, and
  // to tallies[2 + i] the others that format i reads. With one format, it throws as `read` does.
  void survey(const Cells& cells, int64_t first_row, std::span<Tally> tallies) const;
  int64_t formats() const { return int64_t(formats_.size()); }

 private:
  int64_t local(const Moment& moment) const;
  [[noreturn]] void refuse(std::string_view text, Reading reading, int64_t row) const;

  std::span<const DateFormat> formats_;
  Zone zone_, source_;
  bool lenient_, moves_;
  int64_t index_;
};

// In the order of pdp.ops.dates.PARTS.
enum class Part : int64_t {
  kYear,
  kTimestamp,
  kSince,  // numbers; the rest are indexes from 0
  kMonth,
  kDay,
  kWeekday,
  kHour,
  kMinute,
  kSecond,
  kDayOfYear,
  kWeekOfYear,
  kQuarter,
  kSeason,
  kWeekend,
  kMonthStart,
  kMonthEnd,
  kQuarterStart,
  kQuarterEnd,
  kYearStart,
  kYearEnd,
  kPresent,
};

// How many values a part has: 0 for a number, and -1 if there is no such part.
int64_t part_size(Part part);

// A number, NaN where a date that it needs is missing. Times are in days.
void part_numbers(Part part, const DateTile& dates, const DateTile& other, double* out);

// 1 plus the index, or 0 where a date that it needs is missing.
void part_indexes(Part part, const DateTile& dates, const DateTile& other, int32_t* out);

}  // namespace pdp
