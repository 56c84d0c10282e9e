// Steps that read text as words. pdp/program/steps.py says what each one does.
#include "kernels/text/tokenizer.h"
#include "program/step.h"
#include "program/steps/tables.h"

namespace pdp {
namespace {

void tokenize_text(StepBuilder& b) {
  b.input(0, kText, kList), b.step.type = kText | kList;
  const Line& line = b.line;
  const int64_t shortest = line.integer("shortest_ngram", 1, kLongestNgram);
  const TextOptions options{
      line.flag("lowercase"),
      line.flag("strip_accents"),
      line.flag("ascii_only"),
      Punctuation(line.choice("punctuation", {"split", "remove", "keep", "tokens", "signs"})),
      Analyzer(line.choice("analyzer", {"word", "char", "char_wb"})),
      shortest,
      line.integer("longest_ngram", shortest, kLongestNgram),
      line.integer("min_word_length"),
      line.integer("limit", -INT64_MAX)};
  const auto stop_words = line.has("slots") ? std::optional(table_of(line)) : std::nullopt;
  b.step.kernel = [=](const Tile& tile) {
    Tokens tokens = tokenize(tile.in().text, options, stop_words ? &*stop_words : nullptr);
    Column& out = tile.out();
    std::ranges::copy(tokens.counts, out.new_counts(tile.rows));
    out.text = tokens.cells(), out.size = out.text.count;
    out.own_bytes = std::move(tokens.bytes), out.own_lengths = std::move(tokens.lengths);
  };
}

void distinct(StepBuilder& b) {
  b.step.type = b.input(0, kText | kList).type;
  b.step.kernel = [](const Tile& tile) {
    const Column& in = tile.in();
    Column& out = tile.out();
    std::vector<std::string_view> items;
    items.reserve(in.size);
    in.text.for_each([&](int64_t, std::string_view text, bool) { items.push_back(text); });
    int32_t* const counts = out.new_counts(tile.rows);
    out.start_text();
    auto first = items.begin();
    for (int64_t row = 0; row < tile.rows; first += in.counts[row++]) {
      const auto end = first + in.counts[row];
      std::sort(first, end, [](std::string_view a, std::string_view b) {
        return a.size() != b.size() ? a.size() < b.size() : a < b;
      });
      const auto kept = std::unique(first, end);
      counts[row] = int32_t(kept - first);
      std::for_each(first, kept, [&](std::string_view item) { out.add_text(item); });
    }
    out.finish_text();
  };
}

const RegisterSteps registered{{"tokenize", tokenize_text}, {"distinct", distinct}};

}  // namespace
}  // namespace pdp
