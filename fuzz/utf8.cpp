// Tokenising any bytes, under any settings, gives valid UTF-8.
#include <clocale>
#include <cwchar>
#include <utility>

#include "base/errors.h"
#include "driver.h"
#include "kernels/text/tokenizer.h"

std::vector<std::string> seeds() {
  return {"Plain ASCII, with don't and e-mail and a_word_of_more_than_thirty_two_bytes 12.5!",
          "ÉTÉ Дом ΟΔΟΣ İß ﬃ e\u0301\u0323\u0345 \u1100\u1161\u11a8 한 日本語 "
          "\U0001F600\u200d\u00a0\U0002F800",
          "\xc0\x80 \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x82"};
}

// By the C library, except that it lets through codes beyond Unicode.
bool is_utf8(std::string_view text) {
  [[maybe_unused]] static const char* const locale = std::setlocale(LC_CTYPE, "C.UTF-8");
  std::mbstate_t state{};
  for (wchar_t code; !text.empty();) {
    const size_t size = std::mbrtowc(&code, text.data(), text.size(), &state);
    if (size > 4 || code > 0x10FFFF) return false;
    text.remove_prefix(std::max<size_t>(size, 1));
  }
  return true;
}

void check(std::string_view input) {
  using namespace pdp;
  size_t choice = std::hash<std::string_view>()(input);
  const auto pick = [&](size_t count) {
    return int64_t(std::exchange(choice, choice / count) % count);
  };
  TextOptions options{.lowercase = pick(2) == 0,
                      .strip_accents = pick(2) == 0,
                      .ascii_only = pick(4) == 0,
                      .punctuation = Punctuation(pick(4)),
                      .analyzer = Analyzer(pick(3)),
                      .shortest_ngram = 1 + pick(2),
                      .min_word_length = 1 + pick(3),
                      .limit = pick(2) * (pick(9) - 4)};
  options.longest_ngram = options.shortest_ngram + pick(3);
  const int32_t first = int32_t(pick(input.size() + 1));
  const int32_t lengths[] = {first, -1, int32_t(input.size()) - first};
  const Tokens tokens = tokenize({input.data(), input.data() + input.size(), lengths, 3}, options);
  fuzz::expect(
      tokens.counts[1] == 0 && size_t(tokens.counts[0] + tokens.counts[2]) == tokens.lengths.size,
      "the counts add up to the tokens");
  size_t bytes = 0;
  tokens.cells().for_each_tile([&](const Cells& tile, size_t) {
    tile.for_each([&](int64_t, std::string_view token, bool) {
      fuzz::expect(!token.empty() && (options.ascii_only || is_utf8(token)), "a token is UTF-8");
      bytes += token.size();
    });
  });
  fuzz::expect(bytes == tokens.bytes.size, "the lengths add up to the bytes");
  fuzz::expect(is_utf8(pdp::quoted(input)), "a cell in a message is UTF-8");
}
