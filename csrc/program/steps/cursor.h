// Walks over the cells of a column of text, for steps that read several columns side by side.
#pragma once

#include <optional>
#include <string_view>

#include "base/cells.h"

namespace pdp {

class Cursor {
 public:
  explicit Cursor(const Cells& cells) : at_(cells.data), length_(cells.lengths) {}

  // The next cell, or nothing if it is missing.
  std::optional<std::string_view> next() {
    const int32_t length = *length_++;
    if (length < 0) return std::nullopt;
    at_ += length;
    return std::string_view(at_ - length, length);
  }

 private:
  const char* at_;
  const int32_t* length_;
};

}  // namespace pdp
