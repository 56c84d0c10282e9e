// The interpreter. It runs a program over tiles of rows that fit the cache.
#pragma once

#include <deque>
#include <set>

#include "program/step.h"

namespace pdp {

// It does not change once compiled, so many threads may run it at once.
class Program {
 public:
  // The constants and replacements must outlive it. `context` names the columns that have one
  // value for all rows of a call. Throws unless the description is valid.
  Program(std::string_view description, std::vector<Constant> constants,
          Replacements replacements = {}, const std::set<std::string>& context = {});
  Program(const Program&) = delete;

  std::span<const Source> sources() const { return sources_; }
  std::span<const Step> steps() const { return steps_; }

  // Runs the steps that need only the context, on its one row. The reader must outlive the result.
  std::vector<Column> run_context(const Reader& context) const;
  // `given` holds the sources that the reader does not, and `context` is from run_context.
  std::vector<Array> run(const Reader& reader, std::span<const ArrayView> given,
                         std::span<const Column> context = {}) const;
  std::vector<Array> run(std::span<const ArrayView> packed) const;

 private:
  // Steps that depend on each other. A group takes many tiles before the next one starts, which
  // keeps its tables in cache.
  struct Group {
    std::vector<const Step*> steps;
    std::vector<size_t> sources;
    // The steps of the context that it reads, by the slot that each is repeated into.
    std::vector<std::pair<size_t, const Step*>> repeated;

    size_t slots() const { return steps.size() + repeated.size(); }
  };
  class Run;

  void add_output(const Line& line);
  void compile(const std::vector<const Line*>& lines);
  std::vector<bool> split_off_context(const std::set<std::string>& context);
  void form_groups(const std::vector<bool>& in_context);

  std::vector<Constant> constants_;
  Replacements replacements_;
  std::deque<Line> lines_;
  std::vector<OutputSpec> outputs_;
  std::vector<Source> sources_;
  std::vector<Step> steps_;
  std::vector<Group> groups_;
  std::vector<const Step*> context_, reducing_, appending_;
  size_t slots_ = 0;
};

// What the operator pdp::run reads in place of an exported file's own side tables, on this thread.
std::shared_ptr<const Replacements>& current_replacements();

}  // namespace pdp
