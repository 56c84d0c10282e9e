#include "kernels/text/tokenizer.h"

#include <bit>
#include <limits>

#include "base/errors.h"
#include "kernels/text/unicode.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace pdp {
namespace {

constexpr size_t kStride = 64;
// Rewriting makes a text up to four times as long, and lengths are 32 bits.
constexpr size_t kMostBytes = 1 << 28;

using Bytes = uint8_t __attribute__((vector_size(16)));

// One bit per byte, given bytes that are all ones or all zeros.
PDP_INLINE uint64_t bits_of(Bytes mask) {
#if defined(__SSE2__)
  return uint32_t(_mm_movemask_epi8(__m128i(mask)));
#else
  uint64_t halves[2];
  std::memcpy(halves, &mask, 16);
  for (uint64_t& half : halves) half = (half & 0x8040201008040201) * 0x0101010101010101 >> 56;
  return halves[0] | halves[1] << 8;
#endif
}

PDP_INLINE Bytes within(Bytes bytes, uint8_t low, uint8_t high) {
  return Bytes(Bytes(bytes - low) <= uint8_t(high - low));
}

struct Found {
  size_t words;
  // Where words end at punctuation, only that which may be a sign counts.
  bool non_ascii, punctuation;
};

template <bool kSplit>
PDP_INLINE Found find_words(std::string_view text, const char* readable_end, bool lowercase,
                            char* line, size_t base, uint32_t* edges) {
  const uint8_t case_bit = lowercase ? 0x20 : 0;
  uint64_t any_high = 0, any_punctuation = 0, carry = 0;
  uint32_t* edge = edges;
  for (size_t at = 0; at < text.size(); at += kStride) {
    const char* from = text.data() + at;
    const size_t left = text.size() - at;
    if (readable_end - from < ptrdiff_t(kStride)) [[unlikely]] {
      std::memset(line + at, 0, kStride);
      from = static_cast<char*>(std::memcpy(line + at, from, left));
    }
    uint64_t word = 0, high = 0, plain = 0, units = 0, signs = 0;
    for (size_t i = 0; i < kStride; i += 16) {
      const Bytes bytes = load<Bytes>(from + i), top = Bytes(bytes >= 0x80);
      const Bytes lowered = bytes | (within(bytes, 'A', 'Z') & case_bit);
      const Bytes letter = within(bytes | 0x20, 'a', 'z') | within(bytes, '0', '9') | top;
      std::memcpy(line + at + i, &lowered, 16);
      high |= bits_of(top) << i;
      if constexpr (kSplit) {
        word |= bits_of(letter | Bytes(bytes == '_')) << i;
        units |= bits_of(within(bytes, '$', '%')) << i;
        signs |= bits_of(Bytes(bytes == '+') | Bytes(bytes == '-')) << i;
      } else {
        word |= bits_of(~(within(bytes, '\t', '\r') | Bytes(bytes == ' '))) << i;
        plain |= bits_of(letter) << i;
      }
    }
    const uint64_t own = left < kStride ? (uint64_t(1) << left) - 1 : ~uint64_t(0);
    word &= own, any_high |= high & own;
    any_punctuation |= kSplit ? (units | (signs & ~(word << 1 | carry))) & own : word & ~plain;
    uint64_t changes = word ^ (word << 1 | carry);
    carry = word >> 63;
    // Eight at a time and past the end, since a branch per edge would be mispredicted.
    uint32_t* const end = edge + std::popcount(changes);
    for (; edge < end; edge += 8) {
      for (int i = 0; i < 8; ++i, changes &= changes - 1) {
        edge[i] = uint32_t(base + at + __builtin_ctzll(changes | uint64_t(1) << 63));
      }
    }
    edge = end;
  }
  *edge = uint32_t(base + text.size());
  return {(edge - edges + carry) / 2, any_high != 0, any_punctuation != 0};
}

// Copies the text to `line`, perhaps with ASCII in lower case, and writes to `edges` where its
// words start and end, plus `base`. They end at spaces, and perhaps at ASCII punctuation.
PDP_VECTORISED Found find_words(std::string_view text, const char* readable_end,
                                bool at_punctuation, bool lowercase, char* line, size_t base,
                                uint32_t* edges) {
  return at_punctuation ? find_words<true>(text, readable_end, lowercase, line, base, edges)
                        : find_words<false>(text, readable_end, lowercase, line, base, edges);
}

// Currency signs, arrows, operators, pictures and emoji, by block so that new emoji count too.
bool is_symbol(char32_t code) {
  const auto from = [=](char32_t first, char32_t last) { return code >= first && code <= last; };
  return from('$', '%') || from(0xA2, 0xA5) || from(0xB0, 0xB1) || from(0x20A0, 0x20CF) ||
         from(0x2190, 0x2BFF) || from(0x1F000, 0x1FAFF);
}

// Whether a character that follows no word is the sign of the number that starts with the next.
bool is_sign(char32_t code, char32_t next) {
  return (code == '-' || code == '+') && (next - '0' < 10 || next == '.' || next == '$');
}

// Finds the words of one row at a time, and appends them to `words` several rows at a time.
class WordCutter {
 public:
  WordCutter(const TextOptions& options, Tokens& words) : options_(options), words_(words) {}

