// Text to token ids, counts of tokens, and weighted bags of ids.
#include <cmath>

#include "kernels/counter.h"
#include "kernels/tokenizer.h"
#include "ops/joined.h"
#include "ops/packed_text.h"
#include "ops/tables.h"

namespace pdp {
namespace {

// The checked arguments of a text op, with the rows cut into pieces.
class Texts : public PackedText {
 public:
  struct Piece {
    Cells cells;
    int64_t column, bytes;
  };

  Texts(const Tensor& data, const Tensor& lengths, const Tensor& settings, const Tables& tables)
      : PackedText(data, lengths),
        settings_(settings, 2, "settings"),
        plans_(rows_as<TextPlan>(settings_, "a text's settings must have 10 columns")),
        tables_(tables) {
    require(size_t(sizes.shape(0)) == plans_.size(), "the settings must have a row per column");
    for (int64_t column = 0; column < text.columns(); ++column) {
      const TextPlan& plan = plans_[column];
      plan.check();
      require(size_t(plan.table) < tables.size() && plan.stop_table < int64_t(tables.size()),
              "a text's table is out of bounds");
      for (const Cells& tile : text.column(column)) {
        for_each_passage(tile, [&](const Cells& cells, int64_t size) {
          pieces.push_back({cells, column, size});
        });
      }
    }
  }

  Tokens tokens(const Piece& piece) const {
    const TextPlan& plan = plans_[piece.column];
    return tokenize(piece.cells, plan, plan.stop_table < 0 ? nullptr : &tables_[plan.stop_table]);
  }
  const Table& table(const Piece& piece) const { return tables_[plans_[piece.column].table]; }
  // About the number of words.
  int64_t work() const { return bytes.shape(0) / 4; }

  std::vector<Piece> pieces;

