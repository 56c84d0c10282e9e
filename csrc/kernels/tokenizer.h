// Cuts text into tokens: words, or n-grams of words or characters. Any bytes are safe to pass.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/cells.h"
#include "kernels/scratch.h"
#include "kernels/table.h"

namespace pdp {

enum class Punctuation : int64_t { kSplit, kRemove, kKeep, kTokens };
enum class Analyzer : int64_t { kWord, kChar, kCharWithinWords };

// One row of a text op's settings, as pdp.ops.text.TextPlan.
struct TextPlan {
  int64_t lowercase = 1, strip_accents = 0, ascii_only = 0;
  Punctuation punctuation = Punctuation::kSplit;
  Analyzer analyzer = Analyzer::kWord;
  int64_t shortest_ngram = 1, longest_ngram = 1, min_word_length = 1;
  int64_t table = 0, stop_table = -1;  // indexes among the op's tables; -1 for none

  // Throws if a code or a size is out of range.
  void check() const;
};

// The tokens of some rows, as packed text.
struct Tokens {
  // Loads and stores may run this far past the last token.
  static constexpr size_t kSlack = 16;

  Scratch<char> bytes;
  Scratch<int32_t> lengths;
  std::vector<int32_t> counts;  // per row

  // Calls visit(cells, index of their first token) for each tile of tokens.
  template <class Visit>
  void for_each_tile(Visit&& visit) const {
    const char* at = bytes.data();
    for (size_t first = 0; first < lengths.size; first += kTile) {
      const int32_t* const sizes = lengths.data() + first;
      const int64_t count = std::min<int64_t>(kTile, lengths.size - first);
      visit(Cells{at, bytes.data() + bytes.size + kSlack, sizes, count}, first);
      uint64_t total = 0;
      for (int64_t i = 0; i < count; ++i) total += uint32_t(sizes[i]);
      at += total;
    }
  }
};

// The tokens of the cells, of which there may be any number. A missing cell has none. Words that
// are keys of `stop_words`, if it is given, are left out before n-grams are made.
Tokens tokenize(const Cells& cells, const TextPlan& plan, const Table* stop_words = nullptr);

}  // namespace pdp
