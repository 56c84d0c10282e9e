#include "kernels/time/durations.h"

#include <algorithm>
#include <charconv>
#include <span>

namespace pdp {
namespace {

struct Unit {
  std::string_view name;
  double seconds;
};

// A longer name precedes those that it starts with. A plural may follow.
constexpr Unit kWords[] = {{" week", 604800}, {" day", 86400}, {" hour", 3600}, {" minute", 60},
                           {" min", 60},      {" second", 1},  {" sec", 1}};
constexpr Unit kIsoDays[] = {{"W", 604800}, {"D", 86400}};
constexpr Unit kIsoClock[] = {{"H", 3600}, {"M", 60}, {"S", 1}};

bool take(std::string_view& text, std::string_view start) {
  return text.starts_with(start) && (text.remove_prefix(start.size()), true);
}

double take_sign(std::string_view& text) { return take(text, "-") ? -1 : (take(text, "+"), 1); }

bool take_number(std::string_view& text, double& value, std::string_view allowed = "0123456789.") {
  const char* const end = text.data() + std::min(text.find_first_not_of(allowed), text.size());
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  return error == std::errc() && (text.remove_prefix(stop - text.data()), true);
}

// Adds a signed count of one of the units, and drops that unit and the larger ones.
bool take_count(std::string_view& text, std::span<const Unit>& units, double& total) {
  std::string_view rest = text;
  const double sign = take_sign(rest);
  double count;
  if (!take_number(rest, count)) return false;
  for (size_t i = 0; i < units.size(); ++i) {
    if (!take(rest, units[i].name)) continue;
    total += sign * count * units[i].seconds, units = units.subspan(i + 1), text = rest;
    return true;
  }
  return false;
}

bool take_clock(std::string_view& text, double& total) {
  const double sign = take_sign(text);
  double hours, minutes, seconds;
  const auto two_digits = [&] {
    return std::min(text.find_first_not_of("0123456789"), text.size()) == 2;
  };
  if (!take_number(text, hours, "0123456789") || !take(text, ":") || !two_digits() ||
      !take_number(text, minutes, "0123456789") || !take(text, ":") || !two_digits() ||
      !take_number(text, seconds)) {
    return false;
  }
  return total += sign * (hours * 3600 + minutes * 60 + seconds), minutes < 60 && seconds < 60;
}

std::optional<double> parse_iso(std::string_view text, double sign) {
  std::span<const Unit> days = kIsoDays, clock = kIsoClock;
  double total = 0;
  bool any = false;
  while (take_count(text, days, total)) any = true;
  if (take(text, "T")) {
    for (any = false; take_count(text, clock, total);) any = true;
  }
  return any && text.empty() ? std::optional(sign * total) : std::nullopt;
}

}  // namespace

std::optional<double> parse_duration(std::string_view text) {
  if (text.empty() || text.size() > 64) return std::nullopt;
  if (take(text, "P")) return parse_iso(text, 1);
  if (take(text, "-P")) return parse_iso(text, -1);
  // Each part has its own sign, so "-1 days +23:00:00" is an hour before zero.
  std::span<const Unit> units = kWords;
  double total = 0;
  while (take_count(text, units, total)) {
    take(text, "s"), take(text, ",");
    if (text.empty()) return total;
    if (!take(text, " ")) return std::nullopt;
  }
  return take_clock(text, total) && text.empty() ? std::optional(total) : std::nullopt;
}

}  // namespace pdp
