// Reads plain Python values. The caller passes in the interpreter's functions, so that the library
// links to no Python and loads without it. Whoever calls these holds the interpreter's lock.
#pragma once

#include <cmath>
#include <cstddef>
#include <optional>

#include "kernels/spelling.h"

namespace pdp {

using Object = void*;

// As pdp.ops.program fills it in.
struct Python {
  Object (*dict_item)(Object, Object);
  Object (*type_of)(Object);
  void (*release)(Object);
  double (*as_double)(Object);
  long long (*as_integer)(Object, int*);
  const char* (*as_utf8)(Object, ptrdiff_t*);
  ptrdiff_t (*list_size)(Object);
  Object (*list_item)(Object, ptrdiff_t);
  int (*resize_bytes)(Object, ptrdiff_t);
  char* (*bytes_of)(Object);
  void (*clear_error)();
  Object none, truth, float_type, int_type, bool_type, str_type, list_type;

  Object type(Object value) const {
    const Object type = type_of(value);
    return release(type), type;
  }

  // NaN for None, and nothing for a value that is not a plain number.
  std::optional<double> number(Object value) const {
    if (value == none) return NAN;
    const Object own = type(value);
    if (own == float_type) return as_double(value);
    if (own != int_type && own != bool_type) return std::nullopt;
    return integer(value);
  }

  // The spelling of a str, a bool or an int.
  std::optional<std::string_view> text(Object value, Spelling& room) const {
    const Object own = type(value);
    if (own == str_type) {
      ptrdiff_t size = 0;
      if (const char* text = as_utf8(value, &size)) return std::string_view(text, size);
      clear_error();
    } else if (own == bool_type) {
      return value == truth ? "true" : "false";
    } else if (own == int_type) {
      if (const auto whole = integer(value)) return spell_integer(*whole, room);
    }
    return std::nullopt;
  }

 private:
  std::optional<int64_t> integer(Object value) const {
    int overflow = 0;
    const int64_t found = as_integer(value, &overflow);
    return overflow ? std::nullopt : std::optional(found);
  }
};

}  // namespace pdp
