#include "base/errors.h"

namespace pdp {
namespace {

// The length of the printable UTF-8 character that starts the text, or 0.
size_t printable_length(std::string_view text) {
  const auto byte = [&](size_t i) { return i < text.size() ? uint8_t(text[i]) : 0; };
  const int lead = byte(0);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  const int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  if (byte(1) < low || byte(1) > high) return 0;
  for (size_t i = 2; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
  }
  return length;
}

}  // namespace

std::optional<CellError>& last_cell_error() {
  thread_local std::optional<CellError> error;
  return error;
}

void reject(const char* message) { throw std::invalid_argument(std::string("pdp: ") + message); }

std::string quoted(std::string_view cell) {
  constexpr size_t kLongest = 80;
  constexpr char kHex[] = "0123456789abcdef";
  std::string out = "'";
  while (!cell.empty() && out.size() < kLongest) {
    if (const size_t length = printable_length(cell)) {
      out += cell.substr(0, length);
      cell.remove_prefix(length);
    } else {
      out += {'\\', 'x', kHex[uint8_t(cell[0]) >> 4], kHex[cell[0] & 15]};
      cell.remove_prefix(1);
    }
  }
  return out + (cell.empty() ? "'" : "...'");
}

}  // namespace pdp
