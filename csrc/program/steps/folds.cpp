// Steps that recognise a training row by its content. pdp/program/steps.py says what each does.
//
// Saved fits hold these hashes, so none of them can change. pdp/analyzers/seen_rows.py fills the
// filter, and pdp/backends/onnx/folds.py repeats all of this.
#include "base/spelling.h"
#include "base/xxh64.h"
#include "kernels/numbers/functions.h"
#include "program/step.h"

namespace pdp {
namespace {

constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
constexpr uint64_t kMissingCell = 0x5851F42D4C957F2D;

// The finaliser of SplitMix64.
PDP_INLINE uint64_t mixed(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

// A fraction counts as its float32, because copies of a table differ in the last digits.
uint64_t hash_number(double value) {
  if (!finite(value)) return kMissingCell;
  value = clipped(value, -0x1p62, 0x1p62);
  if (const int64_t whole = int64_t(value); double(whole) == value) return whole * kOdd;
  value = float(value);
  const int64_t whole = int64_t(value);
  return whole * kOdd + int64_t((value - double(whole)) * 0x1p62);
}

// Cells that a copy through pandas or another format would turn into each other hash alike.
uint64_t hash_text(std::string_view text) {
  constexpr std::string_view kMarkers[] = {"",     "NA",   "N/A", "n/a", "#N/A", "<NA>",
                                           "None", "NULL", "nan", "NaN", "null"};
  text = trimmed(text);
  if (text.size() <= 4 && std::ranges::count(kMarkers, text)) return kMissingCell;
  text = respelled(text).value_or(text);
  uint64_t whole;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), whole);
  return text.size() <= 18 && error == std::errc() && end == text.end() ? whole * kOdd
                                                                        : xxh64(text);
}

template <class Visit>
void for_each_hash(const Column& in, Type type, Visit&& visit) {
  if (type & kText) {
    in.text.for_each([&](int64_t i, std::string_view text, bool) { visit(i, hash_text(text)); });
  } else if (type & kReals) {
    for (int64_t i = 0; i < in.size; ++i) visit(i, hash_number(in.reals[i]));
  } else if (type & kIntegers) {
    for (int64_t i = 0; i < in.size; ++i) visit(i, in.integers[i] * kOdd);
  } else {
    const DateTile& times = *in.times;
    for (int64_t i = 0; i < in.size; ++i) {
      const uint64_t micros = times.utc[i] * uint64_t(1'000'000) + times.nanos[i] / 1000;
      visit(i, times.present[i] ? micros * kOdd : kMissingCell);
    }
  }
}

void row_hash(StepBuilder& b) {
  std::vector<Type> types;
  for (size_t part = 0; part < std::max<size_t>(b.step.inputs.size(), 1); ++part) {
    types.push_back(b.input(part, 0, kFloats).type);
  }
  b.step.type = kIntegers;
  b.step.kernel = [=](const Tile& tile) {
    tile.out().size = tile.rows, tile.out().counts = nullptr;
    auto* const out = reinterpret_cast<uint64_t*>(tile.out().new_integers(tile.rows));
    std::fill_n(out, tile.rows, 0);
    for (size_t part = 0; part < types.size(); ++part) {
      const Column& in = tile.in(part);
      if (types[part] & kList) {
        int64_t row = -1, first = 0, end = 0;
        for_each_hash(in, types[part], [&](int64_t i, uint64_t hash) {
          while (i == end) first = end, end += in.counts[++row];
          out[row] += mixed(hash + uint64_t(i - first + 1));
        });
      } else {
        for_each_hash(in, types[part], [&](int64_t i, uint64_t hash) { out[i] += hash; });
      }
      for (int64_t row = 0; row < tile.rows; ++row) out[row] = mixed(out[row] + kOdd);
    }
  };
}

// Bloom filters, one after another, in which a hash sets eight bits of one word.
struct Filters {
  std::span<const uint64_t> words;
  std::span<const int64_t> sizes;

  template <class Visit>
  void for_each_word(uint64_t hash, Visit&& visit) const {
    uint64_t first = 0;
    for (const uint64_t size : sizes) {
      const uint64_t at = first + (hash & (size - 1));
      require(at < words.size(), "a filter is larger than its words");
      visit(words[at]), first += size;
    }
  }

