// Reductions that find how a column spells its cells. pdp/analyzers/readings.py draws conclusions.
//
// A survey is the least and the greatest value that each of its facts took, so surveys merge.
#include <array>

#include "base/spelling.h"
#include "kernels/cells/glances.h"
#include "kernels/time/durations.h"
#include "program/step.h"

namespace pdp {
namespace {

// pdp/analyzers/surveys.py lists these in the same order, and says what each is.
// clang-format off
enum Fact {
  kKind, kMarker, kNotTruth, kFamily, kYes, kNo, kMark, kWidth, kPaddedWidth, kDecimals,
  kPaddedDecimals, kZeroDecimals, kTiny, kExponent, kSeparator, kZone, kUpper,
  kUnit, kOtherWord, kTruthWord, kBracketed, kFortran, kDotsGroup, kStyles
};
// clang-format on
constexpr int kFacts = kStyles + int(NumberStyle::kNeutral) + 1;

struct Survey : Partial {
  Survey() { ranges.fill({INT64_MAX, INT64_MIN}); }

  void see(int fact, int64_t value = 1) {
    ranges[fact] = {std::min(ranges[fact][0], value), std::max(ranges[fact][1], value)};
  }
  // Of up to seven bytes.
  void see(int fact, std::string_view text) {
    int64_t bytes = 0;
    text.copy(reinterpret_cast<char*>(&bytes), 7), see(fact, bytes);
  }
  std::string_view text(int fact) const { return reinterpret_cast<const char*>(&ranges[fact][0]); }
  bool has(int fact) const { return ranges[fact][0] <= ranges[fact][1]; }

