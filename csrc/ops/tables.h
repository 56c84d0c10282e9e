// The checked tensors of fitted vocabularies, for every op that looks keys up.
#pragma once

#include <vector>

#include "kernels/table.h"
#include "ops/tensor.h"

namespace pdp {

// One table per row of the plan. In Python these four tensors are a pdp.ops.vocabulary.Tables.
class Tables : public std::vector<Table> {
 public:
  Tables(const Tensor& plan, const Tensor& slots, const Tensor& key_data, const Tensor& key_offsets)
      : slots_(slots, 2, "slots"),
        key_data_(key_data, 1, "key_data"),
        key_offsets_(key_offsets, 1, "key_offsets") {
    const Input<int64_t> rows(plan, 2, "plan");
    const auto all_slots = rows_as<Slot>(slots_, "slots must have 2 columns");
    reserve(rows.shape(0));
    for (const TablePlan& row : rows_as<TablePlan>(rows, "a lookup's plan must have 7 columns")) {
      emplace_back(row, all_slots, KeyStore{key_data_, key_offsets_});
    }
  }

 private:
  Input<int64_t> slots_;
  Input<uint8_t> key_data_;
  Input<int64_t> key_offsets_;
};

}  // namespace pdp
