// Keys made of several columns, and the folds of target encoding.
#include <array>
#include <cmath>
#include <limits>

#include "kernels/scratch.h"
#include "kernels/spelling.h"
#include "kernels/table.h"
#include "kernels/xxh64.h"
#include "ops/joined.h"
#include "ops/packed_text.h"

namespace pdp {
namespace {

// As in pdp.ops.cross. Hashed ids and saved tables depend on these bytes.
constexpr char kEscape = 0x1D, kAbsent = 0x1E, kSeparator = 0x1F;

struct KeyPart {
  enum : int64_t { kText, kRespelledText, kBin } kind;
  int64_t column;  // among the texts, or among the bins
};

// One part of the keys of a tile of rows.
class PartReader {
 public:
  PartReader(const Cells& cells, bool respell)
      : at_(cells.data), lengths_(cells.lengths), respell_(respell) {}
  PartReader(const int64_t* ids, int64_t stride) : ids_(ids), stride_(stride) {}

  std::optional<std::string_view> next(Spelling& room) {
    if (ids_) {
      const int64_t id = ids_[stride_ * row_++];
      if (id <= kUnknownId) return std::nullopt;
      return spell_integer(id - kUnknownId - 1, room);
    }
    const int32_t length = lengths_[row_++];
    if (length < 0) return std::nullopt;
    const std::string_view text(at_, length);
    at_ += length;
    return respell_ ? respelled(text).value_or(text) : text;
  }

