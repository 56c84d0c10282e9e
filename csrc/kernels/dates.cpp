#include "kernels/dates.h"

#include <cmath>

#include "kernels/errors.h"
#include "kernels/spelling.h"

namespace pdp {
namespace {

template <class T>
std::span<const T> run_of(std::span<const T> all, int64_t first, int64_t size) {
  require(
      first >= 0 && size >= 0 && size_t(first) <= all.size() && size_t(size) <= all.size() - first,
      "a date rule points outside the formats or the transitions");
  return all.subspan(first, size);
}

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

std::vector<DateFormat> date_formats(std::span<const uint8_t> bytes) {
  std::vector<DateFormat> formats;
  std::string_view rest(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  for (size_t end; (end = rest.find('\0')) != rest.npos; rest.remove_prefix(end + 1)) {
    formats.emplace_back(rest.substr(0, end));
  }
  return formats;
}

DateColumn::DateColumn(const DateRule& rule, std::span<const DateFormat> formats,
                       std::span<const Transition> transitions, int64_t index)
    : formats_(run_of(formats, rule.first_format, rule.formats)),
      zone_{run_of(transitions, rule.zone_first, rule.zone_size)},
      source_{run_of(transitions, rule.source_first, rule.source_size)},
      lenient_(rule.lenient),
      moves_(rule.zone_first != rule.source_first || rule.zone_size != rule.source_size),
      index_(index) {
  require(!formats_.empty(), "a date rule needs a format");
}

inline int64_t DateColumn::local(const Moment& moment) const {
  if (moment.zoned) return zone_.to_local(moment.seconds);
  return moves_ ? zone_.to_local(source_.to_utc(moment.seconds)) : moment.seconds;
}

void DateColumn::refuse(std::string_view text, Reading reading, int64_t row) const {
  throw CellError(index_, row, formats_[0].problem(text, reading) + ", or set errors='missing'.");
}

void DateColumn::read(const Cells& cells, int64_t first_row, DateTile& out) const {
  out.count = cells.count;
  cells.for_each([&](int64_t i, std::string_view text, bool) {
    Moment moment;
    const Reading reading = formats_[0].read(text, moment);
    if (reading > Reading::kMissing && !lenient_) refuse(text, reading, first_row + i);
    const int64_t seconds = local(moment);
    out.present[i] = reading == Reading::kDate;
    out.utc[i] = moment.zoned ? moment.seconds : source_.to_utc(moment.seconds);
    out.nanos[i] = moment.nanos;
    out.days[i] = day_of(seconds);
    out.clock[i] = int32_t(seconds - out.days[i] * kDaySeconds);
  });
  split_days(out);
}

void DateColumn::survey(const Cells& cells, int64_t first_row, std::span<Tally> tallies) const {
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
    for (int64_t i = 0; i < formats() && !is_iso; ++i) {
      reading = formats_[i].read_own(text, moment);
      if (reading == Reading::kDate && (formats() == 1 || formats_[i].is_evidence(text, moment))) {
        tallies[2 + i].add(year());
      }
    }
    if (reading != Reading::kDate && formats() == 1 && !lenient_) {
      refuse(text, reading, first_row + row);
    }
  });
}

int64_t part_size(Part part) {
  constexpr int64_t kSizes[] = {0, 0, 0, 12, 31, 7, 24, 60, 60, 366, 53,
                                4, 4, 2, 2,  2,  2, 2,  2,  2,  1};
  return uint64_t(part) < std::size(kSizes) ? kSizes[int64_t(part)] : -1;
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

PDP_VECTORISED void part_indexes(Part part, const DateTile& t, const DateTile& other,
                                 int32_t* __restrict out) {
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
  for (int64_t i = 0; i < count; ++i) out[i] *= t.present[i] & other.present[i];
}

}  // namespace pdp
