#include "ops/parallel.h"

#include <pthread.h>
#include <torch/csrc/stable/ops.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <utility>

#include "kernels/platform.h"

namespace pdp {
namespace {

constexpr int64_t kLeastParallelWork = 8192;

// OpenMP's threads do not survive fork, and a child that waits for them hangs.
bool forked = false;
[[maybe_unused]] const int watching_forks = pthread_atfork(nullptr, nullptr, [] { forked = true; });

thread_local bool serial_here = false;

}  // namespace

int64_t thread_count() { return forked || serial_here ? 1 : torch::stable::get_num_threads(); }

void parallel_tasks(int64_t count, int64_t work, const std::function<void(int64_t)>& task) {
  const bool serial = count < 2 || work < kLeastParallelWork;
  const int64_t threads = serial ? 1 : std::min(count, thread_count());
  if (threads == 1) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  std::atomic<int64_t> next = 0;
  std::mutex failing;
  std::exception_ptr failure;
  int64_t failed = count;
  torch::stable::parallel_for(0, threads, 1, [&](int64_t, int64_t) {
    for (int64_t i; (i = next.fetch_add(1, std::memory_order_relaxed)) < count;) {
      try {
        task(i);
      } catch (...) {
        // Torch's C interface would replace the message.
        next = count;
        const std::lock_guard lock(failing);
        if (i < failed) failed = i, failure = std::current_exception();
      }
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace pdp

PDP_EXPORT int pdp_threads() { return int(pdp::thread_count()); }

// Keeps the calling thread's ops off the pool, or lets them back. Returns the old setting.
PDP_EXPORT int pdp_set_serial(int serial) { return std::exchange(pdp::serial_here, serial != 0); }
