// Memory for results.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

namespace pdp {

constexpr size_t kHugePage = 2 << 20;

// Asks for huge pages under a large buffer whose contents do not matter yet. It then faults in far
// fewer steps, and random reads of it miss the TLB less often.
void advise_huge_pages(void* data, size_t bytes);

struct ReleaseBuffer {
  size_t bytes = 0;
  void operator()(char* data) const;
};

// Uninitialised bytes, aligned to 64.
using Buffer = std::unique_ptr<char, ReleaseBuffer>;

// Large buffers are mapped, and up to 128 MiB of released ones are kept for the next batch. malloc
// would either fault them in again each time, or keep a growing heap for every thread.
Buffer new_buffer(size_t bytes);

// Many small allocations that are released together.
class Arena {
 public:
  // Aligned to 8.
  char* allocate(size_t bytes);
  std::string_view copy(std::string_view bytes);

 private:
  std::vector<Buffer> buffers_;
  char* next_ = nullptr;
  size_t left_ = 0;
};

}  // namespace pdp
