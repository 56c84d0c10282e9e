#include "kernels/time/dates.h"

#include <cmath>

#include "base/errors.h"
#include "base/spelling.h"

namespace pdp {
namespace {

PDP_VECTORISED void split_days(DateTile& tile) {
  for (int64_t i = 0, count = tile.count; i < count; ++i) {
    const Civil date = civil_from_days(tile.days[i]);
    tile.year[i] = date.year, tile.month[i] = date.month, tile.day[i] = date.day;
  }
}

// An ISO week belongs to the year of its Thursday.
PDP_INLINE int32_t week_index(int32_t days) {
  const int32_t thursday = days - weekday_of(days) + 3;
  return (thursday - days_from_civil({civil_from_days(thursday).year, 1, 1})) / 7;
}

}  // namespace

std::vector<DateFormat> date_formats(std::string_view rest) {
  std::vector<DateFormat> formats;
  for (size_t end; (end = rest.find('\0')) != rest.npos; rest.remove_prefix(end + 1)) {
    formats.emplace_back(rest.substr(0, end));
  }
  return formats;
}

inline int64_t DateParser::local(const Moment& moment) const {
  if (moment.zoned) return zone.to_local(moment.seconds);
  return moves ? zone.to_local(source.to_utc(moment.seconds)) : moment.seconds;
}

void DateParser::refuse(std::string_view text, Reading reading, int64_t row) const {
  throw CellError(row, formats[0].problem(text, reading) + ", or set errors='missing'.");
}

void DateParser::read(const Cells& cells, DateTile& out) const {
  out.count = cells.count;
  cells.for_each([&](int64_t i, std::string_view text, bool) {
    Moment moment;
    const Reading reading = formats[0].read(text, moment);
    if (reading > Reading::kMissing && !lenient) refuse(text, reading, i);
    const int64_t seconds = local(moment);
    out.present[i] = reading == Reading::kDate;
    out.utc[i] = moment.zoned ? moment.seconds : source.to_utc(moment.seconds);
    out.nanos[i] = moment.nanos;
    out.days[i] = day_of(seconds);
    out.clock[i] = int32_t(seconds - out.days[i] * kDaySeconds);
  });
  split_days(out);
}

void DateParser::survey(const Cells& cells, std::span<Tally> tallies) const {
  Moment moment;
  const auto year = [&] { return civil_from_days(day_of(local(moment))).year; };
  cells.for_each([&](int64_t row, std::string_view text, bool) {
    Reading reading = read_iso(text, moment);
    if (reading == Reading::kOtherFormat) {
      text = trimmed(text);
      if (marks_missing_date(text)) return;
      reading = read_iso(text, moment);
    }
    ++tallies[0].count;
    if (reading == Reading::kDate) return tallies[1].add(year());
    const bool is_iso = reading != Reading::kOtherFormat;
    for (int64_t i = 0; i < int64_t(formats.size()) && !is_iso; ++i) {
      reading = formats[i].read_own(text, moment);
      if (reading == Reading::kDate &&
          (int64_t(formats.size()) == 1 || formats[i].is_evidence(text, moment))) {
        tallies[2 + i].add(year());
      }
    }
    if (reading != Reading::kDate && int64_t(formats.size()) == 1 && !lenient) {
      refuse(text, reading, row);
    }
  });
}

void part_numbers(Part part, const DateTile& dates, const DateTile& other, double* out) {
  for (int64_t i = 0; i < dates.count; ++i) {
    const int64_t seconds = dates.utc[i] - (part == Part::kSince ? other.utc[i] : 0);
    const int32_t nanos = dates.nanos[i] - (part == Part::kSince ? other.nanos[i] : 0);
    const double value =
        part == Part::kYear ? dates.year[i] : (double(seconds) + nanos * 1e-9) / kDaySeconds;
    out[i] = dates.present[i] && other.present[i] ? value : std::nan("");
  }
}

PDP_VECTORISED void part_indexes(Part part, const DateTile& t, int64_t* __restrict out) {
  const int64_t count = t.count;
#define PDP_EACH(name, index)                                 \
  case Part::name:                                            \
    for (int64_t i = 0; i < count; ++i) out[i] = (index) + 1; \
    break
  switch (part) {
    PDP_EACH(kMonth, t.month[i] - 1);
    PDP_EACH(kDay, t.day[i] - 1);
    PDP_EACH(kWeekday, weekday_of(t.days[i]));
    PDP_EACH(kHour, t.clock[i] / 3600);
    PDP_EACH(kMinute, t.clock[i] / 60 % 60);
    PDP_EACH(kSecond, t.clock[i] % 60);
    PDP_EACH(kDayOfYear, t.days[i] - days_from_civil({t.year[i], 1, 1}));
    PDP_EACH(kWeekOfYear, week_index(t.days[i]));
    PDP_EACH(kQuarter, (t.month[i] - 1) / 3);
    PDP_EACH(kSeason, t.month[i] % 12 / 3);
    PDP_EACH(kWeekend, weekday_of(t.days[i]) >= 5);
    PDP_EACH(kMonthStart, t.day[i] == 1);
    PDP_EACH(kMonthEnd, t.day[i] == month_length(t.year[i], t.month[i]));
    PDP_EACH(kQuarterStart, t.day[i] == 1 && t.month[i] % 3 == 1);
    PDP_EACH(kQuarterEnd, t.day[i] == month_length(t.year[i], t.month[i]) && t.month[i] % 3 == 0);
    PDP_EACH(kYearStart, t.day[i] == 1 && t.month[i] == 1);
    PDP_EACH(kYearEnd, t.day[i] == 31 && t.month[i] == 12);
    default:
      std::fill_n(out, count, 1);
  }
#undef PDP_EACH
  for (int64_t i = 0; i < count; ++i) out[i] *= t.present[i];
}

}  // namespace pdp
