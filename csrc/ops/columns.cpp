// Puts the outputs of several ops side by side, in the order in which features were declared.
#include <cstring>

#include "kernels/cells.h"
#include "ops/parallel.h"
#include "ops/tensor.h"

namespace pdp {
namespace {

struct Run {
  int64_t part, first, width;
};

template <class T>
Tensor join(const std::vector<Tensor>& tensors, std::span<const Run> runs, int64_t width) {
  std::vector<Input<T>> parts;
  for (const Tensor& tensor : tensors) parts.emplace_back(tensor, 2, "each part");
  const int64_t rows = parts[0].shape(0);
  int64_t left = width;
  for (const Run& run : runs) {
    require(size_t(run.part) < parts.size() && parts[run.part].shape(0) == rows,
            "a run's part is out of bounds, or has other rows than the first");
    require(run.first >= 0 && run.width >= 0 && run.width <= left &&
                run.first <= parts[run.part].shape(1) - run.width,
            "a run's columns are out of bounds");
    left -= run.width;
  }
  require(left == 0, "the runs do not add up to the width");
  const Output<T> out({rows, width});
  parallel_tasks(width ? divide_up(rows, kTile) : 0, int64_t(out.size()) / 8, [&](int64_t tile) {
    const int64_t begin = tile * kTile, end = std::min(rows, begin + kTile);
    T* to = out.data();
    for (const Run& run : runs) {
      const T* from = parts[run.part].data() + run.first;
      const int64_t stride = parts[run.part].shape(1);
      for (int64_t row = begin; row < end; ++row) {
        copy_short(reinterpret_cast<char*>(to + row * width),
                   reinterpret_cast<const char*>(from + row * stride), run.width * sizeof(T));
      }
      to += run.width;
    }
  });
  return out.tensor;
}

Tensor join_columns(std::vector<Tensor> parts, const Tensor& runs, int64_t width) {
  const Input<int64_t> rows(runs, 2, "runs");
  const auto all = rows_as<Run>(rows, "runs must have 3 columns");
  require(!parts.empty() && width >= 0, "there must be a part, and a width of at least 0");
  return parts[0].scalar_type() == ScalarType::Long ? join<int64_t>(parts, all, width)
                                                    : join<float>(parts, all, width);
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(pdp, m) {
  m.def("join_columns(Tensor[] parts, Tensor runs, int width) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(pdp, CPU, m) { m.impl("join_columns", TORCH_BOX(&join_columns)); }

}  // namespace pdp
