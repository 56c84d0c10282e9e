// A program as text, which is how it reaches the library and how exported files hold it.
//
// Each line is a name and its arguments, as in "unary in=3 function=log". `in` lists earlier steps
// by their number. Text is percent-encoded. An array is "constant:offset:bytes", a part of one of
// the program's constants.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/errors.h"

namespace pdp {

using Constant = std::span<const char>;
// Arrays that stand in for constants, by a line's `table` and the argument's name:
// "products/slots".
using Replacements = std::map<std::string, Constant>;

// One line. Each getter throws if its argument is absent or malformed.
class Line {
 public:
  Line(std::string_view text, std::span<const Constant> constants,
       const Replacements& replacements);

  bool has(std::string_view key) const { return arguments_.contains(key); }
  // The text lives as long as the line.
  const std::string& text(std::string_view key) const;
  double real(std::string_view key) const;
  int64_t integer(std::string_view key, int64_t least = INT64_MIN, int64_t most = INT64_MAX) const;
  std::vector<int64_t> integers(std::string_view key, char separator = ',') const;
  // An absent flag is false.
  bool flag(std::string_view key) const { return has(key) && integer(key) != 0; }
  // The index of the argument among the names.
  size_t choice(std::string_view key, std::span<const std::string_view> names) const;
  size_t choice(std::string_view key, std::initializer_list<std::string_view> names) const {
    return choice(key, {names.begin(), names.end()});
  }

  template <class T>
  std::span<const T> array(std::string_view key) const {
    const Constant bytes = constant(key, alignof(T));
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  std::string name;

 private:
  Constant constant(std::string_view key, size_t alignment) const;
  [[noreturn]] void refuse(std::string_view key) const;

  std::map<std::string, std::string, std::less<>> arguments_;
  std::span<const Constant> constants_;
  const Replacements& replacements_;
};

// Calls visit with each part of the text that is not empty.
template <class Visit>
void for_each_part(std::string_view text, char separator, Visit&& visit) {
  for (size_t start = 0, end; start < text.size(); start = end + 1) {
    end = std::min(text.find(separator, start), text.size());
    if (end > start) visit(text.substr(start, end - start));
  }
}

}  // namespace pdp