  void add(std::string_view text, const char* readable_end) {
    if (text.size() > kMostBytes) {
      throw CellError(int64_t(words_.counts.size()),
                      "the text is longer than 256 MiB. Shorten it.");
    }
    const Punctuation mode = options_.punctuation;
    Found found =
        scan(text, readable_end, mode == Punctuation::kSplit || mode == Punctuation::kSigns);
    const bool edits = mode != Punctuation::kSplit && mode != Punctuation::kKeep;
    const bool decodes = found.non_ascii && !options_.ascii_only;
    if (decodes || (found.punctuation && edits)) {
      if (mode == Punctuation::kSigns) {
        rewrite_signs(text, decodes);
      } else {
        decodes ? rewrite_unicode(text) : rewrite_ascii(text);
      }
      text = {spaced_.data(), spaced_.size};
      found = scan(text, text.data() + text.size() + kStride, false);
    }
    line_.size += text.size(), edges_.size += 2 * found.words;
    words_.counts.push_back(int32_t(found.words));
    if (line_.size > kWaitingBytes) flush();
  }

  void flush() {
    const size_t found = edges_.size / 2;
    char* to = words_.bytes.room(line_.size + 2 * Tokens::kSlack);
    int32_t* const lengths = words_.lengths.room(found);
    const char* const line = line_.data();
    const uint32_t* const edges = edges_.data();
    for (size_t i = 0; i < found; ++i) {
      const uint32_t start = edges[2 * i], length = edges[2 * i + 1] - start;
      std::memcpy(to, line + start, 16);
      if (length > 16) [[unlikely]] {
        std::memcpy(to, line + start, length);
      }
      to += lengths[i] = int32_t(length);
    }
    words_.bytes.size = to - words_.bytes.data();
    words_.lengths.size += found;
    line_.size = edges_.size = 0;
  }

 private:
  // Copying the words of many rows in one loop saves a mispredicted branch per row.
  static constexpr size_t kWaitingBytes = 4096;

  // Writes after the ends of line_ and edges_.
  Found scan(std::string_view text, const char* readable_end, bool at_punctuation) {
    return find_words(text, readable_end, at_punctuation, options_.lowercase,
                      line_.room(text.size() + kStride + Tokens::kSlack), line_.size,
                      edges_.room(text.size() + kStride));
  }

  // Each rewrite puts the text into spaced_, such that its words end at ASCII spaces only.

  void rewrite_ascii(std::string_view text) {
    spaced_.size = 0;
    char* to = spaced_.room(3 * text.size() + kStride);
    const bool apart = options_.punctuation == Punctuation::kTokens;
    for (const uint8_t byte : text) {
      const bool stays = byte >= 0x80 || uint8_t((byte | 0x20) - 'a') < 26 ||
                         uint8_t(byte - '0') < 10 || byte == ' ' || uint8_t(byte - '\t') < 5;
      if (apart && !stays && byte != '_') {
        *to++ = ' ', *to++ = char(byte), *to++ = ' ';
      } else {
        *to = char(byte), to += stays || apart;
      }
    }
    spaced_.size = to - spaced_.data();
  }

