// How the library's large buffers get their pages.
#include <cstdlib>

#include "kernels/platform.h"

namespace {

// glibc returns freed memory to the system, to be faulted in and zeroed again for the next batch,
// until it has seen one block as large freed. This shows it the largest that it learns from. It
// has no effect where the user has set malloc's thresholds.
[[maybe_unused]] const int keeping_buffers = [] {
  void* volatile block = std::malloc((32 << 20) - (64 << 10));
  std::free(block);
  return 0;
}();

}  // namespace

PDP_EXPORT void pdp_advise_huge_pages(void* data, size_t bytes) {
  pdp::advise_huge_pages(data, bytes);
}
