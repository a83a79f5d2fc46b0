#include <cmath>

#include "import/tensorflow/node.h"
#include "ops/arrange.h"
#include "ops/core/elementwise.h"
#include "ops/core/integer_checks.h"
#include "ops/formulas.h"

namespace ferrule::import::tensorflow {
namespace {

auto direct(const char* op) {
  return [op](Node& n) { return call(op, n.inputs()); };
}

auto unary(Value (*formula)(const Value&)) {
  return [formula](Node& n) { return formula(n.input(0)); };
}

auto binary(Value (*formula)(const Value&, const Value&)) {
  return [formula](Node& n) { return formula(n.input(0), n.input(1)); };
}

/// One in which an integer divisor of zero is an error.
auto division(Value (*formula)(const Value&, const Value&)) {
  return [formula](Node& n) { return formula(n.input(0), checked_divisor(n.input(0), n.input(1))); };
}

Value quotient(const Value& a, const Value& b) { return a / b; }

Value truncated_remainder(const Value& a, const Value& b) { return call("rem", {a, b}); }

Value zero_where(const Value& condition, const Value& x) { return where(condition, x.scalar(0.0), x); }

Value nearest_integer(const Value& x) { return is_float(x.dtype()) ? call("round", {x}) : x; }

Value truncated_quotient(const Value& a, const Value& b) {
  return is_float(a.dtype()) ? call("trunc", {a / b}) : a / b;
}

Value power(const Value& base, const Value& exponent) {
  return call("power", {base, checked_exponent(base, exponent)});
}

auto shift(const char* op) {
  return [op](Node& n) {
    const Value& by = n.input(1);
    return call(op, {n.input(0), clamp(by, by.scalar(0.0), by.scalar(8 * byte_size(by.dtype()) - 1))});
  };
}

Value equality(Node& n) {
  const Value &a = n.input(0), &b = n.input(1);
  for (int64_t axis = -1; !n.flag("incompatible_shape_error", true) && axis >= -std::min(a.rank(), b.rank());
       --axis) {
    if (is_false(eq(a.dim(axis), b.dim(axis)) || eq(a.dim(axis), 1) || eq(b.dim(axis), 1)))
      return n.scalar(arith::boolean(false));
  }
  return equal(a, b);
}

/// A vector of conditions picks whole rows.
Value select_rows(Node& n) {
  const Value &condition = n.input(0), &a = n.input(1);
  return reshape(where(condition.rank() == 1 && a.rank() > 1 ? along_axis(condition, 0, a.rank()) : condition,
                       a, n.input(2)),
                 a.shape());
}

Value convert_dtype(Node& n) {
  auto precision = [](DType t) {
    return t == DType::F64 ? 52 : t == DType::F32 ? 23 : t == DType::F16 ? 10 : 7;
  };
  Value x = n.input(0);
  DType from = x.dtype(), to = n.type_attr("DstT");
  if (n.flag("Truncate") && is_float(from) && is_float(to) && !is_half(from) &&
      precision(to) < precision(from)) {
    Value bits = call(ops::Bitcast{{from == DType::F64 ? DType::I64 : DType::I32}}, {x});
    x = where(
        is_nan(x), x,
        call(ops::Bitcast{{from}}, {bits & bits.scalar(-std::ldexp(1, precision(from) - precision(to)))}));
  }
  return round_to(to, x);
}

/// A change of width adds or removes a last axis, in little-endian order.
Value reinterpret(Node& n) {
  auto as_unsigned = [](DType t) { return *parse_dtype(fmt::format("u{}", 8 * byte_size(t))); };
  DType to = n.type_attr("type");
  int from_bytes = byte_size(n.input(0).dtype()), to_bytes = byte_size(to);
  Value bits = call(ops::Bitcast{{as_unsigned(n.input(0).dtype())}}, {n.input(0)});
  auto [narrow, wide] = std::minmax(from_bytes, to_bytes);
  Value places = ops::positions(n.builder(), wide / narrow) * (8 * narrow);
  if (from_bytes > to_bytes) {
    bits = cast(as_unsigned(to), call("shr", {insert_axis(bits, bits.rank()), cast(bits.dtype(), places)}));
  } else if (from_bytes < to_bytes) {
    n.require_rank(bits, 1);
    Value parts = call("shl", {cast(as_unsigned(to), bits), cast(as_unsigned(to), places)});
    n.builder().require(eq(bits.dim(-1), wide / narrow),
                        fmt::format("Bitcast: the last axis must have size {}", wide / narrow));
    bits = drop_axes(reduce("add", parts, {bits.rank() - 1}), {bits.rank() - 1});
  }
  return call(ops::Bitcast{{to}}, {bits});
}

Value add_all(Node& n) { return fold("add", n.inputs()); }

}  // namespace

Converters elementwise_converters() {
  using V = const Value&;
  return {
      {"Abs", direct("abs")},
      {"AccumulateNV2",
       [](Node& n) {
         n.ignore({"shape"});
         return add_all(n);
       }},
      {"Acos", direct("acos")},
      {"Acosh", direct("acosh")},
      {"Add", direct("add")},
      {"AddN", add_all},
      {"AddV2", direct("add")},
      {"ApproximateEqual",
       [](Node& n) { return abs(n.input(0) - n.input(1)) <= n.float_attr("tolerance", 1e-5); }},
      {"Asin", direct("asin")},
      {"Asinh", direct("asinh")},
      {"Atan", direct("atan")},
      {"Atan2", direct("atan2")},
      {"Atanh", direct("atanh")},
      {"Bitcast", reinterpret},
      {"BitwiseAnd", direct("and")},
      {"BitwiseOr", direct("or")},
      {"BitwiseXor", direct("xor")},
      {"Cast", convert_dtype},
      {"Ceil", direct("ceil")},
      {"ClipByValue", [](Node& n) { return at_least(at_most(n.input(0), n.input(2)), n.input(1)); }},
      {"Cos", direct("cos")},
      {"Cosh", direct("cosh")},
      {"Div", division(quotient)},
      {"DivNoNan", binary([](V a, V b) { return zero_where(equal(b, 0), a / b); })},
      {"Elu", unary([](V x) { return elu(x, 1); })},
      {"Equal", equality},
      {"Erf", direct("erf")},
      {"Erfc", direct("erfc")},
      {"Exp", direct("exp")},
      {"Expm1", direct("expm1")},
      {"Floor", direct("floor")},
      {"FloorDiv",
       division([](V a, V b) { return is_float(a.dtype()) ? floor(a / b) : call("floordiv", {a, b}); })},
      {"FloorMod", division(ops::floor_mod)},
      {"Greater", direct("gt")},
      {"GreaterEqual", direct("ge")},
      {"Inv", unary([](V x) { return 1 / x; })},
      {"Invert", direct("not")},
      {"IsFinite", [](Node& n) { return is_finite(n.input(0)); }},
      {"IsInf", [](Node& n) { return equal(abs(n.input(0)), HUGE_VAL); }},
      {"IsNan", [](Node& n) { return is_nan(n.input(0)); }},
      {"LeakyRelu",
       [](Node& n) { return where(0 < n.input(0), n.input(0), n.input(0) * n.float_attr("alpha", 0.2)); }},
      {"LeftShift", shift("shl")},
      {"Less", direct("lt")},
      {"LessEqual", direct("le")},
      {"Lgamma", direct("lgamma")},
      {"Log", direct("log")},
      {"Log1p", direct("log1p")},
      {"LogicalAnd", direct("and")},
      {"LogicalNot", direct("not")},
      {"LogicalOr", direct("or")},
      {"Maximum", direct("maximum")},
      {"Minimum", direct("minimum")},
      {"Mod", division(truncated_remainder)},
      {"Mul", direct("mul")},
      {"MulNoNan", binary([](V a, V b) { return zero_where(equal(b, 0), a * b); })},
      {"Neg", direct("neg")},
      {"NotEqual", [](Node& n) { return logical_not(equality(n)); }},
      {"Pow", binary(power)},
      {"RealDiv", division(quotient)},
      {"Reciprocal", unary([](V x) { return 1 / x; })},
      {"Relu", direct("relu")},
      {"Relu6", [](Node& n) { return minimum(maximum(n.input(0), 0), 6); }},
      {"RightShift", shift("shr")},
      {"Rint", unary(nearest_integer)},
      {"Round", unary(nearest_integer)},
      {"Rsqrt", unary([](V x) { return 1 / sqrt(x); })},
      {"Select", select_rows},
      {"SelectV2", direct("where")},
      {"Selu", unary([](V x) { return ops::selu_scale * elu(x, ops::selu_alpha); })},
      {"Sigmoid", direct("sigmoid")},
      {"Sign", unary(ops::sign)},
      {"Sin", direct("sin")},
      {"Sinh", direct("sinh")},
      {"Softplus", unary(ops::softplus)},
      {"Softsign", unary(ops::softsign)},
      {"Sqrt", direct("sqrt")},
      {"Square", unary([](V x) { return x * x; })},
      {"SquaredDifference", binary([](V a, V b) { return (a - b) * (a - b); })},
      {"Sub", direct("sub")},
      {"Tan", direct("tan")},
      {"Tanh", direct("tanh")},
      {"TruncateDiv", division(truncated_quotient)},
      {"TruncateMod", division(truncated_remainder)},
      {"Xdivy", binary([](V a, V b) { return zero_where(equal(a, 0), a / b); })},
      {"Xlog1py", binary([](V a, V b) { return zero_where(equal(a, 0), a * call("log1p", {b})); })},
      {"Xlogy", binary([](V a, V b) { return zero_where(equal(a, 0), a * log(b)); })},
  };
}

}  // namespace ferrule::import::tensorflow
