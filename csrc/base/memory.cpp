#include "base/memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <mutex>
#include <new>

namespace pdp {
namespace {

constexpr size_t kAlignment = 64, kLeastMapped = 1 << 17, kMostIdle = 128 << 20;

struct Region {
  char* data;
  size_t bytes;
};

// Tensors may be released while the process exits, so these are never destroyed.
std::mutex& idle_lock = *new std::mutex;
std::vector<Region>& idle = *new std::vector<Region>;  // oldest first
size_t idle_bytes = 0;

[[maybe_unused]] const int watching_forks = pthread_atfork(
    [] { idle_lock.lock(); }, [] { idle_lock.unlock(); }, [] { idle_lock.unlock(); });

}  // namespace

void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
  const uintptr_t begin = (reinterpret_cast<uintptr_t>(data) + kHugePage - 1) & ~(kHugePage - 1);
  const uintptr_t end = (reinterpret_cast<uintptr_t>(data) + bytes) & ~(kHugePage - 1);
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

Buffer new_buffer(size_t bytes) {
  if (bytes < kLeastMapped) {
    // An aligned malloc is several times slower. The byte before the data says where it began.
    char* const start = new char[bytes + kAlignment];
    const size_t skipped = kAlignment - reinterpret_cast<uintptr_t>(start) % kAlignment;
    start[skipped - 1] = char(skipped);
    return Buffer(start + skipped, {bytes});
  }
  // Sizes are rounded up to eight steps per doubling, so that similar batches share regions.
  // Linux aligns a region to huge pages if its size is a multiple of them.
  const size_t step = std::max(std::bit_floor(bytes) / 8, bytes < kHugePage ? 1 : kHugePage);
  const size_t size = (bytes + step - 1) / step * step;
  {
    const std::lock_guard lock(idle_lock);
    const auto found = std::ranges::find(idle.rbegin(), idle.rend(), size, &Region::bytes);
    if (found != idle.rend()) {
      char* const data = found->data;
      idle.erase(std::next(found).base()), idle_bytes -= size;
      return Buffer(data, {size});
    }
  }
  void* const data =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) throw std::bad_alloc();
  advise_huge_pages(data, bytes);
  return Buffer(static_cast<char*>(data), {size});
}

void ReleaseBuffer::operator()(char* data) const {
  if (bytes < kLeastMapped) return delete[] (data - data[-1]);
  if (bytes > kMostIdle / 2) return void(munmap(data, bytes));
  const std::lock_guard lock(idle_lock);
  idle.push_back({data, bytes}), idle_bytes += bytes;
  for (; idle_bytes > kMostIdle; idle.erase(idle.begin())) {
    munmap(idle[0].data, idle[0].bytes), idle_bytes -= idle[0].bytes;
  }
}

char* Arena::allocate(size_t bytes) {
  bytes = (bytes + 7) & ~size_t(7);
  if (bytes > left_) {
    left_ = std::max(bytes, size_t(1024) << std::min<size_t>(2 * buffers_.size(), 13));
    next_ = buffers_.emplace_back(new_buffer(left_)).get();
  }
  left_ -= bytes, next_ += bytes;
  return next_ - bytes;
}

std::string_view Arena::copy(std::string_view bytes) {
  char* const to = allocate(bytes.size());
  return std::ranges::copy(bytes, to), std::string_view(to, bytes.size());
}

}  // namespace pdp
