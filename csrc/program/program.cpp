// Compiles a description into steps. run.cpp runs them.
#include "program/program.h"

#include <numeric>

namespace pdp {
namespace {

std::map<std::string_view, StepDefinition>& definitions() {
  static std::map<std::string_view, StepDefinition> all;
  return all;
}

}  // namespace

RegisterSteps::RegisterSteps(
    std::initializer_list<std::pair<std::string_view, StepDefinition>> steps) {
  definitions().insert(steps.begin(), steps.end());
}

Program::Program(std::string_view description, std::vector<Constant> constants)
    : constants_(std::move(constants)) {
  std::vector<const Line*> steps;
  for_each_part(description, '\n', [&](std::string_view text) {
    const Line& line = lines_.emplace_back(text, constants_);
    line.name == "output" ? add_output(line) : steps.push_back(&line);
  });
  compile(steps);
  form_groups();
}

void Program::add_output(const Line& line) {
  const size_t layout = line.choice("layout", {"rows", "columns", "flat", "ragged", "reduced"});
  OutputSpec spec{Dtype(line.choice("dtype", kDtypeNames)), OutputSpec::Layout(layout), {}};
  for (const int64_t size : line.integers("shape")) spec.shape.add(size);
  outputs_.push_back(spec);
}

void Program::compile(const std::vector<const Line*>& lines) {
  steps_.resize(lines.size());
  std::vector<int64_t> readers(lines.size());
  for (size_t i = 0; i < lines.size(); ++i) {
    if (!lines[i]->has("in")) continue;
    for (const size_t input : lines[i]->integers("in")) {
      require(input < i, "a step reads one that does not come before it");
      steps_[i].inputs.push_back(input), ++readers[input];
    }
  }
  for (size_t i = 0; i < lines.size(); ++i) {
    const auto definition = definitions().find(lines[i]->name);
    if (definition == definitions().end()) {
      throw std::invalid_argument("pdp: there is no step " + quoted(lines[i]->name) +
                                  ". If a newer pdp exported this program, upgrade pdp");
    }
    Step& step = steps_[i];
    const bool reads = !step.inputs.empty();
    if (reads) step.subject = steps_[step.inputs[0]].subject;
    StepBuilder builder{*lines[i], step,     {steps_.data(), i},
                        sources_,  outputs_, reads && readers[step.inputs[0]] == 1};
    definition->second(builder);
    if (step.reduce || step.appends_to >= 0) {
      step.partial = int64_t(reducing_.size() + appending_.size());
      (step.reduce ? reducing_ : appending_).push_back(&step);
    }
  }
}

void Program::form_groups() {
  std::vector<size_t> leader(steps_.size());
  std::iota(leader.begin(), leader.end(), 0);
  const auto find = [&](size_t i) {
    while (leader[i] != i) i = leader[i] = leader[leader[i]];
    return i;
  };
  for (size_t i = 0; i < steps_.size(); ++i) {
    for (const size_t input : steps_[i].inputs) leader[find(input)] = find(i);
  }
  std::map<size_t, size_t> group_of;
  for (size_t i = 0; i < steps_.size(); ++i) {
    const auto [found, is_new] = group_of.emplace(find(i), groups_.size());
    Group& group = is_new ? groups_.emplace_back() : groups_[found->second];
    Step& step = steps_[i];
    step.slot = group.steps.size(), slots_ = std::max(slots_, step.slot + 1);
    for (const size_t input : step.inputs) step.input_slots.push_back(steps_[input].slot);
    if (step.source >= 0) group.sources.push_back(step.source);
    group.steps.push_back(&step);
  }
}

}  // namespace pdp
