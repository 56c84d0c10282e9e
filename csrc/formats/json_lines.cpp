#include <algorithm>
#include <charconv>

#include "formats/records.h"
#include "kernels/text/unicode.h"

namespace pdp::reading {
namespace {

struct Value {
  std::string_view text;  // A string without its quotes, anything else as written.
  uint8_t kind = 0;
  bool escaped = false;
};

bool read_hex(std::string_view text, uint32_t& code) {
  return text.size() >= 4 &&
         std::from_chars(text.data(), text.data() + 4, code, 16).ptr == text.data() + 4;
}

constexpr const char* kTooDeep = "values are nested more than 256 deep, the limit";

// Takes apart one line. Each step returns false at a fault, and leaves `rest` there.
struct Parser {
  std::string_view rest;
  const char* problem = "this is not valid JSON";

  char peek() {
    while (!rest.empty() && (rest[0] == ' ' || rest[0] == '\t')) rest.remove_prefix(1);
    return rest.empty() ? '\n' : rest[0];
  }

  bool take(char c) { return peek() == c && (rest.remove_prefix(1), true); }

  bool word(std::string_view text) {
    return rest.starts_with(text) && (rest.remove_prefix(text.size()), true);
  }

  bool string(Value& value) {
    if (peek() != '"') return false;
    value = {.text = {}, .kind = kText};
    for (size_t at = 1; at < rest.size(); ++at) {
      if (rest[at] == '"') {
        value.text = rest.substr(1, at - 1);
        rest.remove_prefix(at + 1);
        return true;
      }
      if (rest[at] != '\\') continue;
      value.escaped = true;
      uint32_t code;
      if (++at == rest.size()) break;
      if (rest[at] == 'u' ? !read_hex(rest.substr(at + 1), code)
                          : std::string_view("\"\\/bfnrt").find(rest[at]) == rest.npos) {
        return problem = "a string has a bad escape", false;
      }
    }
    return problem = "a string is not closed", false;
  }

  size_t digits() {
    size_t count = 0;
    while (count < rest.size() && rest[count] >= '0' && rest[count] <= '9') ++count;
    return rest.remove_prefix(count), count;
  }

  bool number(uint8_t& kind) {
    word("-");
    if (word("Infinity")) return kind = kReal, true;
    const bool zero = rest.starts_with('0');
    const size_t count = digits();
    if (count == 0 || (zero && count > 1)) return false;
    kind = count > 15 ? kLongInteger : kInteger;
    if (word(".") && (kind = kReal, !digits())) return false;
    if (word("e") || word("E")) return kind = kReal, word("-") || word("+"), digits();
    return true;
  }

  // Calls `each` for every member of the object or array whose opening bracket has been taken.
  template <class Each>
  bool members(char close, Each each) {
    if (take(close)) return true;
    do {
      if (!each()) return false;
    } while (take(','));
    return take(close);
  }

  bool value(Value& out, int depth) {
    const char first = peek();
    if (first == '"') return string(out);
    const std::string_view from = rest;
    out = {};
    if (first == '[' || first == '{') {
      if (depth == kDeepestJson) {
        return problem = kTooDeep, false;
      }
      rest.remove_prefix(1);
      Value inner;
      const auto member = [&] {
        return (first == '[' || (string(inner) && take(':'))) && value(inner, depth + 1);
      };
      if (!members(first == '[' ? ']' : '}', member)) return false;
      out.kind = first == '[' ? kList : kText;
    } else if (first == 't' || first == 'f') {
      if (!word("true") && !word("false")) return false;
      out.kind = kBoolean;
    } else if (first == 'n' || first == 'N') {
      return word("null") || word("NaN");  // Python writes NaN and Infinity.
    } else if (!number(out.kind)) {
      return false;
    }
    out.text = from.substr(0, from.size() - rest.size());
    return true;
  }
};

// Appends a string whose escapes are known to be well formed.
template <class Bytes>
void unescape(std::string_view text, Bytes& out) {
  for (size_t at; (at = text.find('\\')) != text.npos;) {
    out.insert(out.end(), text.begin(), text.begin() + at);
    const char kind = text[at + 1];
    text.remove_prefix(at + 2);
    uint32_t code = 0, low = 0;
    if (kind != 'u') {
      out.push_back("\"\\/\b\f\n\r\t"[std::string_view("\"\\/bfnrt").find(kind)]);
      continue;
    }
    read_hex(text, code), text.remove_prefix(4);
    if (code >> 10 == 0x36 && text.starts_with("\\u") && read_hex(text.substr(2), low) &&
        low >> 10 == 0x37) {
      code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF)), text.remove_prefix(6);
    } else if (code >> 11 == 0x1B) {
      code = 0xFFFD;  // Half a pair, as left by cutting a text in JavaScript.
    }
    char bytes[4];
    out.insert(out.end(), bytes, unicode::encode(code, bytes));
  }
  out.insert(out.end(), text.begin(), text.end());
}

void add_item(const Value& value, Records::Column& column) {
  value.escaped ? unescape(value.text, column.items.bytes) : column.items.append(value.text);
  column.finish(value.kind == kList ? uint8_t(kText) : value.kind);
}

void add_value(const Value& value, Records::Column& column) {
  if (!value.kind) return;
  const size_t before = column.valid.size();
  if (value.kind == kList) {
    column.kinds |= kList;
    Parser parser{value.text.substr(1)};
    Value item;
    parser.members(']', [&] { return parser.value(item, 0) && (add_item(item, column), true); });
  } else {
    add_item(value, column);
  }
  column.lengths.push_back(int32_t(column.valid.size() - before));
}

}  // namespace

void read_json_lines(std::string_view text, bool skip_bad, Records& records) {
  std::vector<std::pair<Records::Key*, Value>> members;
  std::string unescaped;
  // Each search goes on from the last, so that either kind of line end takes linear time.
  size_t feed = text.find('\n'), carriage = text.find('\r');
  for (size_t begin = 0, end; begin < text.size(); begin = end + 1) {
    if (feed < begin) feed = text.find('\n', begin);
    if (carriage < begin) carriage = text.find('\r', begin);
    end = std::min({feed, carriage, text.size()});
    if (end - begin > kLongestRow) fail_at(begin, "the row is longer than 64 MiB, the limit", true);
    Parser parser{text.substr(begin, end - begin)};
    if (parser.peek() == '\n') continue;

    records.attempt(begin);
    members.clear();
    const auto member = [&] {
      Value name, value;
      if (!parser.string(name) || !parser.take(':')) return false;
      if (name.escaped) unescaped.clear(), unescape(name.text, unescaped), name.text = unescaped;
      Records::Key* key = records.meet(name.text);
      if (!key) return parser.problem = "a key comes twice in one object", false;
      return parser.value(value, 1) && (members.emplace_back(key, value), true);
    };
    const bool object = parser.take('{');
    if (object && parser.members('}', member) && parser.peek() == '\n') {
      for (const auto& [key, value] : members) {
        records.list(*key);
        if (key->column) add_value(value, *key->column);
      }
      records.commit();
    } else if (skip_bad) {
      ++records.skipped;
    } else {
      fail_at(begin,
              std::string(object ? parser.problem : "this is not a JSON object") + ", at " +
                  (parser.rest.empty() ? "the end of the line" : pdp::quoted(parser.rest)) +
                  ". JSON Lines has one whole object on each line",
              parser.problem == kTooDeep);
    }
  }
}

}  // namespace pdp::reading
