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

  Cells cells() const {
    return {bytes.data(), bytes.data() + bytes.size + kSlack, lengths.data(),
            int64_t(lengths.size)};
  }
};

// Calls visit(cells, their bytes) for runs of cells that are short enough for their tokens to stay
// in cache.
template <class Visit>
void for_each_passage(Cells left, Visit&& visit) {
  constexpr int64_t kBytes = 24 << 10;
  while (left.count > 0) {
    int64_t count = 0, size = 0;
    while (count < left.count && size < kBytes) size += std::max(left.lengths[count++], 0);
    visit(Cells{left.data, left.readable_end, left.lengths, count}, size);
    left.data += size, left.lengths += count, left.count -= count;
  }
}

// The tokens of the cells, of which there may be any number. A missing cell has none. Words that
// are keys of `stop_words`, if it is given, are left out before n-grams are made.
Tokens tokenize(const Cells& cells, const TextPlan& plan, const Table* stop_words = nullptr);

}  // namespace pdp
