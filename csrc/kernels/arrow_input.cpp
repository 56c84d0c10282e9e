// The quick ways here give up at a bad cell. The packer's way then finds it, and names its row.
#include "kernels/arrow_input.h"

namespace pdp {
namespace {

// Small whole numbers become keys without passing through text.
bool look_up_integers(const Table& table, const ArrowColumn& column, int64_t begin, int64_t count,
                      int64_t* ids) {
  if (column.layout() != Layout::kSigned || column.width() < 4) return false;
  KeyTile tile;
  if (!(column.width() == 8 ? tile.spell(column.values<int64_t>() + begin, count)
                            : tile.spell(column.values<int32_t>() + begin, count))) {
    return false;
  }
  column.for_each_null(begin, count, [&](int64_t i) { tile.words[i] = tile.tags[i] = 0; });
  return table.probe(tile, ids), true;
}

}  // namespace

bool look_up_cells(const Table& table, const ArrowColumn& column, int64_t begin, int64_t count,
                   int64_t* ids) try {
  for (int64_t first = 0; first < count; first += kTile) {
    const int64_t size = std::min(kTile, count - first);
    if (look_up_integers(table, column, begin + first, size, ids + first)) continue;
    int32_t lengths[kTile];
    Piece piece(&column, begin + first, size, Form::kText, "", 0, 0);
    piece.measure();
    table.look_up(piece.cells(lengths), ids + first);
  }
  return true;
} catch (const CellError&) {
  return false;
}

Piece& ArrowInput::measured(Form form, int64_t column) {
  const Step::Column& own = step.columns[column];
  piece_.emplace(source_.columns[column], begin_, rows, form, own.separator, own.index, first_row);
  return piece_->measure(), *piece_;
}

const double* ArrowInput::numbers() {
  Destination to{};
  to.reals = numbers_;
  return measured(Form::kNumber).fill(to), numbers_;
}

Cells ArrowInput::text(int64_t column) { return measured(Form::kText, column).cells(lengths_); }

bool ArrowInput::look_up_codes(int64_t* ids) const try {
  const ArrowColumn& column = *source_.columns[0];
  const int64_t* const known = source_.coded.data();
  if (column.width() == 4) {
    // What Parquet gives. A null's code may be anything.
    const uint32_t* const codes = column.values<uint32_t>() + begin_;
    const uint32_t size = uint32_t(source_.coded.size());
    uint32_t highest = 0;
    for (int64_t i = 0; i < rows; ++i) {
      const uint32_t code = load<uint32_t>(codes + i);
      ids[i] = known[code < size ? code : 0], highest = std::max(highest, code);
    }
    column.for_each_null(begin_, rows, [&](int64_t i) { ids[i] = kMissingId; });
    if (highest < size) return true;
  }
  for (int64_t i = 0; i < rows; ++i) {
    ids[i] = column.present(begin_ + i) ? known[column.index(begin_ + i)] : kMissingId;
  }
  return true;
} catch (const BadCell&) {
  return false;
}

void ArrowInput::look_up(const Table& table, int64_t* ids) {
  const ArrowColumn* const column = source_.columns[0];
  if (!source_.coded.empty() && look_up_codes(ids)) return;
  if (!column || !look_up_integers(table, *column, begin_, rows, ids)) table.look_up(text(0), ids);
}

void ArrowInput::look_up_lists(const Table& table, int32_t* counts, Scratch<int64_t>& ids) {
  const ArrowColumn* const column = source_.columns[0];
  if (const auto items = column ? adjoining_items(*column, begin_, rows, counts) : std::nullopt) {
    const int64_t count = items->second - items->first;
    if (look_up_cells(table, column->child(), items->first, count, ids.room(count))) {
      return void(ids.size += count);
    }
  }
  const Piece& piece = measured(Form::kTextList);
  std::ranges::copy(piece.counts(), counts);
  table.look_up_all(piece.cells(nullptr), ids.grow(piece.items()));
}

}  // namespace pdp
