// Columns of dates: finding their format, and turning them into calendar parts.
#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "base/cells.h"
#include "kernels/time/date_text.h"

namespace pdp {

// From bytes in which each format ends in a zero.
std::vector<DateFormat> date_formats(std::string_view bytes);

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

struct DateParser {
  // Reads cells in the first format. Throws CellError, unless it is lenient.
  void read(const Cells& cells, DateTile& out) const;
  // Adds to tallies[0] the cells that are not missing, to tallies[1] those that need no format, and
  // to tallies[2 + i] the others that format i reads. With one format, it throws as `read` does.
  void survey(const Cells& cells, std::span<Tally> tallies) const;

  std::vector<DateFormat> formats;
  Zone zone;     // where the parts are read off the clock
  Zone source;   // where a time without an offset was written
  bool moves;    // whether the two differ
  bool lenient;  // whether a bad cell is missing, and not an error

 private:
  int64_t local(const Moment& moment) const;
  [[noreturn]] void refuse(std::string_view text, Reading reading, int64_t row) const;
};

enum class Part {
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
};

// In the order of the parts.
constexpr std::string_view kPartNames[] = {"year",
                                           "timestamp",
                                           "since",
                                           "month",
                                           "day",
                                           "weekday",
                                           "hour",
                                           "minute",
                                           "second",
                                           "day_of_year",
                                           "week_of_year",
                                           "quarter",
                                           "season",
                                           "is_weekend",
                                           "is_month_start",
                                           "is_month_end",
                                           "is_quarter_start",
                                           "is_quarter_end",
                                           "is_year_start",
                                           "is_year_end"};

// A number, NaN where a date that it needs is missing. Times are in days.
void part_numbers(Part part, const DateTile& dates, const DateTile& other, double* out);

// 1 plus the index, or 0 where the date is missing.
void part_indexes(Part part, const DateTile& dates, int64_t* out);

}  // namespace pdp