  std::array<std::array<int64_t, 2>, kFacts> ranges;
};

void see_number(std::string_view cell, Survey& survey) {
  using enum NumberStyle;
  if (const auto plain = Decimal::of(cell)) {
    const bool ambiguous = plain->is_ambiguous();
    const NumberStyle dot = ambiguous ? kOneDot : kPoint, comma = ambiguous ? kOneComma : kComma;
    survey.see(kStyles + int(!plain->mark ? kPlain : plain->mark == '.' ? dot : comma));
  } else if (is_marker(cell)) {
    return;
  } else if (WrittenNumber number; number.read(cell)) {
    const NumberStyle style = number.style();
    survey.see(number.bracketed && style == kPlain && number.unit.empty() ? kBracketed
                                                                          : kStyles + int(style));
    if (!number.unit.empty()) survey.see(kUnit, number.unit);
    if (number.fortran) survey.see(kFortran);
    if (style == kComma && number.has('.')) survey.see(kDotsGroup);
  } else if (parse_duration(cell = unpadded(cell))) {
    survey.see(kUnit, kDurationUnit);
  } else if (!parse_number(cell)) {
    survey.see(Truth::of(cell) ? kTruthWord : kOtherWord);
  }
}

void see_numbers(const Cells& cells, Survey& survey) {
  // Plain numbers add nothing to what earlier ones have shown.
  const auto seen = [&](NumberStyle style) { return survey.has(kStyles + int(style)); };
  const char mark = seen(NumberStyle::kPoint) ? '.' : seen(NumberStyle::kComma) ? ',' : '-';
  if ((mark != '-' || seen(NumberStyle::kPlain)) && only_plain_numbers(cells, mark) &&
      (mark != ',' || seen(NumberStyle::kOneComma) || !has_three_decimals(cells, ','))) {
    return;
  }
  cells.for_each([&](int64_t, std::string_view cell, bool present) {
    if (present) see_number(cell, survey);
  });
}

void see_fraction(std::string_view fraction, Survey& survey) {
  survey.see(kDecimals, fraction.size());
  if (!fraction.ends_with('0')) return;
  const bool zero = fraction.find_first_not_of('0') == fraction.npos;
  survey.see(zero ? kZeroDecimals : kPaddedDecimals, fraction.size());
}

KeyForm::Kind see_key(std::string_view cell, Survey& survey) {
  if (const auto number = Decimal::of(cell)) {
    if (number->mark) survey.see(kMark, number->mark);
    if (number->has_leading_zero()) survey.see(kPaddedWidth, number->whole.size());
    if (number->is_tiny()) survey.see(kTiny);
    return survey.see(kWidth, number->whole.size()), see_fraction(number->fraction, survey),
           KeyForm::kNumber;
  }
  if (const auto time = IsoTime::of(cell)) {
    survey.see(kSeparator, time->separator), survey.see(kZone, time->zone);
    return see_fraction(time->fraction, survey), KeyForm::kTime;
  }
  if (is_uuid(cell)) {
    if (cell.find_first_of("abcdef") != cell.npos) survey.see(kUpper, 0);
    if (cell.find_first_of("ABCDEF") != cell.npos) survey.see(kUpper, 1);
    return KeyForm::kUuid;
  }
  const size_t letter = std::min(cell.find("e-"), cell.find("e+"));
  if (letter != cell.npos && Decimal::of(cell.substr(0, letter)) && parse_number(cell)) {
    const KeyForm python{.kind = KeyForm::kNumber, .yes{}, .no{}, .zone{}, .exponent = true};
    std::string room;
    return survey.see(kExponent, python.respelled(cell, room) == cell), KeyForm::kNumber;
  }
  return Truth::of(cell) ? KeyForm::kTruth : KeyForm::kText;
}

void see_keys(const Cells& cells, Survey& survey) {
  const int64_t& least = survey.ranges[kKind][0];
  if (least == KeyForm::kText) return;
  // Most columns that are not text hold whole numbers or truth values.
  if (!survey.has(kNotTruth)) {
    if (survey.has(kYes) && survey.has(kNo) &&
        only_words(cells, survey.text(kYes), survey.text(kNo)))
      return;
  } else if (const Glance glance(cells);
             glance.only_digits && glance.shortest > 0 && glance.bytes > 0) {
    cells.for_each([&](int64_t, std::string_view cell, bool) {
      if (cell.size() > 1 && cell[0] == '0') survey.see(kPaddedWidth, cell.size());
    });
    survey.see(kKind, KeyForm::kNumber), survey.see(kDecimals, 0);
    return survey.see(kWidth, int64_t(glance.shortest));
  }
  cells.for_each([&](int64_t, std::string_view cell, bool present) {
    if (!present || least == KeyForm::kText) return;
    if (cell.empty() || cell[0] > '9' || cell[0] < '0') {
      if (is_marker(cell)) return survey.see(kMarker);
    }
    if (!survey.has(kNotTruth)) {
      const auto truth = cell.size() < 8 ? Truth::of(cell) : std::nullopt;
      truth ? (survey.see(kFamily, truth->family), survey.see(truth->value ? kYes : kNo, cell))
            : survey.see(kNotTruth);
    }
    survey.see(kKind, see_key(cell, survey));
  });
}

template <void (*see)(const Cells&, Survey&)>
void survey(StepBuilder& b) {
  b.input(0, kText);
  b.step.kernel = [](const Tile& tile) { see(tile.in().text, tile.partial<Survey>()); };
  b.step.reduce = [output = b.reduced_output(1)](Partials partials, Array* outputs) {
    Survey total;
    for_each_partial<Survey>(partials, [&](const Survey& own) {
      for (int fact = 0; fact < kFacts; ++fact) {
        if (own.has(fact))
          total.see(fact, own.ranges[fact][0]), total.see(fact, own.ranges[fact][1]);
      }
    });
    outputs[output] = Array(Dtype::kInt64, {2, {kFacts, 2}});
    std::memcpy(outputs[output].data<char>(), &total.ranges, sizeof(total.ranges));
  };
}

const RegisterSteps registered{{"survey_numbers", survey<see_numbers>},
                               {"survey_keys", survey<see_keys>}};

}  // namespace
}  // namespace pdp
