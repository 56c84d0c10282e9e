// The operators that programs exported in format 1 call. Each translates its arguments into steps
// and runs the interpreter. Their schemas and the layouts of their plans can never change.
#include <charconv>
#include <numeric>

#include "bindings/program.h"
#include "kernels/numbers/functions.h"
#include "kernels/time/dates.h"

namespace pdp {
namespace {

using Tensors = std::vector<Tensor>;
using Sizes = std::vector<int64_t>;
using Pair = std::tuple<Tensor, Tensor>;

// Writes a description. A line is given in pieces, which are text or numbers.
class Writer {
 public:
  // Returns the step's number.
  template <class... Pieces>
  int64_t step(const Pieces&... pieces) {
    return text_ += join(pieces..., "\n"), steps_++;
  }
  template <class... Pieces>
  int64_t map(const char* name, int64_t input, const Pieces&... pieces) {
    return step(name, " in=", input, " ", pieces...);
  }
  int64_t read(const char* form, int64_t tensor, int64_t index) {
    return step("read form=", form, " tensor=", tensor, " index=", index, " subject=Input%20",
                index);
  }
  void output(const char* dtype, const char* layout, int64_t size) {
    text_ += join("output dtype=", dtype, " layout=", layout, " shape=", size, "\n");
  }
  // `count` elements of a constant, from `first` on, as an argument.
  std::string array(const Tensor& tensor, int64_t first, int64_t count, int64_t size) {
    require(first >= 0 && count >= 0 && (first | count) >> 40 == 0, "a plan is out of range");
    constants_.push_back(tensor);
    return join(int64_t(constants_.size()) - 1, ":", first * size, ":", count * size);
  }
  Tensors run(const Tensors& inputs) const { return run_program(text_, constants_, inputs); }

  template <class... Pieces>
  static std::string join(const Pieces&... pieces) {
    std::string text;
    const auto add = [&](const auto& piece) {
      if constexpr (std::is_arithmetic_v<std::decay_t<decltype(piece)>>) {
        char room[32];
        text.append(room, std::to_chars(room, std::end(room), +piece).ptr);
      } else {
        text += piece;
      }
    };
    return (add(pieces), ...), text;
  }

