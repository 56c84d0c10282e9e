// The arguments that every op on dates takes.
#pragma once

#include "kernels/date_text.h"
#include "ops/tensor.h"

namespace pdp {

// Formats arrive as bytes, each ending in a zero.
inline std::vector<DateFormat> date_formats(const Input<uint8_t>& bytes) {
  std::vector<DateFormat> formats;
  std::string_view rest(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  for (size_t end; (end = rest.find('\0')) != rest.npos; rest.remove_prefix(end + 1)) {
    formats.emplace_back(rest.substr(0, end));
  }
  return formats;
}

}  // namespace pdp
