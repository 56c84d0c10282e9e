// Number text, with and without marks, and lists written as text.
#include <cmath>

#include "base/spelling.h"
#include "driver.h"
#include "formats/number_marks.h"
#include "kernels/text/list_text.h"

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
          ".5E+400",
          "a|b, c",
          R"([1, 'a\'b', "\u00e9\ud83d\ude00", None, np.int64(2)])"};
}

void check(std::string_view input) {
  using namespace pdp;
  Spelling room;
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
  const reading::Form form = reading::form_of(input);
  for (const char decimal : {'.', ','}) {
    try {
      const auto plain = reading::plain_numbers({input, offsets}, decimal, -1);
      const std::string text(plain.bytes.begin(), plain.bytes.end());
      char* end;
      std::strtod(text.c_str(), &end);
      fuzz::expect(text == input || (form > reading::kPlain && *end == 0),
                   "only numbers are rewritten, and into numbers");
    } catch (const CellError&) {
      fuzz::expect(decimal == ',', "only decimal commas can conflict");
    }
  }

  for (const char* separator : {"", "|", ", "}) {
    split_list(input, separator, [](auto item) { fuzz::Exact(item.value_or("")); });
  }
}
