// The one thread pool of the library.
#pragma once

#include <cstdint>
#include <functional>

namespace pdp {

// Calls task(0) ... task(count - 1). The caller works through the tasks itself, and the pool's
// threads join in as they wake, so a busy core delays nothing that has not started on it.
//
// `work` is about the number of cells that all tasks touch: a small job is not worth waking the
// pool. If tasks throw, the error of the lowest one is rethrown, so that it does not depend on
// timing.
void parallel_tasks(int64_t count, int64_t work, const std::function<void(int64_t)>& task);

// How many threads the calling thread's tasks may use: torch's setting, unless it is serial.
int64_t thread_count();

// Keeps the calling thread's tasks off the pool, or lets them back. Returns the old setting.
bool set_serial(bool serial);

inline int64_t divide_up(int64_t total, int64_t step) { return (total + step - 1) / step; }

}  // namespace pdp
