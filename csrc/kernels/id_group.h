// Writes columns of ids into rows.
#pragma once

#include "kernels/cells.h"

namespace pdp {

constexpr int64_t kIdGroup = 8;

// Writes up to kTile rows, `stride` apart, of up to kIdGroup columns; fill(i, ids) gives column i.
// They pass through a buffer so that each cache line of the result is written in one go.
template <class Fill>
void write_id_group(int64_t* out, int64_t stride, int64_t rows, int64_t columns, Fill&& fill) {
  int64_t buffer[kIdGroup][kTile + 8];
  for (int64_t i = 0; i < columns; ++i) fill(i, buffer[i]);
  for (int64_t row = 0; row < rows; ++row, out += stride) {
    for (int64_t i = 0; i < kIdGroup; ++i) {
      if (i < columns) out[i] = buffer[i][row];
    }
  }
}

}  // namespace pdp