 private:
  const char* at_ = nullptr;
  const int32_t* lengths_ = nullptr;
  const int64_t* ids_ = nullptr;
  int64_t stride_ = 0, row_ = 0;
  bool respell_ = false;
};

// Appends the next key, and returns its length. A key of one part is that part as it is.
int32_t add_key(std::span<PartReader> parts, Scratch<uint8_t>& out) {
  const size_t start = out.size;
  Spelling room;
  for (PartReader& part : parts) {
    const std::optional<std::string_view> text = part.next(room);
    if (!text && parts.size() == 1) return -1;
    uint8_t* to = out.room(2 * text.value_or("").size() + 2);
    if (&part != parts.data()) *to++ = kSeparator;
    if (!text) *to++ = kAbsent;
    for (const char byte : text.value_or("")) {
      if (uint8_t(byte - kEscape) < 3 && parts.size() > 1) [[unlikely]]
        *to++ = kEscape;
      *to++ = byte;
    }
    out.size = to - out.data();
  }
  require(out.size - start <= size_t(std::numeric_limits<int32_t>::max()), "a key is too long");
  return int32_t(out.size - start);
}

// Packed text with a column per key. Key k joins the next sizes[k] parts, each of which is a
// column of the text or of the bins' ids, [rows, columns].
std::tuple<Tensor, Tensor> join_keys(const Tensor& data, const Tensor& lengths,
                                     std::optional<Tensor> bins, const Tensor& parts,
                                     std::vector<int64_t> sizes) {
  const PackedText in(data, lengths);
  const Input<int64_t> part_rows(parts, 2, "parts");
  const int64_t rows = in.rows, keys = int64_t(sizes.size());
  std::optional<Input<int64_t>> ids;
  if (bins) ids.emplace(*bins, 2, "bins");
  require(!ids || ids->shape(0) == rows, "the bins must have a row per row of text");
  const int64_t bin_columns = ids ? ids->shape(1) : 0;
  auto left = rows_as<KeyPart>(part_rows, "the parts must have 2 columns");
  for (const KeyPart& part : left) {
    const int64_t columns = part.kind == KeyPart::kBin ? bin_columns : in.text.columns();
    require(part.column >= 0 && part.column < columns, "a part's column is out of bounds");
  }
  std::vector<std::span<const KeyPart>> parts_of;
  for (const int64_t size : sizes) {
    require(size > 0 && size_t(size) <= left.size(), "the keys have more parts than exist");
    parts_of.push_back(left.first(size));
    left = left.subspan(size);
  }
  const Output<int32_t> key_lengths({keys, rows});
  const int64_t tiles = divide_up(rows, kTile);
  std::vector<Scratch<uint8_t>> pieces(keys * tiles);
  parallel_tasks(keys * tiles, part_rows.shape(0) * rows, [&](int64_t task) {
    const int64_t key = task / tiles, tile = task % tiles, first = tile * kTile;
    const int64_t count = std::min(kTile, rows - first);
    std::vector<PartReader> readers;
    for (const KeyPart& part : parts_of[key]) {
      if (part.kind == KeyPart::kBin) {
        readers.emplace_back(ids->data() + first * bin_columns + part.column, bin_columns);
      } else {
        readers.emplace_back(in.text.tile(part.column, tile), part.kind == KeyPart::kRespelledText);
      }
    }
    Scratch<uint8_t> out;
    out.room(12 * count * readers.size());
    for (int64_t i = 0; i < count; ++i) key_lengths[key * rows + first + i] = add_key(readers, out);
    pieces[task] = std::move(out);
  });
  return {joined(pieces), key_lengths.tensor};
}

// As pdp.ops.cross.FoldPlan.
struct FoldPlan {
  int64_t folds, seed;
  int64_t given;  // the column that holds the folds, or -1
};

// Each run of `folds` rows is dealt to all folds, starting at a random one: the folds are equal in
// size, and do not follow any period of the data.
int64_t fold_of(uint64_t position, const FoldPlan& plan) {
  const uint64_t folds = plan.folds;
  const auto run = std::bit_cast<std::array<char, 8>>(position / folds);
  return int64_t((position + xxh64({run.data(), run.size()}, plan.seed) % folds) % folds);
}

int64_t checked_fold(double fold, const FoldPlan& plan, int64_t row) {
  if (fold >= 0 && fold < double(plan.folds) && fold == std::floor(fold)) return int64_t(fold);
  Spelling room;
  const std::string found(std::isfinite(fold) ? spell_real(fold, room) : "missing");
  throw CellError(plan.given, row,
                  "the fold of a training row must be a whole number from 0 to " +
                      std::to_string(plan.folds - 1) + ", but is " + found +
                      ". Correct it, or set folds=.");
}

// [rows, plans]: the fold of each training row, and the number of folds for any other row.
Tensor assign_folds(const Tensor& positions, std::optional<Tensor> given, const Tensor& settings) {
  const Input<int64_t> places(positions, 1, "positions"), plan_rows(settings, 2, "settings");
  const auto plans = rows_as<FoldPlan>(plan_rows, "the folds' settings must have 3 columns");
  const int64_t rows = places.shape(0);
  std::optional<Input<double>> columns;
  if (given) columns.emplace(*given, 2, "given");
  require(!columns || columns->shape(1) == rows, "there must be a given fold per row");
  for (const FoldPlan& plan : plans) {
    require(plan.folds >= 0 && plan.given < (columns ? columns->shape(0) : 0),
            "the folds' settings are out of range");
  }
  const Output<int64_t> folds({rows, int64_t(plans.size())});
  int64_t* out = folds.data();
  for (int64_t row = 0; row < rows; ++row) {
    for (const FoldPlan& plan : plans) {
      *out++ = places[row] < 0 || plan.folds == 0 ? plan.folds
               : plan.given < 0 ? fold_of(places[row], plan)
                                : checked_fold((*columns)[plan.given * rows + row], plan, row);
    }
  }
  return folds.tensor;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(pdp, m) {
  m.def(
      "join_keys(Tensor data, Tensor lengths, Tensor? bins, Tensor parts, int[] sizes) -> "
      "(Tensor, Tensor)");
  m.def("assign_folds(Tensor positions, Tensor? given, Tensor settings) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(pdp, CPU, m) {
  m.impl("join_keys", TORCH_BOX(&join_keys));
  m.impl("assign_folds", TORCH_BOX(&assign_folds));
}

}  // namespace pdp