 private:
  const Input<int64_t> settings_;
  const std::span<const TextPlan> plans_;
  const Tables& tables_;
};

// The ids of all tokens, column by column, and the number of tokens in each cell.
std::tuple<Tensor, Tensor> text_ids(const Tensor& data, const Tensor& lengths,
                                    const Tensor& settings, const Tensor& plan, const Tensor& slots,
                                    const Tensor& key_data, const Tensor& key_offsets) {
  const Tables tables(plan, slots, key_data, key_offsets);
  const Texts texts(data, lengths, settings, tables);
  const Output<int32_t> counts({texts.sizes.shape(0), texts.sizes.shape(1)});
  std::vector<Scratch<int64_t>> ids(texts.pieces.size());
  parallel_tasks(int64_t(ids.size()), texts.work(), [&](int64_t i) {
    const Texts::Piece& piece = texts.pieces[i];
    const Tokens tokens = texts.tokens(piece);
    std::ranges::copy(tokens.counts, counts.data() + (piece.cells.lengths - texts.sizes.data()));
    texts.table(piece).look_up_all(tokens.cells(), ids[i].grow(tokens.lengths.size));
  });
  return {joined(ids), counts.tensor};
}

// Tokens as packed text, a count for each, and how many of them belong to each column. Threads
// count runs of rows apart, so a token may be listed several times.
std::tuple<Tensor, Tensor, Tensor, Tensor> count_tokens(const Tensor& data, const Tensor& lengths,
                                                        const Tensor& settings, const Tensor& plan,
                                                        const Tensor& slots, const Tensor& key_data,
                                                        const Tensor& key_offsets) {
  const Tables tables(plan, slots, key_data, key_offsets);
  const Texts texts(data, lengths, settings, tables);
  const int64_t run_bytes = std::clamp<int64_t>(texts.bytes.shape(0) / 6, 1 << 18, 1 << 22);
  std::vector<std::span<const Texts::Piece>> runs;
  for (std::span left(texts.pieces); !left.empty(); left = left.subspan(runs.back().size())) {
    size_t count = 0;
    for (int64_t size = 0;
         count < left.size() && size < run_bytes && left[count].column == left[0].column;) {
      size += left[count++].bytes;
    }
    runs.push_back(left.first(count));
  }
  std::vector<Scratch<uint8_t>> keys(runs.size());
  std::vector<Scratch<int32_t>> key_lengths(runs.size());
  std::vector<Scratch<int64_t>> counts(runs.size());
  parallel_tasks(int64_t(runs.size()), texts.work(), [&](int64_t i) {
    Counter counter;
    // The counter points into the text of long keys.
    std::vector<Scratch<char>> held;
    for (const Texts::Piece& piece : runs[i]) {
      Tokens tokens = texts.tokens(piece);
      const int64_t before = counter.keys();
      tokens.cells().for_each_tile([&](const Cells& cells, int64_t) { counter.add(cells); });
      int32_t longest = 0;
      for (size_t k = 0; k < tokens.lengths.size; ++k) {
        longest = std::max(longest, tokens.lengths.data()[k]);
      }
      if (counter.keys() > before && size_t(longest) > kInlineBytes) {
        held.push_back(std::move(tokens.bytes));
      }
    }
    counter.write({reinterpret_cast<char*>(keys[i].grow(counter.bytes())),
                   key_lengths[i].grow(counter.keys()), counts[i].grow(counter.keys())});
  });
  std::vector<int64_t> per_column(texts.sizes.shape(0));
  for (size_t i = 0; i < runs.size(); ++i) per_column[runs[i][0].column] += int64_t(counts[i].size);
  return {joined(keys), joined(key_lengths), joined(counts), tensor_of(per_column)};
}

// As pdp.ops.text.BagPlan.
struct BagPlan {
  enum : int64_t { kOne, kCount, kLogCount } frequency;
  int64_t first_factor;  // where the factor of id 0 lies, or -1 for none
  int64_t norm;          // 0 for none, 1 or 2
};

// Appends the distinct ids of a list, in rising order, and their weights. Returns their number.
int32_t add_bag(std::span<const int64_t> list, const BagPlan& plan, std::span<const double> factors,
                Scratch<double>& scratch, Scratch<int64_t>& all_ids, Scratch<float>& all_weights) {
  int64_t* const ids = all_ids.room(list.size());
  double* const weights = scratch.room(list.size());
  std::sort(ids, std::ranges::copy(list, ids).out);
  size_t kept = 0;
  double total = 0;
  for (size_t start = 0, end = 0; start < list.size(); start = end) {
    const int64_t id = ids[start];
    while (end < list.size() && ids[end] == id) ++end;
    double weight = plan.frequency == BagPlan::kOne ? 1 : double(end - start);
    if (plan.frequency == BagPlan::kLogCount && weight > 1) weight = 1 + std::log(weight);
    if (plan.first_factor >= 0) {
      require(id >= 0 && id < int64_t(factors.size()) - plan.first_factor, "an id has no factor");
      weight *= factors[plan.first_factor + id];
    }
    if (weight == 0) continue;
    total += plan.norm == 2 ? weight * weight : std::abs(weight);
    ids[kept] = id, weights[kept++] = weight;
  }
  const double divisor = plan.norm == 0 ? 1 : plan.norm == 2 ? std::sqrt(total) : total;
  std::transform(weights, weights + kept, all_weights.room(kept),
                 [&](double weight) { return float(weight / divisor); });
  all_ids.size += kept, all_weights.size += kept;
  return int32_t(kept);
}

// Each list as its distinct ids, their counts per list, and their weights. Ids that weigh nothing
// are left out.
std::tuple<Tensor, Tensor, Tensor> bag_of_ids(const Tensor& counts, const Tensor& ids,
                                              const Tensor& settings, const Tensor& factors) {
  const Input<int32_t> per_row(counts, 2, "counts");
  const Input<int64_t> items(ids, 1, "ids"), rows(settings, 2, "settings");
  const Input<double> scales(factors, 1, "factors");
  const auto plans = rows_as<BagPlan>(rows, "a bag's settings must have 3 columns");
  require(size_t(per_row.shape(0)) == plans.size(), "the settings must have a row per column");
  items_per_column(per_row, per_row.shape(0), items.shape(0));
  const int64_t lists = int64_t(per_row.size()), tasks = divide_up(lists, kTile);
  std::vector<int64_t> starts(tasks + 1);
  for (int64_t list = 0; list < lists; ++list) starts[list / kTile + 1] += per_row[list];
  for (int64_t task = 0; task < tasks; ++task) starts[task + 1] += starts[task];
  const Output<int32_t> kept({per_row.shape(0), per_row.shape(1)});
  std::vector<Scratch<int64_t>> bags(tasks);
  std::vector<Scratch<float>> weights(tasks);
  const int64_t row_count = per_row.shape(1);
  parallel_tasks(tasks, items.shape(0), [&](int64_t task) {
    Scratch<double> scratch;
    int64_t at = starts[task];
    bags[task].room(starts[task + 1] - at), weights[task].room(starts[task + 1] - at);
    for (int64_t list = task * kTile; list < std::min(lists, (task + 1) * kTile); ++list) {
      kept[list] = add_bag(items.subspan(at, per_row[list]), plans[list / row_count], scales,
                           scratch, bags[task], weights[task]);
      at += per_row[list];
    }
  });
  return {joined(bags), kept.tensor, joined(weights)};
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(pdp, m) {
  m.def(
      "text_ids(Tensor data, Tensor lengths, Tensor settings, Tensor plan, Tensor slots, "
      "Tensor key_data, Tensor key_offsets) -> (Tensor, Tensor)");
  m.def(
      "count_tokens(Tensor data, Tensor lengths, Tensor settings, Tensor plan, Tensor slots, "
      "Tensor key_data, Tensor key_offsets) -> (Tensor, Tensor, Tensor, Tensor)");
  m.def(
      "bag_of_ids(Tensor counts, Tensor ids, Tensor settings, Tensor factors) -> "
      "(Tensor, Tensor, Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(pdp, CPU, m) {
  m.impl("text_ids", TORCH_BOX(&text_ids));
  m.impl("count_tokens", TORCH_BOX(&count_tokens));
  m.impl("bag_of_ids", TORCH_BOX(&bag_of_ids));
}

}  // namespace pdp
