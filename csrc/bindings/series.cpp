// Ops on time series. Their text columns are the time, if there is one, and then the entity's key.
#include "bindings/program.h"
#include "kernels/series/window.h"

namespace pdp {
namespace {

std::string_view text_of(const Input<uint8_t>& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

struct Keyed {
  Keyed(const Tensor& data, const Tensor& lengths)
      : bytes(data, 1, "data"),
        sizes(lengths, 2, "lengths"),
        rows(sizes.shape(1)),
        text(bytes, sizes, sizes.shape(0), rows) {}

  const Input<uint8_t> bytes;
  const Input<int32_t> sizes;
  const int64_t rows;
  const TextColumns text;
};

// Each row's entity, and its time.
std::tuple<Tensor, Tensor> place_rows_op(const Tensor& data, const Tensor& lengths,
                                         const Tensor& format) {
  const Keyed in(data, lengths);
  const Output<int32_t> entities({in.rows});
  const Output<int64_t> times({in.rows});
  place_rows(in.text, text_of({format, 1, "format"}), entities, times);
  return {entities.tensor, times.tensor};
}

std::tuple<Tensor, Tensor> series_keys(const Tensor& data, const Tensor& lengths,
                                       const Tensor& format, const Tensor& entities) {
  const Keyed in(data, lengths);
  const Input<int32_t> numbers(entities, 1, "entities");
  require(numbers.shape(0) == in.rows, "there must be an entity per row");
  std::vector<uint8_t> bytes;
  std::vector<int64_t> ends;
  entity_keys(in.text, !text_of({format, 1, "format"}).empty(), numbers, bytes, ends);
  return {tensor_of(bytes), tensor_of(ends)};
}

// The views of some tensors, and any copies that had to be made for them.
struct Views : std::vector<ArrayView> {
  explicit Views(const std::vector<Tensor>& tensors) {
    for (const Tensor& tensor : tensors) push_back(view_of(tensor, held));
  }
  std::vector<Tensor> held;
};

std::tuple<Tensor, Tensor> tensors_of(std::array<Array, 2> arrays) {
  return {tensor_of(arrays[0]), tensor_of(arrays[1])};
}

std::tuple<Tensor, Tensor> window(const Tensor& data, const Tensor& lengths, const Tensor& values,
                                  std::vector<Tensor> plan, std::vector<int64_t> rules) {
  return tensors_of(Window(Views(plan), rules).run(Views({data, lengths, values})));
}

Tensor last_events(const Tensor& entities, const Tensor& times, const Tensor& values,
                   std::vector<Tensor> plan, std::vector<int64_t> rules, int64_t earlier) {
  const Views rows({entities, times, values});
  return tensor_of(Window(Views(plan), rules).last_events(PlacedRows(rows), earlier));
}

std::vector<Tensor> entity_states(const Tensor& entities, const Tensor& times, const Tensor& values,
                                  const Tensor& keys, const Tensor& key_ends,
                                  std::vector<Tensor> plan, std::vector<int64_t> rules) {
  const Views rows({entities, times, values});
  const Input<uint8_t> bytes(keys, 1, "keys");
  const Input<int64_t> ends(key_ends, 1, "key_ends");
  std::vector<Tensor> results;
  for (Array& array : Window(Views(plan), rules).states(PlacedRows(rows), {bytes, ends}))
    results.push_back(tensor_of(array));
  return results;
}

// Programs that were exported in format 1 call this one, after `place_rows`.
std::tuple<Tensor, Tensor> series_features(const Tensor& entities, const Tensor& times,
                                           const Tensor& values, const Tensor& format,
                                           const Tensor& series, const Tensor& operations,
                                           const Tensor& columns, const Tensor& constants,
                                           int64_t width, int64_t extra_width, bool unique) {
  const Views rows({entities, times, values});
  Views plan({format, series, operations, columns, constants});
  const ArrayView no_bytes{Dtype::kUint8, {1, {0}}, nullptr},
      no_words{Dtype::kInt64, {1, {0}}, nullptr};
  plan.insert(plan.end(), {{Dtype::kInt64, {2, {0, 4}}, nullptr}, no_bytes});
  for (int i = 0; i < 2; ++i)
    plan.insert(plan.end(), {no_words, no_bytes, no_words, no_words, no_words});
  const int64_t rules[] = {unique && format.numel(), 1, 0, 0, width, extra_width, 0};
  return tensors_of(Window(plan, rules).run(PlacedRows(rows), {}, nullptr));
}

}  // namespace

#define PDP_PLACED "Tensor entities, Tensor times, Tensor values"

STABLE_TORCH_LIBRARY_FRAGMENT(pdp, m) {
  m.def("place_rows(Tensor data, Tensor lengths, Tensor format) -> (Tensor, Tensor)");
  m.def(
      "series_keys(Tensor data, Tensor lengths, Tensor format, Tensor entities) -> (Tensor, "
      "Tensor)");
  m.def("series_features(" PDP_PLACED
        ", Tensor format, Tensor series, Tensor steps, Tensor columns, Tensor constants, "
        "int width, int extra_width, bool unique) -> (Tensor, Tensor)");
  m.def(
      "window(Tensor data, Tensor lengths, Tensor values, Tensor[] plan, int[] rules) -> (Tensor, "
      "Tensor)");
  m.def("last_events(" PDP_PLACED ", Tensor[] plan, int[] rules, int earlier) -> Tensor");
  m.def("entity_states(" PDP_PLACED
        ", Tensor keys, Tensor key_ends, Tensor[] plan, int[] rules) -> Tensor[]");
}

STABLE_TORCH_LIBRARY_IMPL(pdp, CPU, m) {
  m.impl("place_rows", PDP_BOX(&place_rows_op));
  m.impl("series_keys", PDP_BOX(&series_keys));
  m.impl("series_features", PDP_BOX(&series_features));
  m.impl("window", PDP_BOX(&window));
  m.impl("last_events", PDP_BOX(&last_events));
  m.impl("entity_states", PDP_BOX(&entity_states));
}

}  // namespace pdp
