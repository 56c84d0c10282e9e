// Numbers and dates to and from text. A value has one spelling whatever type it came in, which is
// what lets 7, 7.0 and a CSV file's "7" be the same category.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace pdp {

// Room for anything that the functions below write.
struct Spelling {
  char bytes[192];
};

std::string_view trimmed(std::string_view text);

// The number that text spells; NaN for a marker of a missing value; nothing for other text.
std::optional<double> parse_number(std::string_view text);

// The whole number that text spells exactly, as in "12", "+12" or "12.0".
std::optional<int64_t> parse_integer(std::string_view text);

// Our spelling of a plain decimal or a truth value: "2.50" gives "2.5" and "True" gives "true".
// Nothing for other text, codes such as "007" and "12e4" included.
std::optional<std::string_view> respelled(std::string_view text);

std::string_view spell_integer(uint64_t magnitude, bool negative, Spelling& room);
inline std::string_view spell_integer(int64_t value, Spelling& room) {
  return spell_integer(value < 0 ? 0 - uint64_t(value) : uint64_t(value), value < 0, room);
}
std::string_view spell_real(double value, Spelling& room);
// The digits times ten to the power of -scale, for scales up to 76 either way.
std::string_view spell_decimal(__int128 digits, int scale, Spelling& room);
// ISO 8601, from days or ticks since 1970.
std::string_view spell_date(int64_t days, Spelling& room);
std::string_view spell_timestamp(int64_t ticks, int64_t per_second, bool utc, Spelling& room);

}  // namespace pdp