 private:
  std::string text_;
  Tensors constants_;
  int64_t steps_ = 0;
};

template <class Row, class T>
std::vector<Row> rows_of(const Tensor& tensor) {
  const Input<T> plan(tensor, 2, "plan");
  const auto rows = rows_as<Row>(plan, "a plan has the wrong number of columns");
  return {rows.begin(), rows.end()};
}

template <class Names>
std::string_view name_of(const Names& names, double code) {
  require(code >= 0 && code < double(std::size(names)), "a plan holds an unknown code");
  return names[size_t(code)];
}

int64_t whole(double value) {
  return require(value >= 0 && value < 0x1p40, "a plan is out of range"), int64_t(value);
}

int64_t total(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t(0),
                         [](int64_t sum, int64_t size) { return sum + whole(double(size)); });
}

int64_t arithmetic(Writer& w, const char* function, int64_t x, double right) {
  return w.map("binary", x, "function=", function, " right=", right);
}

int64_t box_cox(Writer& w, int64_t log, double power) {
  if (power == 0) return log;
  const int64_t raised = w.map("unary", arithmetic(w, "multiply", log, power), "function=expm1");
  return arithmetic(w, "divide", raised, power);
}

int64_t transformed(Writer& w, int64_t x, std::string_view name, double power) {
  const auto within = [&](double low, double high) {
    return w.map("check", x, "low=", low, " high=", high,
                 " problem={}%20is%20outside%20the%20range%20of%20the%20transform.");
  };
  if (name == "log" || name == "box_cox") {
    const int64_t log = w.map("unary", within(0x1p-1074, HUGE_VAL), "function=log");
    return box_cox(w, log, name == "log" ? 0 : power);
  }
  if (name == "logit") {
    const int64_t share = w.map("clip", within(0, 1), "low=1e-7 high=", 1 - 1e-7);
    const int64_t rest = w.map("binary", share, "function=subtract left=1");
    return w.map("unary", w.step("binary function=divide in=", share, ",", rest), "function=log");
  }
  if (name != "yeo_johnson") {
    return w.map("unary", name == "sqrt" ? within(0, HUGE_VAL) : x, "function=", name);
  }
  const int64_t log = w.map("unary", x, "function=signed_log1p");
  const auto side = [&](int64_t log, double power) {
    return box_cox(w, w.map("clip", log, "low=0 high=inf"), power);
  };
  const int64_t above = side(log, power),
                below = side(arithmetic(w, "multiply", log, -1), 2 - power);
  return w.step("binary function=subtract in=", above, ",", below);
}

Tensor transform_numbers(const Tensor& values, const Tensor& plan, const Tensor& knots,
                         int64_t width) {
  struct Row {
    double impute, transform, power, first_knot, knots, center, divisor, low, high, period,
        indicator;
  };
  constexpr std::string_view kTransforms[] = {
      "",        "log",   "signed_log1p", "sqrt",        "cbrt",
      "arcsinh", "logit", "box_cox",      "yeo_johnson", "normal_quantile"};
  Writer w;
  w.output("float32", "rows", width);
  int64_t index = 0, offset = 0;
  const auto write = [&](int64_t x) { w.map("write", x, "output=0 offset=", offset++); };
  for (const Row& row : rows_of<Row, double>(plan)) {
    const int64_t raw = w.read("number", 0, index++);
    int64_t x = w.map("fill_missing", raw, "value=", row.impute);
    if (row.knots)
      x = w.map("interpolate", x,
                "knots=", w.array(knots, whole(row.first_knot), whole(row.knots), 8));
    if (row.transform) x = transformed(w, x, name_of(kTransforms, row.transform), row.power);
    x = arithmetic(w, "divide", arithmetic(w, "subtract", x, row.center), row.divisor);
    write(w.map("clip", x, "low=", row.low, " high=", row.high));
    if (row.period) {
      const int64_t turns =
          arithmetic(w, "divide", arithmetic(w, "fmod", raw, row.period), row.period);
      const int64_t angle = arithmetic(w, "multiply", turns, 2 * std::numbers::pi);
      write(w.map("unary", angle, "function=sin")), write(w.map("unary", angle, "function=cos"));
    }
    if (row.indicator) write(w.map("is_missing", raw));
  }
  return w.run({values})[0];
}

Tensor bucketize(const Tensor& values, const Tensor& edges, const Tensor& offsets) {
  const Input<int64_t> ends(offsets, 1, "offsets");
  Writer w;
  w.output("int64", "rows", ends.shape(0) - 1);
  for (int64_t i = 0; i + 1 < ends.shape(0); ++i) {
    const std::string own =
        w.array(edges, ends[i], whole(double(ends[i + 1]) - double(ends[i])), 8);
    w.map("write", w.map("bucketize", w.read("number", 0, i), "first_id=3 edges=", own),
          "output=0 offset=", i);
  }
  return w.run({values})[0];
}

// Returns which cells are present.
Tensor check_exact(const Tensor& values, const Tensor& integers, const Tensor& rules) {
  struct Rule {
    int64_t may_lack, whole;
  };
  Writer w;
  int64_t index = 0;
  for (const Rule& rule : rows_of<Rule, int64_t>(rules)) {
    const int64_t x =
        w.map("check", w.read("exact", 0, index++), "low=-inf high=inf required=", !rule.may_lack,
              " problem={}%20is%20missing%20or%20infinite.");
    if (rule.whole) w.map("to_integer", x, "fill=0");
  }
  w.run({values, integers});
  const Input<double> numbers(values, 2, "values");
  const Output<bool> present({numbers.shape(0), numbers.shape(1)});
  std::ranges::transform(numbers, present.begin(), finite);
  return present.tensor;
}

// The arguments of a lookup in each table.
std::vector<std::string> tables_of(Writer& w, const Tensor& plan, const Tensor& slots,
                                   const Tensor& key_data, const Tensor& key_offsets) {
  struct Row {
    int64_t first_slot, slots, first_key, keys, unknown_buckets, seed, respell;
  };
  std::vector<std::string> tables;
  for (const Row& row : rows_of<Row, int64_t>(plan)) {
    const std::string own_slots = w.array(slots, row.first_slot, row.slots, 16);
    const std::string data = w.array(key_data, 0, key_data.numel(), 1);
    const std::string offsets = w.array(key_offsets, row.first_key, whole(double(row.keys) + 1), 8);
    tables.push_back(w.join("slots=", own_slots, " key_data=", data, " key_offsets=", offsets,
                            " unknown_buckets=", row.unknown_buckets, " seed=", row.seed,
                            " respell=", row.respell));
  }
  return tables;
}

Tensor lookup(const Tensor& data, const Tensor& lengths, const Tensor& plan, const Tensor& slots,
              const Tensor& key_data, const Tensor& key_offsets) {
  Writer w;
  int64_t index = 0;
  for (const std::string& table : tables_of(w, plan, slots, key_data, key_offsets)) {
    w.map("write", w.map("lookup", w.read("text", 0, index), table), "output=0 offset=", index);
    ++index;
  }
  w.output("int64", "rows", index);
  return w.run({data, lengths})[0];
}

Tensor lookup_lists(const Tensor& counts, const Tensor& data, const Tensor& lengths,
                    const Tensor& plan, const Tensor& slots, const Tensor& key_data,
                    const Tensor& key_offsets) {
  Writer w;
  w.output("int64", "ragged", 0);
  int64_t index = 0;
  for (const std::string& table : tables_of(w, plan, slots, key_data, key_offsets)) {
    w.map("append", w.map("lookup", w.read("text_list", 0, index++), table),
          "output=0 part=integers");
  }
  return w.run({counts, data, lengths})[0];
}

// Writes the ids of list `index` to output 0, and their counts to output 1.
void write_list(Writer& w, int64_t list, int64_t index) {
  w.map("append", list, "output=0 part=integers");
  w.map("store", list, "output=1 part=counts index=", index);
}

Writer list_writer(size_t lists) {
  Writer w;
  return w.output("int64", "ragged", 0), w.output("int32", "columns", int64_t(lists)), w;
}

// Returns the new counts, and the index of each item that is kept.
Pair trim_lists(const Tensor& counts, const Tensor& items, Sizes limits) {
  const Output<int64_t> indexes({items.numel()});
  std::iota(indexes.begin(), indexes.end(), 0);
  Writer w = list_writer(limits.size());
  for (size_t i = 0; i < limits.size(); ++i) {
    const int64_t list = w.read("id_list", 0, i);
    write_list(w, limits[i] ? w.map("trim", list, "limit=", limits[i]) : list, i);
  }
  const Tensors out = w.run({counts, indexes.tensor});
  return {out[1], out[0]};
}

Tensor align_weights(const Tensor& counts, const Tensor& items, const Tensor& weight_counts,
                     const Tensor& weights, Sizes sources) {
  Writer w;
  w.output("float32", "ragged", 0);
  for (size_t i = 0; i < sources.size(); ++i) {
    int64_t list = w.read("id_list", 0, i);
    if (sources[i] >= 0) {
      list = w.step("weigh in=", list, ",",
                    w.map("fill_missing", w.read("number_list", 2, sources[i]), "value=0"));
    }
    w.map("append", list, "output=0 part=weights");
  }
  return w.run({counts, items, weight_counts, weights})[0];
}

Tensor stack_lists(const Tensor& counts, const Tensor& values, Sizes sizes) {
  Writer w;
  w.output("float32", "rows", total(sizes));
  for (size_t i = 0, offset = 0; i < sizes.size(); offset += sizes[i++]) {
    w.map("to_vector", w.map("fill_missing", w.read("number_list", 0, i), "value=0"),
          "output=0 width=", sizes[i], " offset=", offset);
  }
  return w.run({counts, values})[0];
}

Tensor multi_hot(const Tensor& counts, const Tensor& ids, std::optional<Tensor> weights,
                 Sizes widths, int64_t first_id) {
  Writer w;
  w.output("float32", "rows", total(widths));
  for (size_t i = 0, offset = 0; i < widths.size(); offset += widths[i++]) {
    int64_t list = w.read("id_list", 0, i);
    if (weights) list = w.step("weigh in=", list, ",", w.read("number_list", 2, i));
    w.map("multi_hot", list, "output=0 first_id=", first_id, " width=", widths[i],
          " offset=", offset);
  }
  if (!weights) return w.run({counts, ids})[0];
  const Input<float> narrow(*weights, 1, "weights");
  return w.run(
      {counts, ids, counts, tensor_of(std::vector<double>(narrow.begin(), narrow.end()))})[0];
}

Pair join_keys(const Tensor& data, const Tensor& lengths, std::optional<Tensor> bins,
               const Tensor& parts, Sizes sizes) {
  struct KeyPart {
    enum : int64_t { kText, kRespelledText, kBin } kind;
    int64_t column;
  };
  Writer w;
  w.output("uint8", "ragged", 0), w.output("int32", "columns", int64_t(sizes.size()));
  Tensors inputs{data, lengths};
  const auto read = [&](const KeyPart& part) {
    if (part.kind != KeyPart::kBin) {
      const int64_t text = w.read("text", 0, part.column);
      return part.kind == KeyPart::kText ? text : w.map("respell", text);
    }
    require(bins.has_value(), "a key lacks its bins");
    inputs.push_back(torch::stable::select(*bins, 1, part.column));
    return w.map("spell_bin", w.read("position", int64_t(inputs.size()) - 1, 0));
  };
  const std::vector<KeyPart> all = rows_of<KeyPart, int64_t>(parts);
  require(total(sizes) == int64_t(all.size()), "the keys do not match their parts");
  for (size_t i = 0, first = 0; i < sizes.size(); first += sizes[i++]) {
    std::string own;
    int64_t key = 0;
    for (const KeyPart& part : std::span(all).subspan(first, sizes[i]))
      own += w.join(key = read(part), ",");
    if (sizes[i] != 1) key = w.step("join_keys in=", own);
    w.map("append", key, "output=0 part=bytes"),
        w.map("store", key, "output=1 part=lengths index=", i);
  }
  const Tensors out = w.run(inputs);
  return {out[0], out[1]};
}

Tensor assign_folds(const Tensor& positions, std::optional<Tensor> given, const Tensor& settings) {
  struct Row {
    int64_t folds, seed, given;
  };
  // A feature without folds gets zeros, which this table holds for either fold.
  const Tensor zeros = tensor_of(Sizes(2));
  Writer w;
  int64_t index = 0;
  for (const Row& row : rows_of<Row, int64_t>(settings)) {
    std::string inputs = w.join(w.read("position", 0, 0));
    if (row.given >= 0) inputs += w.join(",", w.read("number", 1, row.given));
    int64_t fold =
        w.step("fold in=", inputs, " seed=", row.seed, " folds=", std::max<int64_t>(row.folds, 1));
    if (row.folds == 0) fold = w.map("gather", fold, "slots=1 integers=", w.array(zeros, 0, 2, 8));
    w.map("write", fold, "output=0 offset=", index++);
  }
  w.output("int64", "rows", index);
  return w.run({positions, given.value_or(positions)})[0];
}

Pair date_parts(const Tensor& data, const Tensor& lengths, const Tensor& formats,
                const Tensor& rules, const Tensor& transitions, const Tensor& plan,
                const Tensor& tables, int64_t width, int64_t id_width) {
  struct Rule {
    int64_t format, formats, zone_first, zone_size, source_first, source_size, lenient;
  };
  struct Row {
    double part, column, other, width, table, center, divisor, fill;
  };
  Writer w;
  w.output("float32", "rows", width), w.output("int64", "rows", id_width);
  std::vector<std::string> encoded(1);
  for (const uint8_t byte : Input<uint8_t>(formats, 1, "formats")) {
    encoded.back() += {'%', "0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    if (byte == 0) encoded.emplace_back();
  }
  Sizes times;
  for (const Rule& rule : rows_of<Rule, int64_t>(rules)) {
    std::string zones = "zone=" + w.array(transitions, rule.zone_first, rule.zone_size, 16);
    if (rule.zone_first != rule.source_first || rule.zone_size != rule.source_size) {
      zones += " source_zone=" + w.array(transitions, rule.source_first, rule.source_size, 16);
    }
    times.push_back(w.map("parse_time", w.read("text", 0, int64_t(times.size())), zones,
                          " lenient=", rule.lenient, " formats=", encoded.at(rule.format)));
  }
  // The id of each index that time_part gives.
  Sizes ids(368);
  std::iota(ids.begin(), ids.end(), 2), ids[0] = 1;
  int64_t offset = 0, id_offset = 0;
  for (const Row& row : rows_of<Row, double>(plan)) {
    const bool is_flag = row.part == double(std::size(kPartNames));
    int64_t x = w.step("time_part part=", is_flag ? "since" : name_of(kPartNames, row.part),
                       " in=", times.at(whole(row.column)), ",", times.at(whole(row.other)));
    if (row.width == 0) {
      x = w.map("gather", x,
                "slots=1 integers=", w.array(tensor_of(ids), 0, int64_t(ids.size()), 8));
      w.map("write", x, "output=1 offset=", id_offset++);
      continue;
    }
    if (is_flag) {
      x = w.map("is_missing", x);
    } else if (row.part <= double(Part::kSince)) {
      x = arithmetic(w, "subtract", w.map("fill_missing", x, "value=", row.fill), row.center);
      x = arithmetic(w, "divide", x, row.divisor);
    } else {
      const int64_t first = whole(row.table);
      x = w.map("gather", x, "slots=1 width=", whole(row.width),
                " floats=", w.array(tables, first, tables.numel() - first, 4));
    }
    w.map("write", x, "output=0 offset=", offset), offset += whole(row.width);
  }
  const Tensors out = w.run({data, lengths});
  return {out[0], out[1]};
}

Pair text_ids(const Tensor& data, const Tensor& lengths, const Tensor& settings, const Tensor& plan,
              const Tensor& slots, const Tensor& key_data, const Tensor& key_offsets) {
  struct Row {
    int64_t lowercase, strip_accents, ascii_only, punctuation, analyzer, shortest, longest,
        min_word_length, table, stop_table;
  };
  constexpr std::string_view kPunctuation[] = {"split", "remove", "keep", "tokens"};
  constexpr std::string_view kAnalyzers[] = {"word", "char", "char_wb"};
  const std::vector<Row> rows = rows_of<Row, int64_t>(settings);
  Writer w = list_writer(rows.size());
  const std::vector<std::string> tables = tables_of(w, plan, slots, key_data, key_offsets);
  for (size_t i = 0; i < rows.size(); ++i) {
    const Row& row = rows[i];
    const int64_t tokens = w.map(
        "tokenize", w.read("text", 0, i), "limit=0 lowercase=", row.lowercase,
        " strip_accents=", row.strip_accents, " ascii_only=", row.ascii_only,
        " punctuation=", name_of(kPunctuation, double(row.punctuation)),
        " analyzer=", name_of(kAnalyzers, double(row.analyzer)), " shortest_ngram=", row.shortest,
        " longest_ngram=", row.longest, " min_word_length=", row.min_word_length, " ",
        row.stop_table < 0 ? "" : tables.at(row.stop_table));
    write_list(w, w.map("lookup", tokens, tables.at(row.table)), i);
  }
  const Tensors out = w.run({data, lengths});
  return {out[0], out[1]};
}

std::tuple<Tensor, Tensor, Tensor> bag_of_ids(const Tensor& counts, const Tensor& ids,
                                              const Tensor& settings, const Tensor& factors) {
  struct Row {
    int64_t frequency, first_factor, norm;
  };
  constexpr std::string_view kFrequencies[] = {"one", "count", "log_count"};
  constexpr std::string_view kNorms[] = {"", " norm=l1", " norm=l2"};
  const std::vector<Row> rows = rows_of<Row, int64_t>(settings);
  Writer w = list_writer(rows.size());
  w.output("float32", "ragged", 0);
  for (size_t i = 0; i < rows.size(); ++i) {
    const int64_t first = rows[i].first_factor;
    const int64_t bag =
        w.map("count_distinct", w.read("id_list", 0, i),
              "frequency=", name_of(kFrequencies, double(rows[i].frequency)),
              name_of(kNorms, double(rows[i].norm)),
              first < 0 ? "" : " factors=" + w.array(factors, first, factors.numel() - first, 8));
    write_list(w, bag, i), w.map("append", bag, "output=2 part=weights");
  }
  const Tensors out = w.run({counts, ids});
  return {out[0], out[1], out[2]};
}

}  // namespace

#define PDP_TABLES "Tensor plan, Tensor slots, Tensor key_data, Tensor key_offsets"

STABLE_TORCH_LIBRARY_FRAGMENT(pdp, m) {
  m.def("transform_numbers(Tensor values, Tensor plan, Tensor knots, int width) -> Tensor");
  m.def("bucketize(Tensor values, Tensor edges, Tensor offsets) -> Tensor");
  m.def("check_exact(Tensor values, Tensor integers, Tensor rules) -> Tensor");
  m.def("lookup(Tensor data, Tensor lengths, " PDP_TABLES ") -> Tensor");
  m.def("lookup_lists(Tensor counts, Tensor data, Tensor lengths, " PDP_TABLES ") -> Tensor");
  m.def("trim_lists(Tensor counts, Tensor items, int[] limits) -> (Tensor, Tensor)");
  m.def(
      "align_weights(Tensor counts, Tensor items, Tensor weight_counts, Tensor weights, int[] "
      "sources) -> Tensor");
  m.def("stack_lists(Tensor counts, Tensor values, int[] sizes) -> Tensor");
  m.def(
      "multi_hot(Tensor counts, Tensor ids, Tensor? weights, int[] widths, int first_id) -> "
      "Tensor");
  m.def(
      "join_keys(Tensor data, Tensor lengths, Tensor? bins, Tensor parts, int[] sizes) -> (Tensor, "
      "Tensor)");
  m.def("assign_folds(Tensor positions, Tensor? given, Tensor settings) -> Tensor");
  m.def(
      "date_parts(Tensor data, Tensor lengths, Tensor formats, Tensor rules, Tensor transitions, "
      "Tensor plan, Tensor tables, int width, int id_width) -> (Tensor, Tensor)");
  m.def("text_ids(Tensor data, Tensor lengths, Tensor settings, " PDP_TABLES
        ") -> (Tensor, Tensor)");
  m.def(
      "bag_of_ids(Tensor counts, Tensor ids, Tensor settings, Tensor factors) -> (Tensor, Tensor, "
      "Tensor)");
}

STABLE_TORCH_LIBRARY_IMPL(pdp, CPU, m) {
  m.impl("transform_numbers", PDP_BOX(&transform_numbers));
  m.impl("bucketize", PDP_BOX(&bucketize));
  m.impl("check_exact", PDP_BOX(&check_exact));
  m.impl("lookup", PDP_BOX(&lookup));
  m.impl("lookup_lists", PDP_BOX(&lookup_lists));
  m.impl("trim_lists", PDP_BOX(&trim_lists));
  m.impl("align_weights", PDP_BOX(&align_weights));
  m.impl("stack_lists", PDP_BOX(&stack_lists));
  m.impl("multi_hot", PDP_BOX(&multi_hot));
  m.impl("join_keys", PDP_BOX(&join_keys));
  m.impl("assign_folds", PDP_BOX(&assign_folds));
  m.impl("date_parts", PDP_BOX(&date_parts));
  m.impl("text_ids", PDP_BOX(&text_ids));
  m.impl("bag_of_ids", PDP_BOX(&bag_of_ids));
}

}  // namespace pdp