  void rewrite_unicode(std::string_view text) {
    unicode::normalize(text, options_.lowercase, options_.strip_accents, codes_);
    spaced_.size = 0;
    char* to = spaced_.room(5 * codes_.size() + kStride);
    const Punctuation mode = options_.punctuation;
    enum { kBetween, kInWord, kInPunctuation } place = kBetween;
    for (const char32_t code : codes_) {
      const uint8_t flags = unicode::flags_of(code);
      // A mark goes wherever the character under it went.
      if (!(flags & unicode::kMark) || place == kBetween) {
        const bool word = (flags & unicode::kWord) || (code == '_' && mode != Punctuation::kRemove);
        const auto next = word ? kInWord : flags & unicode::kSpace ? kBetween : kInPunctuation;
        const bool at_punctuation = next == kInPunctuation || place == kInPunctuation;
        const bool splits = mode == Punctuation::kSplit || mode == Punctuation::kTokens;
        if (next == kBetween || (at_punctuation && splits)) *to++ = ' ';
        place = next;
      }
      const bool shown = mode == Punctuation::kKeep || mode == Punctuation::kTokens;
      if (place == kInWord || (place == kInPunctuation && shown)) to = unicode::encode(code, to);
    }
    spaced_.size = to - spaced_.data();
  }

  // Unless it decodes, each byte counts as a character, and those above ASCII as letters.
  void rewrite_signs(std::string_view text, bool decodes) {
    if (decodes) {
      unicode::normalize(text, options_.lowercase, options_.strip_accents, codes_);
      std::ranges::replace(codes_, U'\u2212', U'-');
    } else {
      const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
      codes_.assign(bytes, bytes + text.size());
    }
    spaced_.size = 0;
    char* to = spaced_.room(6 * codes_.size() + kStride);
    bool in_word = false;
    for (size_t at = 0; at < codes_.size(); ++at) {
      const char32_t code = codes_[at];
      const uint8_t flags =
          code < 0x80 || decodes ? unicode::flags_of(code) : uint8_t(unicode::kWord);
      if (!(flags & unicode::kMark)) {
        in_word =
            (flags & unicode::kWord) || code == '_' || (!in_word && is_sign(code, codes_[at + 1]));
      }
      if (in_word) {
        decodes ? void(to = unicode::encode(code, to)) : void(*to++ = char(code));
      } else {
        *to++ = ' ';
        if (is_symbol(code)) to = unicode::encode(code, to), *to++ = ' ';
      }
    }
    spaced_.size = to - spaced_.data();
  }

  const TextOptions& options_;
  Tokens& words_;
  Scratch<char> line_, spaced_;
  Scratch<uint32_t> edges_;
  std::u32string codes_;
};

bool is_shorter(std::string_view word, int64_t characters) {
  for (size_t i = 0; i < word.size() && characters > 0; ++i) {
    characters -= unicode::starts_character(word[i]);
  }
  return characters > 0;
}

void drop_words(Tokens& words, int64_t min_length, const Table* stop_words) {
  Scratch<int64_t> scratch;
  int64_t* const ids = scratch.room(words.lengths.size);
  if (stop_words) stop_words->look_up(words.cells(), ids);
  int32_t* const lengths = words.lengths.data();
  char* const bytes = words.bytes.data();
  size_t word = 0, kept = 0, from = 0, to = 0;
  for (int32_t& count : words.counts) {
    const size_t before = kept;
    for (const size_t end = word + count; word < end; ++word) {
      const std::string_view text(bytes + from, lengths[word]);
      from += text.size();
      if (stop_words && ids[word] != kUnknownId) continue;
      if (min_length > 1 && is_shorter(text, min_length)) continue;
      std::memmove(bytes + to, text.data(), text.size());
      to += lengths[kept++] = int32_t(text.size());
    }
    count = int32_t(kept - before);
  }
  words.bytes.size = to, words.lengths.size = kept;
}

// Makes the n-grams of one row at a time: all of the shortest size, then all of the next.
class NgramMaker {
 public:
  NgramMaker(const TextOptions& options, Tokens& out)
      : options_(options), out_(out), backwards_(options.limit < 0) {}

