#include "program/description.h"

#include <algorithm>
#include <charconv>

namespace pdp {
namespace {

template <class T, class... Base>
bool parse(std::string_view text, T& value, Base... base) {
  const auto [stop, error] =
      std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc() && stop == text.data() + text.size();
}

std::string decoded(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = uint8_t(text[i]);
    if (byte == '%') require(parse(text.substr(i + 1, 2), byte, 16), "bad escape"), i += 2;
    plain += char(byte);
  }
  return plain;
}

}  // namespace

Line::Line(std::string_view text, std::span<const Constant> constants,
           const Replacements& replacements)
    : constants_(constants), replacements_(replacements) {
  for_each_part(text, ' ', [&](std::string_view word) {
    const size_t sign = word.find('=');
    if (sign == word.npos) return void(name = word);
    arguments_.emplace(word.substr(0, sign), decoded(word.substr(sign + 1)));
  });
}

void Line::refuse(std::string_view key) const {
  throw std::invalid_argument("pdp: the step " + quoted(name) + " has no valid " + quoted(key) +
                              ". If a newer pdp exported this program, upgrade pdp");
}

const std::string& Line::text(std::string_view key) const {
  const auto found = arguments_.find(key);
  if (found == arguments_.end()) refuse(key);
  return found->second;
}

double Line::real(std::string_view key) const {
  double value = 0;
  if (!parse(text(key), value)) refuse(key);
  return value;
}

int64_t Line::integer(std::string_view key, int64_t least, int64_t most) const {
  int64_t value = 0;
  if (!parse(text(key), value) || value < least || value > most) refuse(key);
  return value;
}

std::vector<int64_t> Line::integers(std::string_view key, char separator) const {
  std::vector<int64_t> values;
  for_each_part(text(key), separator, [&](std::string_view part) {
    if (!parse(part, values.emplace_back()) || values.back() < 0) refuse(key);
  });
  return values;
}

size_t Line::choice(std::string_view key, std::span<const std::string_view> names) const {
  const auto found = std::ranges::find(names, text(key));
  if (found == names.end()) refuse(key);
  return found - names.begin();
}

Constant Line::constant(std::string_view key, size_t alignment) const {
  if (has("table")) {
    const auto found = replacements_.find(text("table") + "/" + std::string(key));
    if (found != replacements_.end()) {
      if (reinterpret_cast<uintptr_t>(found->second.data()) % alignment) refuse(key);
      return found->second;
    }
  }
  const std::vector<int64_t> place = integers(key, ':');
  if (place.size() != 3 || size_t(place[0]) >= constants_.size()) refuse(key);
  const Constant whole = constants_[place[0]];
  const size_t offset = place[1], bytes = place[2];
  if (offset > whole.size() || bytes > whole.size() - offset) refuse(key);
  if (bytes && reinterpret_cast<uintptr_t>(whole.data() + offset) % alignment) refuse(key);
  return whole.subspan(offset, bytes);
}

}  // namespace pdp
