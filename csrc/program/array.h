// Contiguous arrays, which the bindings turn into tensors and back.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/errors.h"
#include "base/memory.h"

namespace pdp {

enum class Dtype { kUint8, kBool, kInt32, kInt64, kFloat32, kFloat64 };

// In the order of the types.
constexpr std::string_view kDtypeNames[] = {"uint8", "bool",    "int32",
                                            "int64", "float32", "float64"};

constexpr size_t size_of(Dtype dtype) { return std::array{1, 1, 4, 8, 4, 8}[size_t(dtype)]; }

struct Shape {
  int64_t dims = 0;
  int64_t sizes[3] = {};

  void add(int64_t size) {
    require(dims < 3 && size >= 0, "a shape is out of range");
    sizes[dims++] = size;
  }
  int64_t count() const {
    int64_t count = 1;
    for (int64_t i = 0; i < dims; ++i) {
      if (__builtin_mul_overflow(count, sizes[i], &count) || count >> 56) throw std::bad_alloc();
    }
    return count;
  }
  std::array<int64_t, 3> strides() const {
    std::array<int64_t, 3> strides{1, 1, 1};
    for (int64_t i = dims - 1; i > 0; --i)
      strides[i - 1] = strides[i] * std::max<int64_t>(sizes[i], 1);
    return strides;
  }
};

// Memory that belongs to the caller.
struct ArrayView {
  Dtype dtype;
  Shape shape;
  const void* data;
};

struct Array {
  Array() = default;
  Array(Dtype dtype, const Shape& shape)
      : dtype(dtype), shape(shape), buffer(new_buffer(shape.count() * size_of(dtype))) {}

  template <class T>
  T* data() const {
    return reinterpret_cast<T*>(buffer.get());
  }

  Dtype dtype = Dtype::kUint8;
  Shape shape;
  Buffer buffer;
};

}  // namespace pdp
