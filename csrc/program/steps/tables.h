// The vocabulary that a line describes.
#pragma once

#include "kernels/keys/table.h"
#include "program/description.h"

namespace pdp {

inline Table table_of(const Line& line) {
  return {{line.integer("unknown_buckets"), line.integer("seed"), line.flag("respell")},
          line.array<Slot>("slots"),
          {line.array<uint8_t>("key_data"), line.array<int64_t>("key_offsets")}};
}

}  // namespace pdp
