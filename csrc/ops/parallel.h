// Runs tasks on torch's thread pool.
#pragma once

#include <cstdint>
#include <functional>

namespace pdp {

// Calls task(0) ... task(count - 1), each on whichever thread is free. `work` is about the number
// of cells that all tasks touch: a small job is not worth waking the pool. If tasks throw, the
// error of the lowest task is rethrown, so that it does not depend on timing.
void parallel_tasks(int64_t count, int64_t work, const std::function<void(int64_t)>& task);

// How many threads the calling thread's tasks may use.
int64_t thread_count();

inline int64_t divide_up(int64_t total, int64_t step) { return (total + step - 1) / step; }

}  // namespace pdp
