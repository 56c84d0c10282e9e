// Runs a program on tensors.
#pragma once

#include "bindings/tensor.h"
#include "program/description.h"

namespace pdp {

// `held` keeps any copy that had to be made.
ArrayView view_of(const Tensor& given, std::vector<Tensor>& held);

// Each thread keeps the programs that it has compiled last, so a repeated call compiles nothing.
std::vector<Tensor> run_program(std::string_view description, const std::vector<Tensor>& constants,
                                const std::vector<Tensor>& inputs);

}  // namespace pdp
