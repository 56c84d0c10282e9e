#include "kernels/waiting_ids.h"

namespace pdp {
namespace {

// Returns whether all fit.
PDP_VECTORISED bool narrow(const int64_t* __restrict ids, size_t count, uint32_t* __restrict out) {
  uint64_t bits = 0;
  for (size_t i = 0; i < count; ++i) out[i] = uint32_t(ids[i]), bits |= ids[i];
  return bits >> 32 == 0;
}

PDP_VECTORISED void widen(const uint32_t* __restrict ids, size_t count, int64_t* __restrict out) {
  for (size_t i = 0; i < count; ++i) out[i] = ids[i];
}

}  // namespace

void WaitingIds::add(std::span<const int64_t> ids) {
  if (wide_.size == 0 && narrow(ids.data(), ids.size(), narrow_.room(ids.size()))) {
    narrow_.size += ids.size();
  } else {
    std::ranges::copy(ids, wide_.grow(ids.size()));
  }
}

void WaitingIds::copy_to(int64_t* out) const {
  widen(narrow_.data(), narrow_.size, out);
  std::copy_n(wide_.data(), wide_.size, out + narrow_.size);
}

}  // namespace pdp
