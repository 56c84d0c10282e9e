// Building, checking and reading fitted vocabularies.
#include <cmath>

#include "kernels/xxh64.h"
#include "ops/parallel.h"
#include "ops/tables.h"

namespace pdp {
namespace {

// Ids [rows, columns], where fill(column, tile, out) writes those of one tile of one column.
template <class Fill>
Tensor by_tiles(int64_t rows, int64_t columns, Fill&& fill) {
  const Output<int64_t> ids({rows, columns});
  parallel_tasks(columns ? divide_up(rows, kTile) : 0, columns * rows, [&](int64_t tile) {
    // Ids pass through here so that each cache line of the result is written in one go.
    constexpr int64_t kGroup = 8;
    int64_t scratch[kGroup][kTile + 8];
    const int64_t first_row = tile * kTile, count = std::min(kTile, rows - first_row);
    for (int64_t first = 0; first < columns; first += kGroup) {
      const int64_t group = std::min(kGroup, columns - first);
      for (int64_t i = 0; i < group; ++i) fill(first + i, tile, scratch[i]);
      int64_t* to = &ids[first_row * columns + first];
      for (int64_t row = 0; row < count; ++row, to += columns) {
        for (int64_t i = 0; i < kGroup; ++i) {
          if (i < group) to[i] = scratch[i][row];
        }
      }
    }
  });
  return ids.tensor;
}

// Packed text, with a table for each column.
struct Keyed {
  Keyed(const Tensor& data, const Tensor& lengths, const Tables& tables)
      : bytes(data, 1, "data"),
        sizes(lengths, 2, "lengths"),
        tables(tables),
        columns(sizes.shape(0)),
        rows(sizes.shape(1)),
        text(bytes, sizes, columns, rows) {
    require(size_t(columns) == tables.size(), "the plan must have a row per column");
  }

  void operator()(int64_t column, int64_t tile, int64_t* out) const {
    tables[column].look_up(text.tile(column, tile), out, column, tile * kTile);
  }

  const Input<uint8_t> bytes;
  const Input<int32_t> sizes;
  const Tables& tables;
  const int64_t columns, rows;
  const TextColumns text;
};

Tensor lookup(const Tensor& data, const Tensor& lengths, const Tensor& plan, const Tensor& slots,
              const Tensor& key_data, const Tensor& key_offsets) {
  const Tables tables(plan, slots, key_data, key_offsets);
  const Keyed keyed(data, lengths, tables);
  return by_tiles(keyed.rows, keyed.columns, keyed);
}

Tensor lookup_coded(const Tensor& data, const Tensor& lengths, const Tensor& plan,
                    const Tensor& slots, const Tensor& key_data, const Tensor& key_offsets,
                    const Tensor& codes, const Tensor& ids, std::vector<int64_t> starts,
                    std::vector<int64_t> order) {
  const Tables tables(plan, slots, key_data, key_offsets);
  const Keyed keyed(data, lengths, tables);
  const Input<double> all_codes(codes, 2, "codes");
  const Input<int64_t> all_ids(ids, 1, "ids");
  const int64_t rows = keyed.rows, coded = all_codes.shape(0);
  require(all_codes.shape(1) == rows && int64_t(starts.size()) == coded + 1 && starts[0] == 0 &&
              std::ranges::is_sorted(starts) && starts.back() == all_ids.shape(0),
          "the codes must have the text's rows, and a run of ids per column");
  for (const int64_t source : order) {
    require(source >= 0 && source < keyed.columns + coded, "a column's source is out of bounds");
  }
  return by_tiles(rows, int64_t(order.size()), [&](int64_t column, int64_t tile, int64_t* out) {
    const int64_t own = order[column] - keyed.columns;
    if (own < 0) return keyed(order[column], tile, out);
    const double* const from = all_codes.data() + own * rows + tile * kTile;
    const int64_t* const known = all_ids.data() + starts[own];
    const double size = double(starts[own + 1] - starts[own]);
    const int64_t count = std::min(kTile, rows - tile * kTile);
    for (int64_t i = 0; i < count; ++i) {
      if (from[i] >= 0 && from[i] < size) {
        out[i] = known[int64_t(from[i])];
      } else if (std::isnan(from[i])) {
        out[i] = kMissingId;
      } else {
        throw CellError(order[column], tile * kTile + i,
                        "its code is outside its dictionary. Array.validate(full=True) says more.");
      }
    }
  });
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
  m.def(
      "lookup_coded(Tensor data, Tensor lengths, Tensor plan, Tensor slots, Tensor key_data, "
      "Tensor key_offsets, Tensor codes, Tensor ids, int[] starts, int[] order) -> Tensor");
  m.def("build_tables(Tensor key_data, Tensor key_offsets, int[] sizes) -> (Tensor, Tensor)");
  m.def("check_tables(Tensor slots, Tensor key_data, Tensor key_offsets, int[] sizes) -> Tensor");
  m.def("hash_bytes(Tensor data, int block, int seed) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(pdp, CPU, m) {
  m.impl("lookup", TORCH_BOX(&lookup));
  m.impl("lookup_lists", TORCH_BOX(&lookup_lists));
  m.impl("lookup_coded", TORCH_BOX(&lookup_coded));
  m.impl("build_tables", TORCH_BOX(&build_tables));
  m.impl("check_tables", TORCH_BOX(&check_tables));
  m.impl("hash_bytes", TORCH_BOX(&hash_bytes));
}

}  // namespace pdp
