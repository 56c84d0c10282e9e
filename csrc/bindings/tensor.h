// Checked access to the tensors that ops take, and allocation of those they return.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "base/errors.h"
#include "base/memory.h"
#include "program/array.h"

namespace pdp {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

template <class T>
constexpr ScalarType kDtype = torch::headeronly::CppTypeToScalarType<T>::value;

// A CPU tensor of elements T, whose dtype and number of dimensions have been checked.
template <class T>
class Input : public std::span<const T> {
 public:
  Input(const Tensor& tensor, int64_t dims, const char* name) : tensor_(tensor) {
    if (!tensor.defined() || !tensor.is_cpu() || tensor.scalar_type() != kDtype<T> ||
        tensor.dim() != dims) {
      throw std::invalid_argument(std::string("pdp: ") + name + " must be a CPU tensor of " +
                                  torch::headeronly::toString(kDtype<T>) + " with " +
                                  std::to_string(dims) + " dimension(s)");
    }
    if (!tensor.is_contiguous()) tensor_ = torch::stable::contiguous(tensor);
    std::span<const T>::operator=(
        {static_cast<const T*>(tensor_.const_data_ptr()), size_t(tensor_.numel())});
  }

  int64_t shape(int64_t dim) const { return tensor_.size(dim); }

 private:
  Tensor tensor_;
};

// The rows of a 2-D tensor as structures.
template <class Row, class T>
std::span<const Row> rows_as(const Input<T>& tensor, const char* message) {
  require(size_t(tensor.shape(1)) * sizeof(T) == sizeof(Row), message);
  return {reinterpret_cast<const Row*>(tensor.data()), size_t(tensor.shape(0))};
}

// A tensor that owns a buffer.
inline Tensor adopt(Buffer& buffer, std::span<const int64_t> shape, const int64_t* strides,
                    ScalarType dtype) {
  const Tensor tensor = torch::stable::from_blob(
      buffer.get(), {shape.data(), shape.size()}, {strides, shape.size()},
      torch::stable::Device(torch::headeronly::DeviceType::CPU), dtype,
      [release = buffer.get_deleter()](void* data) { release(static_cast<char*>(data)); });
  return buffer.release(), tensor;
}

// A new, uninitialised CPU tensor.
inline Tensor empty(std::span<const int64_t> shape, ScalarType dtype) {
  std::vector<int64_t> strides(shape.size());
  int64_t step = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    strides[i] = step;
    require(shape[i] >= 0 && !__builtin_mul_overflow(step, std::max<int64_t>(shape[i], 1), &step),
            "the result is too large");
  }
  step *= std::ranges::count(shape, 0) == 0;
  require(step >> 56 == 0, "the result is too large");
  const auto code = torch::stable::detail::to<int32_t>(torch::stable::detail::from(dtype));
  Buffer buffer = new_buffer(step * aoti_torch_dtype_element_size(code));
  return adopt(buffer, shape, strides.data(), dtype);
}

// A new, uninitialised tensor of elements T, and a view to fill it through.
template <class T>
struct Output : std::span<T> {
  Output(std::initializer_list<int64_t> shape) : tensor(empty(shape, kDtype<T>)) {
    std::span<T>::operator=({static_cast<T*>(tensor.mutable_data_ptr()), size_t(tensor.numel())});
  }

  Tensor tensor;
};

template <class T>
Tensor tensor_of(const std::vector<T>& values) {
  Output<T> out({int64_t(values.size())});
  std::copy(values.begin(), values.end(), out.begin());
  return out.tensor;
}

// In the order of Dtype.
constexpr ScalarType kScalarTypes[] = {ScalarType::Byte, ScalarType::Bool,  ScalarType::Int,
                                       ScalarType::Long, ScalarType::Float, ScalarType::Double};

// Takes over the array's memory.
inline Tensor tensor_of(Array& array) {
  return adopt(array.buffer, {array.shape.sizes, size_t(array.shape.dims)},
               array.shape.strides().data(), kScalarTypes[size_t(array.dtype)]);
}

// An operator that leaves its CellError in last_cell_error().
template <auto function>
struct Reporting;

template <class Result, class... Arguments, Result (*function)(Arguments...)>
struct Reporting<function> {
  static Result call(Arguments... arguments) try {
    return function(std::forward<Arguments>(arguments)...);
  } catch (const CellError& error) {
    last_cell_error() = error;
    throw;
  }
};

#define PDP_BOX(function) TORCH_BOX(&Reporting<function>::call)

}  // namespace pdp
