// What must hold of either parser of records.
#pragma once

#include "driver.h"
#include "formats/records.h"

template <class Read>
void check_records(std::string_view input, Read read) {
  using pdp::reading::Records;
  Records some({"a", "b", "a.b", "b.a.b"}), none({});
  try {
    read(input, true, some);
    read(input, true, none);
  } catch (const pdp::CellError&) {
    return;
  }
  fuzz::expect(some.rows == none.rows && some.skipped == none.skipped,
               "the rows do not depend on the columns that are read");
  for (const auto& column : some.columns) {
    size_t items = 0;
    for (const int32_t length : column.lengths) items += std::max(length, 0);
    fuzz::expect(column.lengths.size() == some.rows, "each row has a length");
    fuzz::expect(items == column.items.size() && items == column.valid.size(),
                 "the lengths add up to the items");
  }
  bool refused = false;
  try {
    Records strict({"a"});
    read(input, false, strict);
  } catch (const pdp::CellError& error) {
    refused = size_t(error.row) < input.size();
  }
  fuzz::expect(refused == (some.skipped > 0), "just the rows that are skipped are refused");
}
