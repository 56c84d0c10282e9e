// Torch's own pool is OpenMP's, which hangs in a forked child and waits for every thread to arrive.
#include "base/parallel.h"

#include <pthread.h>
#include <torch/csrc/stable/ops.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

namespace pdp {
namespace {

constexpr int64_t kLeastParallelWork = 8192;

// Polls for about as long as sleeping and waking would take.
template <class Condition>
void poll_briefly(Condition&& condition) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
  while (!condition() && std::chrono::steady_clock::now() < end) continue;
}

struct Job {
  const std::function<void(int64_t)>& task;
  const int64_t count;
  std::atomic<int64_t> next = 0;
  std::mutex failing = {};
  std::exception_ptr failure = nullptr;
  int64_t failed = count;

  void work() {
    for (int64_t i; (i = next.fetch_add(1, std::memory_order_relaxed)) < count;) {
      try {
        task(i);
      } catch (const std::exception&) {
        next = count;
        const std::lock_guard lock(failing);
        if (i < failed) failed = i, failure = std::current_exception();
      }
    }
  }
};

class Pool {
 public:
  void run(Job& job, int64_t helpers) {
    // The cores are in use while another job runs, so this caller works alone.
    if (busy_.exchange(true)) return job.work();
    std::unique_lock lock(mutex_);
    job_ = &job, seats_ = helpers;
    try {
      for (; threads_ < helpers; ++threads_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      // The process may not have more threads. The job needs none.
    }
    lock.unlock();
    for (int64_t i = 0; i < helpers; ++i) offered_.notify_one();
    job.work();
    lock.lock(), seats_ = 0, lock.unlock();
    poll_briefly([&] { return working_ == 0; });
    lock.lock();
    finished_.wait(lock, [&] { return working_ == 0; });
    busy_ = false;
  }

 private:
  void serve() {
    while (true) {
      poll_briefly([&] { return seats_ > 0; });
      std::unique_lock lock(mutex_);
      offered_.wait(lock, [&] { return seats_ > 0; });
      --seats_, ++working_;
      Job& job = *job_;
      lock.unlock();
      job.work();
      lock.lock();
      seats_ = 0;
      if (--working_ == 0) finished_.notify_one();
    }
  }

  std::atomic<bool> busy_ = false;
  std::mutex mutex_;
  std::condition_variable offered_, finished_;
  Job* job_ = nullptr;
  int64_t threads_ = 0;
  std::atomic<int64_t> seats_ = 0, working_ = 0;
};

// Never destroyed, since its threads outlive main. A forked child has none of them, and starts
// anew.
Pool* pool = (pthread_atfork(nullptr, nullptr, [] { pool = new Pool; }), new Pool);

thread_local bool serial_here = false;

}  // namespace

int64_t thread_count() { return serial_here ? 1 : torch::stable::get_num_threads(); }

bool set_serial(bool serial) { return std::exchange(serial_here, serial); }

void parallel_tasks(int64_t count, int64_t work, const std::function<void(int64_t)>& task) {
  const bool serial = count < 2 || work < kLeastParallelWork;
  const int64_t threads = serial ? 1 : std::min(count, thread_count());
  if (threads == 1) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  Job job{task, count};
  pool->run(job, threads - 1);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace pdp
