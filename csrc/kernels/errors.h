// Errors that kernels and ops throw. Python sees RuntimeError for a cell, and ValueError otherwise.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace pdp {

// A fault in one cell of the user's data. pdp/ops/faults.py reads the prefix, so that the
// caller can name the feature, the file and the row.
class CellError : public std::runtime_error {
 public:
  CellError(int64_t column, int64_t row, const std::string& problem)
      : std::runtime_error("pdp input " + std::to_string(column) + ", row " + std::to_string(row) +
                           ": " + problem),
        column(column),
        row(row),
        problem(problem) {}

  int64_t column;
  int64_t row;
  std::string problem;
};

// Rejects arguments that no valid caller would pass.
inline void require(bool condition, const char* message) {
  if (!condition) [[unlikely]] {
    throw std::invalid_argument(std::string("pdp: ") + message);
  }
}

// An output's address, which is null for a tensor that has no memory.
template <class T>
T* checked(T* address) {
  return require(address, "an output has no memory"), address;
}

// For C functions: null if the work succeeds, or else its error until this thread's next one.
const char* message_of(const std::function<void()>& work);

// A cell as it appears in a message: quoted, shortened, and valid UTF-8 whatever it held.
std::string quoted(std::string_view cell);

}  // namespace pdp
