// The interpreter. It runs a program over tiles of rows that fit the cache.
#pragma once

#include <deque>

#include "program/step.h"

namespace pdp {

// It does not change once compiled, so many threads may run it at once.
class Program {
 public:
  // The constants must outlive it. Throws unless the description is valid.
  Program(std::string_view description, std::vector<Constant> constants);
  Program(const Program&) = delete;

  std::span<const Source> sources() const { return sources_; }

  // `given` holds the sources that the reader does not.
  std::vector<Array> run(const Reader& reader, std::span<const ArrayView> given) const;
  std::vector<Array> run(std::span<const ArrayView> packed) const;

 private:
  // Steps that depend on each other. A group takes many tiles before the next one starts, which
  // keeps its tables in cache.
  struct Group {
    std::vector<const Step*> steps;
    std::vector<size_t> sources;
  };
  class Run;

  void add_output(const Line& line);
  void compile(const std::vector<const Line*>& lines);
  void form_groups();

  std::vector<Constant> constants_;
  std::deque<Line> lines_;
  std::vector<OutputSpec> outputs_;
  std::vector<Source> sources_;
  std::vector<Step> steps_;
  std::vector<Group> groups_;
  std::vector<const Step*> reducing_, appending_;
  size_t slots_ = 0;
};

}  // namespace pdp
