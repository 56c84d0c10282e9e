// The interpreter as one torch operator, which is what an exported program calls.
#include "bindings/program.h"

#include <list>

#include "program/program.h"

namespace pdp {
namespace {

constexpr size_t kMostCompiled = 64;

// A compiled program depends on nothing but its description and where its arrays lie.
const Program& compiled(std::string_view description, const std::vector<Constant>& constants) {
  struct Entry {
    Entry(std::string_view description, const std::vector<Constant>& constants)
        : description(description),
          constants(constants),
          replacements(current_replacements()),
          program(description, constants, replacements ? *replacements : Replacements()) {}
    std::string description;
    std::vector<Constant> constants;
    std::shared_ptr<const Replacements> replacements;
    Program program;
  };
  thread_local std::list<Entry> recent;
  const auto same_place = [](Constant a, Constant b) {
    return a.data() == b.data() && a.size() == b.size();
  };
  const auto found = std::ranges::find_if(recent, [&](const Entry& entry) {
    return std::ranges::equal(entry.constants, constants, same_place) &&
           entry.replacements == current_replacements() && entry.description == description;
  });
  found == recent.end() ? void(recent.emplace_front(description, constants))
                        : recent.splice(recent.begin(), recent, found);
  if (recent.size() > kMostCompiled) recent.pop_back();
  return recent.front().program;
}

// The first constant starts with the description, and `outputs` starts with its length. The rest
// of `outputs` is for the fake kernel, which cannot read a tensor.
std::vector<Tensor> run(std::vector<Tensor> constants, std::vector<Tensor> inputs,
                        std::vector<int64_t> outputs) {
  require(!constants.empty() && !outputs.empty(), "a program needs its description");
  const Input<uint8_t> first(constants[0], 1, "the description");
  require(uint64_t(outputs[0]) <= first.size(), "a program's description is cut short");
  return run_program({reinterpret_cast<const char*>(first.data()), size_t(outputs[0])}, constants,
                     inputs);
}

}  // namespace

ArrayView view_of(const Tensor& given, std::vector<Tensor>& held) {
  require(given.defined() && given.is_cpu(), "a program takes CPU tensors");
  const Tensor& tensor =
      given.is_contiguous() ? given : held.emplace_back(torch::stable::contiguous(given));
  const auto dtype = std::ranges::find(kScalarTypes, tensor.scalar_type());
  require(dtype != std::end(kScalarTypes), "a tensor has a type that no program takes");
  ArrayView view{Dtype(dtype - kScalarTypes), {}, tensor.const_data_ptr()};
  for (const int64_t size : tensor.sizes()) view.shape.add(size);
  return view;
}

std::vector<Tensor> run_program(std::string_view description, const std::vector<Tensor>& constants,
                                const std::vector<Tensor>& inputs) {
  std::vector<Tensor> held, results;
  std::vector<Constant> bytes;
  std::vector<ArrayView> views;
  for (const Tensor& constant : constants) {
    const ArrayView view = view_of(constant, held);
    bytes.emplace_back(static_cast<const char*>(view.data),
                       view.shape.count() * size_of(view.dtype));
  }
  for (const Tensor& input : inputs) views.push_back(view_of(input, held));
  for (Array& array : compiled(description, bytes).run(views)) results.push_back(tensor_of(array));
  return results;
}

STABLE_TORCH_LIBRARY(pdp, m) {
  m.def("run(Tensor[] constants, Tensor[] inputs, int[] outputs) -> Tensor[]");
}

STABLE_TORCH_LIBRARY_IMPL(pdp, CPU, m) { m.impl("run", PDP_BOX(&run)); }

}  // namespace pdp
