// Number text, with and without marks, and lists written as text.
#include <cmath>

#include "base/spelling.h"
#include "driver.h"
#include "formats/number_marks.h"
#include "kernels/text/list_text.h"
#include "kernels/time/durations.h"
#include "program/reading.h"

std::vector<std::string> seeds() {
  return {" +12.50 ",
          "-1.5e-308",
          "9223372036854775807",
          "-9223372036854775808.0",
          "True",
          "NaN",
          "-inf",
          "1.234,5",
          "1,234,567.25",
          "\u22121\u00a0234",
          "007",
          "($1,234.50)",
          "8,90 %",
          "-1 days +23:59:59.5",
          "P1W2DT3H4M5.5S",
          "\uff11\uff12",
          "cafe\u0301 ",
          "2024-03-25T10:00:00.5+02:00",
          "123E4567-e89b-12d3-a456-426614174000",
          R"(b'a\x00\n')",
          ".5E+400",
          "a|b, c",
          R"([1, 'a\'b', "\u00e9\ud83d\ude00", None, np.int64(2)])"};
}

void check(std::string_view input) {
  using namespace pdp;
  Spelling room;
  fuzz::expect(std::isfinite(parse_duration(input).value_or(0)), "a duration is finite");
  const auto number = parse_number(input);
  if (number && std::isfinite(*number)) {
    fuzz::expect(parse_number(spell_real(*number, room)) == number,
                 "a number survives its spelling");
    const std::string text(input);
    char* end;
    const double reference = std::strtod(text.c_str(), &end);
    if (end == text.c_str() + text.size()) fuzz::expect(*number == reference, "strtod agrees");
  }
  if (const auto integer = parse_integer(input)) {
    fuzz::expect(number == double(*integer), "an integer is that number");
    fuzz::expect(parse_integer(spell_integer(*integer, room)) == integer, "so does an integer");
  }
  if (const auto text = respelled(input); text && number) {
    fuzz::expect(parse_number(*text) == number, "respelling keeps the value");
  }

  const int32_t offsets[] = {0, int32_t(input.size())};
  for (const char decimal : {'.', ','}) {
    WrittenNumber written;
    const bool fits = written.read(input) && written.fits(decimal);
    try {
      const auto settled = reading::settled_numbers({input, offsets}, decimal, -1, Marks());
      const std::string text(settled.bytes.begin(), settled.bytes.end());
      fuzz::expect(text == input || fits, "only numbers are rewritten");
      if (fits && input.size() < 60 && parse_number(written.plain(decimal))) {
        fuzz::expect(ColumnReading().number(text) == parse_number(written.plain(decimal)),
                     "a settled number can be read on its own");
      }
    } catch (const CellError&) {
      fuzz::expect(!fits, "only a number with the other mark is refused");
    }
  }

  std::string tidy, first, second;
  const std::string_view key = tidied(input, tidy);
  for (int kind = KeyForm::kTruth; kind <= KeyForm::kUuid; ++kind) {
    const KeyForm form{KeyForm::Kind(kind), "t", "f", "+01:00", ',', ' ', 3, 1};
    const std::string_view once = form.respelled(key, first);
    fuzz::expect(form.respelled(once, second) == once, "a key in its form stays as it is");
  }
  fuzz::Exact(KeyForm{KeyForm::kBytes}.respelled(input, first));

  for (const char* separator : {"", "|", ", "}) {
    split_list(input, separator, [](auto item) { fuzz::Exact(item.value_or("")); });
  }
}
