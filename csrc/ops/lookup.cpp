// Building, checking and reading fitted vocabularies.
#include "kernels/id_group.h"
#include "kernels/xxh64.h"
#include "ops/packed_text.h"
#include "ops/parallel.h"
#include "ops/tables.h"

namespace pdp {
namespace {

Tensor lookup(const Tensor& data, const Tensor& lengths, const Tensor& plan, const Tensor& slots,
              const Tensor& key_data, const Tensor& key_offsets) {
  const PackedText packed(data, lengths);
  const TextColumns& text = packed.text;
  const Tables tables(plan, slots, key_data, key_offsets);
  const int64_t columns = text.columns(), rows = packed.rows;
  require(size_t(columns) == tables.size(), "the plan must have a row per column");
  const Output<int64_t> ids({rows, columns});
  parallel_tasks(columns ? divide_up(rows, kTile) : 0, columns * rows, [&](int64_t tile) {
    const int64_t first_row = tile * kTile;
    for (int64_t first = 0; first < columns; first += kIdGroup) {
      write_id_group(&ids[first_row * columns + first], columns, std::min(kTile, rows - first_row),
                     std::min(kIdGroup, columns - first), [&](int64_t i, int64_t* out) {
                       tables[first + i].look_up(text.tile(first + i, tile), out, first + i,
                                                 first_row);
                     });
    }
  });
  return ids.tensor;
}

Tensor lookup_lists(const Tensor& counts, const Tensor& data, const Tensor& lengths,
                    const Tensor& plan, const Tensor& slots, const Tensor& key_data,
                    const Tensor& key_offsets) {
  const Input<int32_t> per_row(counts, 2, "counts"), sizes(lengths, 1, "lengths");
  const Input<uint8_t> bytes(data, 1, "data");
  const Tables tables(plan, slots, key_data, key_offsets);
  const int64_t columns = per_row.shape(0), rows = per_row.shape(1), items = sizes.shape(0);
  require(size_t(columns) == tables.size(), "the plan must have a row per column");
  const TextColumns text(bytes, sizes, items_per_column(per_row, columns, items));
  std::vector<int64_t> column_of;
  for (int64_t column = 0; column < columns; ++column) {
    column_of.insert(column_of.end(), text.tiles(column), column);
  }
  const Output<int64_t> ids({items});
  try {
    parallel_tasks(int64_t(column_of.size()), items, [&](int64_t tile) {
      const Cells& cells = text.all()[tile];
      const int64_t first = cells.lengths - sizes.data();
      tables[column_of[tile]].look_up(cells, &ids[first], column_of[tile], first);
    });
  } catch (const CellError& error) {
    // The table knows only the item's index.
    int64_t list = 0;
    for (int64_t end = per_row[0]; end <= error.row;) end += per_row[++list];
    throw CellError(error.column, list % rows, error.problem);
  }
  return ids.tensor;
}

// Calls work(first_key, keys, first_slot, slots) for each table.
template <class Work>
void for_each_table(const std::vector<int64_t>& sizes, Work&& work) {
  std::vector<int64_t> keys{0}, slots{0};
  for (const int64_t size : sizes) {
    slots.push_back(slots.back() + slots_for(size));
    keys.push_back(keys.back() + size);
  }
  parallel_tasks(int64_t(sizes.size()), keys.back(),
                 [&](int64_t i) { work(keys[i], sizes[i], slots[i], slots[i + 1] - slots[i]); });
}

int64_t total_slots(const Input<int64_t>& offsets, const std::vector<int64_t>& sizes) {
  int64_t slots = 0, keys = 0;
  for (const int64_t size : sizes) slots += slots_for(size), keys += size;
  require(keys + 1 == offsets.shape(0), "the tables' sizes do not add up to their keys");
  return slots;
}

Tensor slots_per_table(std::vector<int64_t> sizes) {
  std::ranges::transform(sizes, sizes.begin(), slots_for);
  return tensor_of(sizes);
}

// Also returns the number of slots of each table.
std::tuple<Tensor, Tensor> build_tables(const Tensor& key_data, const Tensor& key_offsets,
                                        std::vector<int64_t> sizes) {
  const Input<uint8_t> data(key_data, 1, "key_data");
  const Input<int64_t> offsets(key_offsets, 1, "key_offsets");
  const Output<int64_t> out({total_slots(offsets, sizes), 2});
  advise_huge_pages(out.data(), out.size_bytes(), /*renew=*/true);
  Slot* const slots = reinterpret_cast<Slot*>(out.data());
  for_each_table(sizes, [&](int64_t first, int64_t keys, int64_t slot, int64_t count) {
    build_table({data, offsets}, first, keys, {slots + slot, size_t(count)});
  });
  return {out.tensor, slots_per_table(sizes)};
}

Tensor check_tables(const Tensor& slots, const Tensor& key_data, const Tensor& key_offsets,
                    std::vector<int64_t> sizes) {
  const Input<uint8_t> data(key_data, 1, "key_data");
  const Input<int64_t> offsets(key_offsets, 1, "key_offsets"), words(slots, 2, "slots");
  const auto all = rows_as<Slot>(words, "slots must have 2 columns");
  require(total_slots(offsets, sizes) == int64_t(all.size()), "the slots do not fit the keys");
  for_each_table(sizes, [&](int64_t first, int64_t keys, int64_t slot, int64_t count) {
    check_table({data, offsets}, first, keys, all.subspan(slot, count));
  });
  return slots_per_table(sizes);
}

Tensor hash_bytes(const Tensor& data, int64_t block, int64_t seed) {
  const Input<uint8_t> bytes(data, 1, "data");
  require(block > 0, "the block must be positive");
  const int64_t size = bytes.shape(0);
  const std::string_view all(reinterpret_cast<const char*>(bytes.data()), size);
  const Output<int64_t> hashes({size / block + 1});
  parallel_tasks(int64_t(hashes.size()), size, [&](int64_t i) {
    hashes[i] = int64_t(xxh64(all.substr(i * block, block), seed));
  });
  return hashes.tensor;
}

}  // namespace

STABLE_TORCH_LIBRARY(pdp, m) {
  m.def(
      "lookup(Tensor data, Tensor lengths, Tensor plan, Tensor slots, Tensor key_data, "
      "Tensor key_offsets) -> Tensor");
  m.def(
      "lookup_lists(Tensor counts, Tensor data, Tensor lengths, Tensor plan, Tensor slots, "
      "Tensor key_data, Tensor key_offsets) -> Tensor");
  m.def("build_tables(Tensor key_data, Tensor key_offsets, int[] sizes) -> (Tensor, Tensor)");
  m.def("check_tables(Tensor slots, Tensor key_data, Tensor key_offsets, int[] sizes) -> Tensor");
  m.def("hash_bytes(Tensor data, int block, int seed) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(pdp, CPU, m) {
  m.impl("lookup", TORCH_BOX(&lookup));
  m.impl("lookup_lists", TORCH_BOX(&lookup_lists));
  m.impl("build_tables", TORCH_BOX(&build_tables));
  m.impl("check_tables", TORCH_BOX(&check_tables));
  m.impl("hash_bytes", TORCH_BOX(&hash_bytes));
}

}  // namespace pdp
