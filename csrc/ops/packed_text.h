// The checked tensors of packed text whose columns all have the same rows.
#pragma once

#include "kernels/cells.h"
#include "ops/tensor.h"

namespace pdp {

struct PackedText {
  PackedText(const Tensor& data, const Tensor& lengths)
      : bytes(data, 1, "data"),
        sizes(lengths, 2, "lengths"),
        rows(sizes.shape(1)),
        text(bytes, sizes, sizes.shape(0), rows) {}

  const Input<uint8_t> bytes;
  const Input<int32_t> sizes;
  const int64_t rows;
  const TextColumns text;
};

}  // namespace pdp
