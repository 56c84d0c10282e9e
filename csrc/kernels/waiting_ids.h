// Ids that wait until the size of their tensor is known.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/platform.h"
#include "kernels/scratch.h"

namespace pdp {

// New memory costs more than the lookups that fill it, so an id takes four bytes while all fit.
class WaitingIds {
 public:
  void reserve(size_t count) { advise_huge_pages(narrow_.room(count), count * sizeof(uint32_t)); }
  void add(std::span<const int64_t> ids);

  size_t size() const { return narrow_.size + wide_.size; }
  void copy_to(int64_t* out) const;

 private:
  Scratch<uint32_t> narrow_;
  Scratch<int64_t> wide_;  // all that follow the narrow ones
};

}  // namespace pdp
