// A key is the same whichever tool printed it. So a fit notes how its own data spells a column,
// and every other spelling of a value is brought to that one.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "kernels/cells/written_number.h"

namespace pdp {

// A truth value. Words of one family, such as yes and no, have the same number.
struct Truth {
  bool value;
  int family;

  static std::optional<Truth> of(std::string_view text);
};

// Digits, with perhaps a minus and one decimal mark.
struct Decimal {
  bool negative = false;
  std::string_view whole, fraction;
  char mark = 0;

  static std::optional<Decimal> of(std::string_view text);
  bool has_leading_zero() const { return whole.size() > 1 && whole[0] == '0'; }
  // Whether its mark could be a thousands mark.
  bool is_ambiguous() const { return fraction.size() == 3 && whole.size() <= 3 && whole[0] != '0'; }
  // Whether Python would print it with an exponent.
  bool is_tiny() const;
};

// An ISO 8601 date, with perhaps a time and a zone.
struct IsoTime {
  int64_t seconds = 0;  // since 1970 on the clock that it shows
  int64_t offset = 0;   // of that clock from UTC
  std::string_view fraction, zone;
  char separator = 0;  // before its time, if it has one

  static std::optional<IsoTime> of(std::string_view text);
};

bool is_uuid(std::string_view text);

// pdp.program.readings.KeyForm documents the fields.
struct KeyForm {
  enum Kind { kText, kBytes, kTruth, kNumber, kTime, kUuid };
  static constexpr std::string_view kKindNames[] = {"text",   "bytes", "truth",
                                                    "number", "time",  "uuid"};
  static constexpr int64_t kMostDigits = 40;

  // The key in this form. It lies in `text`, in `room` or in this object.
  std::string_view respelled(std::string_view text, std::string& room) const;
  bool keeps_integers() const {
    return (kind != kTruth || yes == "1") && width <= 1 && decimals == 0;
  }

  Kind kind = kText;
  std::string yes, no, zone;
  char mark = '.', separator = 0;
  size_t width = 1, decimals = 0;
  bool exponent = false, upper = false;

 private:
  std::string_view number(std::string_view text, std::string& room) const;
  std::string_view spelled(Decimal number, std::string& room) const;
  std::string_view time(std::string_view text, std::string& room) const;
};

// Text without padding and in Unicode's normal form C. Anything but text stays as it is.
std::string_view tidied(std::string_view text, std::string& room);

}  // namespace pdp