  bool hold(uint64_t hash) const {
    uint64_t mask = 0;
    for (int shift = 16; shift < 64; shift += 6) mask |= uint64_t(1) << (hash * kOdd >> shift & 63);
    bool found = false;
    for_each_word(hash, [&](uint64_t word) { found |= (word & mask) == mask; });
    return found;
  }
};

bool is_fold(double fold, int64_t folds) {
  return fold >= 0 && fold < double(folds) && fold == std::floor(fold);
}

int64_t given_fold(double fold, int64_t folds, int64_t row) {
  if (is_fold(fold, folds)) return int64_t(fold);
  Spelling room;
  const std::string found(finite(fold) ? spell_real(fold, room) : "missing");
  throw CellError(row, "the fold of a training row must be a whole number from 0 to " +
                           std::to_string(folds - 1) + ", but is " + found +
                           ". Correct it, or set folds=.");
}

void row_fold(StepBuilder& b) {
  b.input(0, kIntegers, kList), b.input(1, kIntegers, kList), b.step.type = kIntegers;
  const bool given = b.step.inputs.size() > 2, search = b.line.flag("search");
  if (given) b.step.subject = b.input(2, kReals, kList).subject;
  const int64_t folds = b.line.integer("folds", 1, 1000);
  const uint64_t seed = b.line.integer("seed");
  const Filters filters{b.line.array<uint64_t>("words"), b.line.array<int64_t>("sizes")};
  b.step.kernel = [=](const Tile& tile) {
    const auto* const hashes = reinterpret_cast<const uint64_t*>(tile.in(0).integers);
    const int64_t* const positions = tile.in(1).integers;
    tile.out().shape_like(tile.in());
    int64_t* const out = tile.out().new_integers(tile.rows);
    const auto recognised = [&](int64_t i) -> int64_t {
      const auto holds = [&](int64_t fold) { return filters.hold(mixed(hashes[i] + fold)); };
      const double own = tile.in(2).reals[i];
      if (is_fold(own, folds) && holds(int64_t(own))) return int64_t(own);
      for (int64_t fold = 0; search && fold < folds; ++fold) {
        if (holds(fold)) return fold;
      }
      return folds;
    };
    for (int64_t i = 0; !given && i < tile.rows; ++i) {
      filters.for_each_word(hashes[i], [](const uint64_t& word) { __builtin_prefetch(&word); });
    }
    for (int64_t i = 0; i < tile.rows; ++i) {
      if (positions[i] < -1) {
        out[i] = folds;
      } else if (given) {
        out[i] = positions[i] < 0 ? recognised(i) : given_fold(tile.in(2).reals[i], folds, i);
      } else {
        const bool trains = positions[i] >= 0 || filters.hold(hashes[i]);
        out[i] = trains ? int64_t((mixed(hashes[i] + seed) >> 32) * folds >> 32) : folds;
      }
    }
  };
}

// Fits of format 1 deal each run of `folds` rows to all folds, starting at a random one.
int64_t fold_at(uint64_t position, uint64_t folds, int64_t seed) {
  const auto run = std::bit_cast<std::array<char, 8>>(position / folds);
  return int64_t((position + xxh64({run.data(), run.size()}, seed) % folds) % folds);
}

void fold(StepBuilder& b) {
  b.input(0, kIntegers, kList), b.step.type = kIntegers;
  const bool given = b.step.inputs.size() > 1;
  if (given) b.step.subject = b.input(1, kReals, kList).subject;
  const int64_t folds = b.line.integer("folds", 1), seed = b.line.integer("seed");
  b.step.kernel = [=](const Tile& tile) {
    const int64_t* const positions = tile.in().integers;
    tile.out().shape_like(tile.in());
    int64_t* const out = tile.out().new_integers(tile.rows);
    for (int64_t i = 0; i < tile.rows; ++i) {
      out[i] = positions[i] < 0 ? folds
               : given          ? given_fold(tile.in(1).reals[i], folds, i)
                                : fold_at(positions[i], folds, seed);
    }
  };
}

const RegisterSteps registered{{"row_hash", row_hash}, {"row_fold", row_fold}, {"fold", fold}};

}  // namespace
}  // namespace pdp
