// Steps on numbers. pdp/program/steps.py says what each one does.
#include "base/spelling.h"
#include "kernels/numbers/distance.h"
#include "kernels/numbers/functions.h"
#include "program/step.h"

namespace pdp {
namespace {

template <class Function, class Out>
PDP_VECTORISED void map_values(const double* __restrict values, int64_t count, Out* __restrict out,
                               Function function) {
  for (int64_t i = 0; i < count; ++i) out[i] = function(values[i]);
}

template <class Function>
PDP_VECTORISED void map_pairs(const double* left, const double* right, int64_t count,
                              double* __restrict out, Function function) {
  for (int64_t i = 0; i < count; ++i) out[i] = function(left[i], right[i]);
}

// Makes the step apply a function to each number.
template <class Function>
void maps_reals(StepBuilder& b, Function function) {
  b.maps(kReals, kReals);
  b.step.kernel = [=](const Tile& tile) {
    const Column& in = tile.in();
    tile.out().shape_like(in);
    map_values(in.reals, in.size, tile.out().new_reals(in.size), function);
  };
}

PDP_INLINE double natural_log1p(double x) {
  const double sum = 1 + x;
  // Adds back what rounding the sum lost.
  return natural_log(sum) + (sum < 2 ? (x - (sum - 1)) / sum : 0);
}

#define PDP_FUNCTION(name, value) \
  if (function == name)           \
  return maps_reals(b, [](double x) __attribute__((always_inline)) { return value; })

void unary(StepBuilder& b) {
  const std::string& function = b.line.text("function");
  PDP_FUNCTION("abs", std::abs(x));
  PDP_FUNCTION("arccos", std::acos(x));
  PDP_FUNCTION("arcsin", std::asin(x));
  PDP_FUNCTION("arcsinh", std::asinh(x));
  PDP_FUNCTION("arctan", std::atan(x));
  PDP_FUNCTION("cbrt", std::cbrt(x));
  PDP_FUNCTION("ceil", std::ceil(x));
  PDP_FUNCTION("cos", std::cos(x));
  PDP_FUNCTION("cosh", std::cosh(x));
  PDP_FUNCTION("exp", std::exp(x));
  PDP_FUNCTION("expm1", std::expm1(x));
  PDP_FUNCTION("float32", double(float(x)));
  PDP_FUNCTION("floor", std::floor(x));
  PDP_FUNCTION("log", natural_log(x));
  PDP_FUNCTION("log10", std::log10(x));
  PDP_FUNCTION("log1p", natural_log1p(x));
  PDP_FUNCTION("normal_quantile", normal_quantile(x));
  PDP_FUNCTION("round", std::rint(x));
  PDP_FUNCTION("sign", x > 0 ? 1 : x < 0 ? -1 : x);
  PDP_FUNCTION("signed_log1p", signed_log1p(x));
  PDP_FUNCTION("sin", std::sin(x));
  PDP_FUNCTION("sinh", std::sinh(x));
  PDP_FUNCTION("sqrt", std::sqrt(x));
  PDP_FUNCTION("tan", std::tan(x));
  PDP_FUNCTION("tanh", std::tanh(x));
  PDP_FUNCTION("trunc", std::trunc(x));
  require(false, "a step names an unknown function");
}

#undef PDP_FUNCTION

// Either operand may be a number, which the line gives as `left` or `right`.
template <class Function>
void combines(StepBuilder& b, Function function) {
  if (b.line.has("left")) {
    return maps_reals(b, [=, left = b.line.real("left")](double x) { return function(left, x); });
  }
  if (b.line.has("right")) {
    return maps_reals(b,
                      [=, right = b.line.real("right")](double x) { return function(x, right); });
  }
  b.maps(kReals, kReals), b.input(1, kReals);
  b.step.kernel = [=](const Tile& tile) {
    const Column &left = tile.in(0), &right = tile.in(1);
    require(left.size == right.size, "the operands differ in their number of values");
    tile.out().shape_like(left);
    map_pairs(left.reals, right.reals, left.size, tile.out().new_reals(left.size), function);
  };
}

PDP_INLINE double where_both(double x, double y, double value) {
  return finite(x) & finite(y) ? value : kMissing;
}

#define PDP_FUNCTION(name, value) \
  if (function == name)           \
  return combines(b, [](double x, double y) __attribute__((always_inline)) { return value; })

void binary(StepBuilder& b) {
  const std::string& function = b.line.text("function");
  if (function == "add") return combines(b, std::plus<double>());
  if (function == "subtract") return combines(b, std::minus<double>());
  if (function == "multiply") return combines(b, std::multiplies<double>());
  if (function == "divide") return combines(b, std::divides<double>());
  PDP_FUNCTION("fmod", std::fmod(x, y));
  PDP_FUNCTION("power", where_both(x, y, y == 2 ? x * x : std::pow(x, y)));
  PDP_FUNCTION("floor_divide", where_both(x, y, std::floor(x / y)));
  PDP_FUNCTION("modulo", where_both(x, y, x - y * std::floor(x / y)));
  PDP_FUNCTION("equal", where_both(x, y, x == y ? 1 : 0));
  PDP_FUNCTION("not_equal", where_both(x, y, x != y ? 1 : 0));
  PDP_FUNCTION("less", where_both(x, y, x < y ? 1 : 0));
  PDP_FUNCTION("less_equal", where_both(x, y, x <= y ? 1 : 0));
  PDP_FUNCTION("greater", where_both(x, y, x > y ? 1 : 0));
  PDP_FUNCTION("greater_equal", where_both(x, y, x >= y ? 1 : 0));
  PDP_FUNCTION("and", (x == 0) | (y == 0) ? 0 : x * y);
  PDP_FUNCTION("or", (x == 1) | (y == 1) ? 1 : x + y);
  require(false, "a step names an unknown function");
}

#undef PDP_FUNCTION

void distance(StepBuilder& b) {
  for (size_t i = 0; i < 4; ++i) b.input(i, kReals, kList);
  b.step.type = kReals;
  b.step.kernel = [](const Tile& tile) {
    for (const size_t latitudes : {0, 2}) {
      const double* const all = tile.in(latitudes).reals;
      const auto beyond = [](double x) { return std::abs(x) > 90 && finite(x); };
      if (const double* bad = std::find_if(all, all + tile.rows, beyond); bad != all + tile.rows) {
        Spelling room;
        throw CellError(bad - all, std::string(spell_real(*bad, room)) +
                                       " is no latitude. pdp.distance takes a latitude and then a "
                                       "longitude for each point, in degrees.");
      }
    }
    tile.out().shape_like(tile.in());
    great_circles(tile.in(0).reals, tile.in(1).reals, tile.in(2).reals, tile.in(3).reals, tile.rows,
                  tile.out().new_reals(tile.rows));
  };
}

void fill_missing(StepBuilder& b) {
  maps_reals(b, [value = b.line.real("value")](double x) { return finite(x) ? x : value; });
}

void clip(StepBuilder& b) {
  const double low = b.line.real("low"), high = b.line.real("high");
  maps_reals(b, [=](double x) { return clipped(x, low, high); });
}

void interpolate(StepBuilder& b) {
  const auto knots = b.line.array<double>("knots");
  require(knots.size() >= 2, "quantiles need two knots");
  maps_reals(b, [=](double x) { return share_below(knots, x); });
}

void is_missing(StepBuilder& b) {
  const Type type = b.input(0).type;
  if (!(type & (kText | kTimes))) return maps_reals(b, [](double x) { return double(!finite(x)); });
  b.maps(0, kReals);
  b.step.kernel = [=](const Tile& tile) {
    const Column& in = tile.in();
    tile.out().shape_like(in);
    double* const out = tile.out().new_reals(in.size);
    for (int64_t i = 0; i < in.size; ++i) {
      out[i] = type & kText ? in.text.lengths[i] < 0 : !in.times->present[i];
    }
  };
}

void check(StepBuilder& b) {
  b.step.type = b.input(0, kReals).type;
  const double low = b.line.real("low"), high = b.line.real("high");
  const bool required = b.line.flag("required");
  b.step.kernel = [=, &problem = b.line.text("problem")](const Tile& tile) {
    const Column& in = tile.in();
    for (int64_t i = 0; i < in.size; ++i) {
      const double x = in.reals[i];
      if (finite(x) ? x >= low && x <= high : !required) continue;
      Spelling room;
      std::string worded = problem;
      if (const size_t at = worded.find("{}"); at != worded.npos) {
        worded.replace(at, 2, finite(x) ? spell_real(x, room) : "the value");
      }
      throw CellError(in.row_of(i), worded);
    }
    tile.out().borrow(in);
  };
}

void to_integer(StepBuilder& b) {
  b.input(0, kReals | kIntegers, kList), b.step.type = kIntegers;
  b.step.kernel = [fill = b.line.integer("fill")](const Tile& tile) {
    const Column& in = tile.in();
    tile.out().shape_like(in);
    int64_t* const out = tile.out().new_integers(in.size);
    for (int64_t i = 0; i < in.size; ++i) {
      out[i] = finite(in.reals[i]) ? in.integers[i] : fill;
      if (!finite(in.reals[i]) || double(in.integers[i]) == in.reals[i]) continue;
      Spelling room;
      throw CellError(i, std::string(spell_real(in.reals[i], room)) +
                             " is not exactly a 64-bit integer. Set dtype='float64', or pass "
                             "large ids as integers.");
    }
  };
}

void bucketize(StepBuilder& b) {
  b.maps(kReals, kIntegers);
  const int64_t first_id = b.line.integer("first_id", 0, 1 << 30);
  b.step.kernel = [=, edges = b.line.array<double>("edges")](const Tile& tile) {
    const Column& in = tile.in();
    tile.out().shape_like(in);
    int64_t* const out = tile.out().new_integers(in.size);
    for (int64_t i = 0; i < in.size; ++i) {
      out[i] = finite(in.reals[i]) ? first_id + count_not_above(edges, in.reals[i]) : kMissingId;
    }
  };
}

const RegisterSteps registered{
    {"unary", unary},       {"binary", binary},           {"fill_missing", fill_missing},
    {"clip", clip},         {"interpolate", interpolate}, {"is_missing", is_missing},
    {"check", check},       {"to_integer", to_integer},   {"bucketize", bucketize},
    {"distance", distance},
};

}  // namespace
}  // namespace pdp
