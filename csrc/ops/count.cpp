// Counting keys, merging the counts, and ranking them. Counts travel as three tensors per column:
// the distinct keys as packed text (data and lengths), and a count for each.
#include <numeric>

#include "kernels/counter.h"
#include "kernels/spelling.h"
#include "ops/parallel.h"
#include "ops/tensor.h"

namespace pdp {
namespace {

using Tensors = std::vector<Tensor>;

// One column's counts as an argument.
struct Counted {
  Counted(const Tensors& parts, size_t index)
      : data(parts[3 * index], 1, "data"),
        lengths(parts[3 * index + 1], 1, "lengths"),
        counts(parts[3 * index + 2], 1, "counts"),
        text(data, lengths, 1, lengths.shape(0)) {
    require(counts.size() == lengths.size(), "there must be a count per key");
  }

  Input<uint8_t> data;
  Input<int32_t> lengths;
  Input<int64_t> counts;
  TextColumns text;
};

std::vector<Counted> counted_parts(const Tensors& parts) {
  require(parts.size() % 3 == 0, "counts come as three tensors per column");
  std::vector<Counted> all;
  all.reserve(parts.size() / 3);
  for (size_t i = 0; i < parts.size() / 3; ++i) all.emplace_back(parts, i);
  return all;
}

KeyCounts allocate(Tensors& results, int64_t index, int64_t keys, int64_t bytes) {
  const Output<uint8_t> data({bytes});
  const Output<int32_t> lengths({keys});
  const Output<int64_t> counts({keys});
  results[3 * index] = data.tensor;
  results[3 * index + 1] = lengths.tensor;
  results[3 * index + 2] = counts.tensor;
  return {reinterpret_cast<char*>(data.data()), lengths.data(), counts.data()};
}

// Runs the largest tasks first, so that no thread is left with one at the end.
void largest_first(const std::vector<int64_t>& sizes, const std::function<void(int64_t)>& task) {
  std::vector<int64_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) { return sizes[a] > sizes[b]; });
  parallel_tasks(int64_t(sizes.size()), std::reduce(sizes.begin(), sizes.end()),
                 [&](int64_t i) { task(order[i]); });
}

Tensors count_keys(const Tensor& data, const Tensor& lengths, const Tensor& sizes) {
  const Input<uint8_t> bytes(data, 1, "data");
  const Input<int32_t> cells(lengths, 1, "lengths");
  const Input<int64_t> per_column(sizes, 1, "sizes");
  const TextColumns text(bytes, cells, per_column);
  Tensors results(3 * text.columns());
  largest_first({per_column.begin(), per_column.end()}, [&](int64_t column) {
    Counter counter;
    for (const Cells& tile : text.column(column)) counter.add(tile);
    counter.write(allocate(results, column, counter.keys(), counter.bytes()));
  });
  return results;
}

// Merges the first groups[0] parts into one, then the next groups[1], and so on.
Tensors merge_counts(Tensors parts, std::vector<int64_t> groups) {
  const std::vector<Counted> all = counted_parts(parts);
  std::vector<std::span<const Counted>> members;
  std::vector<int64_t> totals;
  std::span<const Counted> left(all);
  for (const int64_t size : groups) {
    require(size >= 0 && size_t(size) <= left.size(), "the groups have more parts than exist");
    members.push_back(left.first(size));
    left = left.subspan(size);
    totals.push_back(0);
    for (const Counted& part : members.back()) totals.back() += part.counts.shape(0);
  }
  require(left.empty(), "some parts belong to no group");
  Tensors results(3 * groups.size());
  largest_first(totals, [&](int64_t group) {
    Counter counter(totals[group]);
    for (const Counted& part : members[group]) {
      for (const Cells& tile : part.text.all()) {
        counter.add(tile, part.counts.data() + (tile.lengths - part.lengths.data()));
      }
    }
    counter.write(allocate(results, group, counter.keys(), counter.bytes()));
  });
  return results;
}

Tensors rank_counts(Tensors parts) {
  const std::vector<Counted> all = counted_parts(parts);
  std::vector<int64_t> sizes;
  for (const Counted& part : all) sizes.push_back(part.counts.shape(0));
  Tensors results(parts.size());
  largest_first(sizes, [&](int64_t i) {
    int64_t bytes = 0;
    for (const int32_t length : all[i].lengths) bytes += std::max(length, 0);
    rank_keys(all[i].text.all(), all[i].counts.data(), allocate(results, i, sizes[i], bytes));
  });
  return results;
}

// The keys in our spelling, or no keys at all unless each is a plain number or a truth value.
std::tuple<Tensor, Tensor> respell_keys(const Tensor& data, const Tensor& lengths) {
  const Input<uint8_t> bytes(data, 1, "data");
  const Input<int32_t> cells(lengths, 1, "lengths");
  const TextColumns text(bytes, cells, 1, cells.shape(0));
  std::vector<uint8_t> new_bytes;
  std::vector<int32_t> new_lengths;
  bool plain = true;
  for (const Cells& tile : text.all()) {
    tile.for_each([&](int64_t, std::string_view key, bool) {
      const auto spelled = respelled(key);
      if (!(plain &= spelled.has_value())) return;
      new_bytes.insert(new_bytes.end(), spelled->begin(), spelled->end());
      new_lengths.push_back(int32_t(spelled->size()));
    });
    if (!plain) return {Output<uint8_t>({0}).tensor, Output<int32_t>({0}).tensor};
  }
  return {tensor_of(new_bytes), tensor_of(new_lengths)};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(pdp, m) {
  m.def("count_keys(Tensor data, Tensor lengths, Tensor sizes) -> Tensor[]");
  m.def("merge_counts(Tensor[] parts, int[] groups) -> Tensor[]");
  m.def("rank_counts(Tensor[] parts) -> Tensor[]");
  m.def("respell_keys(Tensor data, Tensor lengths) -> (Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(pdp, CPU, m) {
  m.impl("count_keys", TORCH_BOX(&count_keys));
  m.impl("merge_counts", TORCH_BOX(&merge_counts));
  m.impl("rank_counts", TORCH_BOX(&rank_counts));
  m.impl("respell_keys", TORCH_BOX(&respell_keys));
}

}  // namespace pdp
