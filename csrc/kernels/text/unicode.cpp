#include "kernels/text/unicode.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

namespace pdp::unicode {
namespace {

struct Run {
  char32_t code;
  uint8_t flags, combining;
};
struct LowerCase {
  char32_t code, lower;
};
struct CaseChange {
  char32_t code, to[3];
};
struct Decomposition {
  char32_t code, first, second;
};
struct Composition {
  char32_t first, second, code;
};

#include "kernels/text/case_tables.inc"
#include "kernels/text/unicode_tables.inc"

constexpr char32_t kReplacement = 0xFFFD, kCapitalSigma = 0x3A3, kFinalSigma = 0x3C2;
// The only mark that has a capital.
constexpr char32_t kIotaBelow = 0x345;

struct Character {
  char32_t lower;
  int16_t decomposition;  // its index, or -1
  uint8_t flags, combining;
};

Character search(char32_t code) {
  const Run& run = std::ranges::upper_bound(kRuns, code, {}, &Run::code)[-1];
  const auto* lower = std::ranges::lower_bound(kLowerCases, code, {}, &LowerCase::code);
  const auto* parts = std::ranges::lower_bound(kDecompositions, code, {}, &Decomposition::code);
  const bool splits = parts != std::end(kDecompositions) && parts->code == code;
  return {lower != std::end(kLowerCases) && lower->code == code ? lower->lower : code,
          int16_t(splits ? parts - kDecompositions : -1), run.flags, run.combining};
}

// The first plane is searched once and for all.
Character describe(char32_t code) {
  static const std::vector<Character> plane = [] {
    std::vector<Character> all(0x10000);
    for (char32_t i = 0; i < all.size(); ++i) all[i] = search(i);
    return all;
  }();
  return code < 0x10000 ? plane[code] : search(code);
}

char32_t decode(const uint8_t*& at, const uint8_t* end) {
  const uint8_t lead = *at++;
  if (lead < 0x80) return lead;
  const int tails = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
  if (lead < 0xC2 || lead > 0xF4 || end - at < tails) return kReplacement;
  char32_t code = lead & (0x3F >> tails);
  for (int i = 0; i < tails; ++i) {
    if (starts_character(char(at[i]))) return kReplacement;
    code = code << 6 | (at[i] & 0x3F);
  }
  constexpr char32_t kLeast[] = {0, 0x80, 0x800, 0x10000};
  if (code < kLeast[tails] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
    return kReplacement;
  }
  at += tails;
  return code;
}

// Returns whether any of the parts may need reordering or composing.
bool decompose(char32_t code, std::u32string& out) {
  const Character found = describe(code);
  if (found.decomposition < 0) {
    out.push_back(code);
    return found.combining != 0 || (found.flags & kComposes);
  }
  const Decomposition& parts = kDecompositions[found.decomposition];
  decompose(parts.first, out);
  if (parts.second) decompose(parts.second, out);
  return true;
}

// Whether the nearest character in the range, ignoring marks and apostrophes, has a case.
template <class Iterator>
bool meets_cased(Iterator at, Iterator end) {
  at = std::find_if(at, end, [](char32_t code) { return !(flags_of(code) & kCaseIgnorable); });
  return at != end && (flags_of(*at) & kCased);
}

bool ends_word_as_sigma(std::u32string& text, std::u32string::iterator at) {
  return *at == kCapitalSigma && meets_cased(std::make_reverse_iterator(at), text.rend()) &&
         !meets_cased(at + 1, text.end());
}

void lower(std::u32string& text) {
  for (auto at = text.begin(); at != text.end(); ++at) {
    *at = ends_word_as_sigma(text, at) ? kFinalSigma : describe(*at).lower;
  }
}

uint8_t combining(char32_t code) { return describe(code).combining; }

// Diacritics, and the vowel points of Hebrew and Arabic. The other classes hold marks that make
// another letter, such as the voicing of kana and the vowels of Thai.
bool is_accent(char32_t code) {
  const uint8_t place = combining(code);
  return place >= 200 || (place >= 10 && place <= 36);
}

void order_marks(std::u32string& text) {
  for (auto at = text.begin(); at != text.end();) {
    at = std::find_if(at, text.end(), combining);
    const auto end = std::find_if_not(at, text.end(), combining);
    if (end - at > 1) std::ranges::stable_sort(at, end, {}, combining);
    at = end;
  }
}

// The character that two make together, or 0.
char32_t composite(char32_t first, char32_t second) {
  constexpr char32_t kSyllable = 0xAC00, kLead = 0x1100, kVowel = 0x1161, kTail = 0x11A7;
  constexpr char32_t kLeads = 19, kVowels = 21, kTails = 28;
  if (first - kLead < kLeads && second - kVowel < kVowels) {
    return kSyllable + ((first - kLead) * kVowels + (second - kVowel)) * kTails;
  }
  if (first - kSyllable < kLeads * kVowels * kTails && (first - kSyllable) % kTails == 0 &&
      second - kTail - 1 < kTails - 1) {
    return first + (second - kTail);
  }
  const auto parts = [](const Composition& c) { return std::pair(c.first, c.second); };
  const std::pair wanted(first, second);
  const auto* found = std::ranges::lower_bound(kCompositions, wanted, {}, parts);
  return found != std::end(kCompositions) && parts(*found) == wanted ? found->code : 0;
}

void compose(std::u32string& text) {
  size_t size = 0;
  char32_t* starter = nullptr;
  int blocking = -1;  // the class of the last mark that stayed after the starter
  for (const char32_t code : text) {
    const Character found = describe(code);
    if (starter && (found.flags & kComposes) && blocking < found.combining) {
      if (const char32_t joined = composite(*starter, code)) {
        *starter = joined;
        continue;
      }
    }
    blocking = found.combining ? found.combining : -1;
    if (!found.combining) starter = &text[size];
    text[size++] = code;
  }
  text.resize(size);
}

}  // namespace

uint8_t flags_of(char32_t code) { return describe(code).flags; }

char32_t take_first(std::string_view& text) {
  const auto *const start = reinterpret_cast<const uint8_t*>(text.data()), *at = start;
  const char32_t code = decode(at, start + text.size());
  return text.remove_prefix(at - start), code;
}

void change_case(std::string_view text, bool upper, std::string& out) {
  thread_local std::u32string codes;
  for (codes.clear(); !text.empty();) codes.push_back(take_first(text));
  const auto changes = upper ? std::span<const CaseChange>(kToUpper) : kToLower;
  out.clear();
  for (auto at = codes.begin(); at != codes.end(); ++at) {
    CaseChange change{*at, {*at}};
    if (!upper && ends_word_as_sigma(codes, at)) {
      change.to[0] = kFinalSigma;
    } else if (flags_of(*at) & kCased || *at == kIotaBelow) {
      const auto found = std::ranges::lower_bound(changes, *at, {}, &CaseChange::code);
      if (found != changes.end() && found->code == *at) change = *found;
    }
    char bytes[12], *end = encode(change.to[0], bytes);
    for (int i = 1; i < 3 && change.to[i]; ++i) end = encode(change.to[i], end);
    out.append(bytes, end);
  }
}

bool is_normal(std::string_view text) {
  const auto* at = reinterpret_cast<const uint8_t*>(text.data());
  for (const uint8_t* const end = at + text.size(); at != end;) {
    // Combining marks start at U+0300, whose first byte is this.
    if (*at < 0xCC && ++at) continue;
    const char32_t code = decode(at, end);
    const Character found = describe(code);
    if (found.combining || (found.flags & kComposes)) return false;
    if (found.decomposition < 0) continue;
    const Decomposition& parts = kDecompositions[found.decomposition];
    if (composite(parts.first, parts.second) != code) return false;
  }
  return true;
}

bool is_text(std::string_view bytes) {
  const auto* at = reinterpret_cast<const uint8_t*>(bytes.data());
  for (const uint8_t* const end = at + bytes.size(); at != end;) {
    const uint8_t* const start = at;
    const char32_t code = decode(at, end);
    if (code < '\t' || (code > '\r' && code < ' ') || (code == kReplacement && at - start == 1))
      return false;
  }
  return true;
}

void normalize(std::string_view text, bool lowercase, bool strip_accents, std::u32string& out) {
  out.clear();
  bool has_marks = false;
  const auto* at = reinterpret_cast<const uint8_t*>(text.data());
  for (const uint8_t* const end = at + text.size(); at != end;) {
    has_marks |= decompose(decode(at, end), out);
  }
  if (has_marks) order_marks(out);
  if (lowercase) lower(out);
  if (!has_marks) return;
  if (strip_accents) std::erase_if(out, is_accent);
  compose(out);
}

}  // namespace pdp::unicode
