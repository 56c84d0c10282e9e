// Steps on whole lists. pdp/program/steps.py says what each one does.
#include "kernels/numbers/functions.h"
#include "program/step.h"

namespace pdp {
namespace {

// Copies the items that are kept, from the start of each list or else from its end.
template <class T>
void copy_kept(const T* from, const Column& in, const Column& out, int64_t rows, bool last, T* to) {
  for (int64_t row = 0; row < rows; from += in.counts[row++]) {
    to = std::copy_n(from + (last ? in.counts[row] - out.counts[row] : 0), out.counts[row], to);
  }
}

void trim(StepBuilder& b) {
  const Type type = b.step.type = b.input(0, kList, kText).type;
  b.step.kernel = [=, limit = b.line.integer("limit", -INT64_MAX)](const Tile& tile) {
    const Column& in = tile.in();
    Column& out = tile.out();
    int32_t* const counts = out.new_counts(tile.rows);
    out.size = 0;
    for (int64_t row = 0; row < tile.rows; ++row) {
      out.size += counts[row] = int32_t(std::min<int64_t>(in.counts[row], std::abs(limit)));
    }
    if (type & kReals) copy_kept(in.reals, in, out, tile.rows, limit < 0, out.new_reals(out.size));
    if (type & kIntegers) {
      copy_kept(in.integers, in, out, tile.rows, limit < 0, out.new_integers(out.size));
    }
  };
}

void weigh(StepBuilder& b) {
  b.input(0, kIntegers | kList), b.input(1, kReals | kList);
  b.step.type = kIntegers | kReals | kList;
  b.step.kernel = [](const Tile& tile) {
    const Column &ids = tile.in(0), &weights = tile.in(1);
    for (int64_t row = 0; row < tile.rows; ++row) {
      if (ids.counts[row] == weights.counts[row]) continue;
      throw CellError(row, "the list has " + std::to_string(ids.counts[row]) + " items but " +
                               std::to_string(weights.counts[row]) +
                               " weights. Give each item one weight.");
    }
    tile.out().borrow(ids), tile.out().reals = weights.reals;
  };
}

void count_distinct(StepBuilder& b) {
  enum { kOne, kCount, kLogCount };
  enum { kNone, kL1, kL2 };
  b.input(0, kIntegers | kList), b.step.type = kIntegers | kReals | kList;
  const size_t frequency = b.line.choice("frequency", {"one", "count", "log_count"});
  const size_t norm = b.line.has("norm") ? 1 + b.line.choice("norm", {"l1", "l2"}) : 0;
  const bool scaled = b.line.has("factors");
  const auto factors = scaled ? b.line.array<double>("factors") : std::span<const double>();
  b.step.kernel = [=](const Tile& tile) {
    const Column& in = tile.in();
    Column& out = tile.out();
    int32_t* const counts = out.new_counts(tile.rows);
    int64_t* ids = out.new_integers(in.size);
    double* weights = out.new_reals(in.size);
    const int64_t* list = in.integers;
    for (int64_t row = 0; row < tile.rows; list += in.counts[row++]) {
      const int32_t size = in.counts[row];
      std::sort(ids, std::copy_n(list, size, ids));
      int32_t kept = 0;
      double total = 0;
      for (int32_t start = 0, end = 0; start < size; start = end) {
        const int64_t id = ids[start];
        while (end < size && ids[end] == id) ++end;
        double weight = frequency == kOne ? 1 : end - start;
        if (frequency == kLogCount && weight > 1) weight = 1 + std::log(weight);
        if (scaled) require(uint64_t(id) < factors.size(), "an id has no factor");
        if (scaled) weight *= factors[id];
        if (weight == 0) continue;
        total += norm == kL2 ? weight * weight : std::abs(weight);
        ids[kept] = id, weights[kept++] = weight;
      }
      const double divisor = norm == kNone ? 1 : norm == kL2 ? std::sqrt(total) : total;
      for (int32_t i = 0; i < kept; ++i) weights[i] /= divisor;
      counts[row] = kept, ids += kept, weights += kept;
    }
    out.size = ids - out.integers;
  };
}

const RegisterSteps registered{
    {"trim", trim}, {"weigh", weigh}, {"count_distinct", count_distinct}};

}  // namespace
}  // namespace pdp