  // Returns the end of the row's words.
  const char* add(const char* words, std::span<const int32_t> lengths) {
    left_ = options_.limit ? std::abs(options_.limit) : INT64_MAX, made_bytes_ = 0;
    const size_t before = out_.lengths.size;
    // The words, with a space before and after each.
    line_.assign(1, ' '), starts_.assign(1, 1);
    for (const int32_t length : lengths) {
      line_.append(words, length).push_back(' ');
      starts_.push_back(line_.size());
      words += length;
    }
    if (options_.analyzer == Analyzer::kWord) {
      add_windows(starts_, 1);
    } else if (options_.analyzer == Analyzer::kCharWithinWords) {
      each(lengths.size(), [&](size_t i) {
        find_characters(starts_[i] - 1, starts_[i + 1]);
        // A word too short for any n-gram stands for itself.
        if (int64_t(characters_.size()) <= options_.shortest_ngram) {
          push(characters_.front(), characters_.back());
        }
        add_windows(characters_, 0);
      });
    } else if (!lengths.empty()) {
      find_characters(1, line_.size() - 1);
      add_windows(characters_, 0);
    }
    // The last n-grams were found from the end.
    for (; !waiting_.empty(); waiting_.pop_back()) write(waiting_.back());
    out_.counts.push_back(int32_t(out_.lengths.size - before));
    return words;
  }

 private:
  void find_characters(size_t begin, size_t end) {
    characters_.assign(1, begin);
    for (size_t at = begin + 1; at < end; ++at) {
      if (unicode::starts_character(line_[at])) characters_.push_back(at);
    }
    characters_.push_back(end);
  }

  // Calls visit(i) for each i below count, from the end that is kept, until there are enough.
  template <class Visit>
  void each(size_t count, Visit&& visit) {
    for (size_t i = 0; i < count && left_ > 0; ++i) visit(backwards_ ? count - 1 - i : i);
  }

  // Unit i spans from starts[i] to `gap` before starts[i + 1].
  void add_windows(const std::vector<uint32_t>& starts, size_t gap) {
    each(options_.longest_ngram - options_.shortest_ngram + 1, [&](size_t size) {
      const size_t n = options_.shortest_ngram + size;
      each(starts.size() - std::min(n, starts.size()),
           [&](size_t i) { push(starts[i], starts[i + n] - gap); });
    });
  }

  void push(size_t begin, size_t end) {
    if ((made_bytes_ += end - begin) > kMostBytes) {
      throw CellError(int64_t(out_.counts.size()),
                      "the n-grams of this text take over 256 MiB. Shorten it, or ask for fewer "
                      "sizes in ngrams=.");
    }
    const std::string_view ngram(&line_[begin], end - begin);
    --left_, backwards_ ? waiting_.push_back(ngram) : write(ngram);
  }

  void write(std::string_view ngram) {
    copy_short(out_.bytes.room(ngram.size() + Tokens::kSlack), ngram.data(), ngram.size());
    out_.bytes.size += ngram.size(), out_.lengths.push(int32_t(ngram.size()));
  }

  const TextOptions& options_;
  Tokens& out_;
  const bool backwards_;
  int64_t left_ = 0;
  size_t made_bytes_ = 0;
  std::string line_;
  std::vector<uint32_t> starts_, characters_;
  std::vector<std::string_view> waiting_;
};

}  // namespace

Tokens tokenize(const Cells& cells, const TextOptions& options, const Table* stop_words) {
  size_t bytes = 0;
  for (int64_t i = 0; i < cells.count; ++i) bytes += std::max(cells.lengths[i], 0);
  Tokens words;
  words.bytes.room(bytes + 2 * Tokens::kSlack), words.lengths.room(bytes / 4 + 1);
  words.counts.reserve(cells.count);
  WordCutter cutter(options, words);
  cells.for_each(
      [&](int64_t, std::string_view text, bool) { cutter.add(text, cells.readable_end); });
  cutter.flush();
  if (stop_words || options.min_word_length > 1)
    drop_words(words, options.min_word_length, stop_words);
  if (options.analyzer == Analyzer::kWord && options.longest_ngram == 1) return words;

  Tokens ngrams;
  NgramMaker maker(options, ngrams);
  const char* at = words.bytes.data();
  const int32_t* lengths = words.lengths.data();
  for (const int32_t count : words.counts) {
    at = maker.add(at, {lengths, size_t(count)});
    lengths += count;
  }
  return ngrams;
}

}  // namespace pdp
