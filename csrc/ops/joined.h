// Gathers what parallel tasks made into one tensor.
#pragma once

#include <vector>

#include "kernels/scratch.h"
#include "ops/parallel.h"
#include "ops/tensor.h"

namespace pdp {

// The parts end to end.
template <class T>
Tensor joined(const std::vector<Scratch<T>>& parts) {
  std::vector<int64_t> starts{0};
  for (const Scratch<T>& part : parts) starts.push_back(starts.back() + int64_t(part.size));
  const Output<T> out({starts.back()});
  parallel_tasks(int64_t(parts.size()), starts.back() / 8, [&](int64_t i) {
    std::copy_n(parts[i].data(), parts[i].size, out.data() + starts[i]);
  });
  return out.tensor;
}

}  // namespace pdp
