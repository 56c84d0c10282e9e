#include "records.h"

std::vector<std::string> seeds() {
  return {
      R"({"a": [{"b": 1}, null, {"b": [2], "b": 3}], "b": {"a": {"b": {"list": [{"item": 1}]}}}})",
      R"({"a": -1.5e+3, "b": "x\n\u00e9\ud83d\ude00\\"})"
      "\n"
      R"({"b": null, "a": 12345678901234567890})",
      R"({"\u0061": [1, "\ud800", [true, {"k": {}}], null], "c": {"d": [NaN, -Infinity]}})"
      "\r\n \n{}\r"};
}

void check(std::string_view input) {
  check_records(input, pdp::reading::read_json_lines);
  std::string lines(input.size(), 0);
  pdp::reading::json_as_lines(input, lines.data());
  check_records(fuzz::Exact(lines).text, pdp::reading::read_json_lines);
}
