// Values that all rows of a call share.
#pragma once

#include "program/column.h"

namespace pdp {

// The bytes of text and of list items in a column of one row.
int64_t bytes_of_row(const Column& one, Type type);

// Fills `out` with so many copies of a column's one row.
void repeat_row(const Column& one, Type type, int64_t rows, Column& out);

}  // namespace pdp
