// An input is a format, a tab, and a date.
#include "base/spelling.h"
#include "driver.h"
#include "kernels/time/date_text.h"

std::vector<std::string> seeds() {
  return {"iso\t2021-07-01T12:00:59.123456789+03:00",
          "iso\t9999-12-31 23:59:60Z",
          "iso\t0001-01",
          "%d/%m/%Y %H:%M:%S.%f %z\t29/02/2020 08:15:00.5 -0530",
          "%a, %b %d %y %I:%M %p\tSat, February 29 20 8:15 PM",
          "%Y%j%%%Z\t2020366%UTC",
          "iso\t2020-W53-7",
          "iso\t0000-00-00 00:00:00",
          "iso\t2024-03-25/2024-03-31",
          "%d-%b-%y%>1927\t25-MAR-24 08.15.07.000000 AM +0100 (CET)",
          "%YQ%q\t2024Q4",
          "excel\t45377,5",
          "epoch_ns\t-9223372036854775808",
          "epoch_s\t1600000000.25",
          "epoch_d\t1e18"};
}

void check(std::string_view input) {
  using namespace pdp;
  const size_t tab = std::min(input.find('\t'), input.size());
  const fuzz::Exact pattern(input.substr(0, tab)),
      date(input.substr(std::min(tab + 1, input.size())));
  const DateFormat format(pattern.text);
  Moment moment, again;
  const Reading reading = format.read(date.text, moment);
  if (reading == Reading::kMissing) return;
  if (reading != Reading::kDate) {
    return fuzz::expect(!format.problem(date.text, reading).empty(), "a refusal has a reason");
  }
  fuzz::expect(moment.nanos >= 0 && moment.nanos < 1'000'000'000, "nanoseconds are in range");
  constexpr int64_t kYear1 = -62'135'596'800, kYear10000 = 253'402'300'800;
  if (moment.seconds >= kYear1 && moment.seconds < kYear10000) {
    Spelling room;
    fuzz::expect(
        read_iso(spell_timestamp(moment.seconds, 1, true, room), again) == Reading::kDate &&
            again.seconds == moment.seconds,
        "a moment survives its spelling");
  }
  if (format.read_own(trimmed(date.text), again) == Reading::kDate) {
    format.is_evidence(trimmed(date.text), again);
  }
}
