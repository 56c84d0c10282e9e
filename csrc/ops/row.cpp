// One row, straight from a Python dict into its result, for features whose operator call would
// cost more than their work. These are C functions that run the operators' own kernels;
// pdp/ops/row.py is their only caller. They return 0 for a row that needs the general path, which
// also words any error.
#include <cmath>
#include <optional>

#include "kernels/numbers.h"
#include "kernels/spelling.h"
#include "kernels/table.h"

namespace pdp {
namespace {

using Object = void*;

// The caller passes these in, so that the library links to no Python and loads without it.
struct Python {
  Object (*dict_item)(Object, Object);
  Object (*type_of)(Object);
  void (*release)(Object);
  double (*as_double)(Object);
  long long (*as_integer)(Object, int*);
  const char* (*as_utf8)(Object, ptrdiff_t*);
  void (*clear_error)();
  Object none, truth, float_type, int_type, bool_type, str_type;

  Object type(Object value) const {
    const Object type = type_of(value);
    return release(type), type;
  }
  std::optional<int64_t> integer(Object value) const {
    int overflow = 0;
    const int64_t found = as_integer(value, &overflow);
    return overflow ? std::nullopt : std::optional(found);
  }
};

template <class T>
struct Array {
  const T* data;
  size_t bytes;

  std::span<const T> span() const { return {data, bytes / sizeof(T)}; }
};

struct NumbersJob {
  const Python* python;
  const Object* names;
  Array<NumberPlan> plans;
  Array<double> knots;
};

struct LookupJob {
  const Python* python;
  const Object* names;
  Array<TablePlan> plans;
  Array<Slot> slots;
  Array<uint8_t> key_data;
  Array<int64_t> key_offsets;
};

std::optional<double> number_of(const Python& python, Object value) {
  if (value == python.none) return NAN;
  const Object type = python.type(value);
  if (type == python.float_type) return python.as_double(value);
  if (type != python.int_type && type != python.bool_type) return std::nullopt;
  return python.integer(value);
}

std::optional<std::string_view> text_of(const Python& python, Object value, Spelling& room) {
  const Object type = python.type(value);
  if (type == python.str_type) {
    ptrdiff_t size = 0;
    if (const char* text = python.as_utf8(value, &size)) return std::string_view(text, size);
    python.clear_error();
  } else if (type == python.bool_type) {
    return value == python.truth ? "true" : "false";
  } else if (type == python.int_type) {
    if (const auto whole = python.integer(value)) return spell_integer(*whole, room);
  }
  return std::nullopt;
}

}  // namespace

PDP_EXPORT int pdp_row_numbers(const NumbersJob* job, Object row, float* out, int64_t width) try {
  const Object* name = job->names;
  for (const NumberPlan& plan : job->plans.span()) {
    const Object value = job->python->dict_item(row, *name++);
    const auto number = value ? number_of(*job->python, value) : std::nullopt;
    const NumberColumn column(plan, job->knots.span(), 0);
    if (!number || (width -= column.width()) < 0) return 0;
    column.apply({&*number, 1}, 0, out, 0);
    out += column.width();
  }
  return width == 0;
} catch (const std::exception&) {
  return 0;
}

PDP_EXPORT int pdp_row_lookup(const LookupJob* job, Object row, int64_t* out, int64_t width) try {
  const auto plans = job->plans.span();
  if (int64_t(plans.size()) != width) return 0;
  for (int64_t i = 0; i < width; ++i) {
    const Object value = job->python->dict_item(row, job->names[i]);
    if (!value) return 0;
    Spelling room;
    std::optional<std::string_view> text;
    if (value != job->python->none && !(text = text_of(*job->python, value, room))) return 0;
    if (text && text->size() > INT32_MAX) return 0;
    const int32_t length = text ? int32_t(text->size()) : -1;
    const char* const data = text ? text->data() : room.bytes;
    const Table table(plans[i], job->slots.span(), {job->key_data.span(), job->key_offsets.span()});
    table.look_up({data, data + std::max(length, 0), &length, 1}, out + i);
  }
  return 1;
} catch (const std::exception&) {
  return 0;
}

}  // namespace pdp
