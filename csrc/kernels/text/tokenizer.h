// Cuts text into tokens: words, or n-grams of words or characters. Any bytes are safe to pass.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/cells.h"
#include "base/scratch.h"
#include "kernels/keys/table.h"

namespace pdp {

enum class Punctuation { kSplit, kRemove, kKeep, kTokens, kSigns };
enum class Analyzer { kWord, kChar, kCharWithinWords };

constexpr int64_t kLongestNgram = 32;

struct TextOptions {
  bool lowercase = true, strip_accents = false, ascii_only = false;
  Punctuation punctuation = Punctuation::kSplit;
  Analyzer analyzer = Analyzer::kWord;
  int64_t shortest_ngram = 1, longest_ngram = 1, min_word_length = 1;
  // Makes only the first so many n-grams of a text, the last if negative, or all for 0.
  int64_t limit = 0;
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

// The tokens of the cells, of which there may be any number. A missing cell has none. Words that
// are keys of `stop_words`, if it is given, are left out before n-grams are made. Throws
// CellError for a text that is too long.
Tokens tokenize(const Cells& cells, const TextOptions& options, const Table* stop_words = nullptr);

}  // namespace pdp
