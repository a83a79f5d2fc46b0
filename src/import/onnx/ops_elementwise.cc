#include <cmath>

#include "import/onnx/activation.h"
#include "import/onnx/converters.h"
#include "ops/core/elementwise.h"
#include "ops/core/integer_checks.h"
#include "ops/formulas.h"

namespace ferrule::import::onnx {
namespace {

auto direct(const char* op) {
  return [op](Node& n) { return call(op, n.inputs()); };
}

auto reversed(const char* op) {
  return [op](Node& n) { return call(op, {n.input(1), n.input(0)}); };
}

auto variadic(const char* op) {
  return [op](Node& n) { return fold(op, n.inputs()); };
}

/// A formula that an integer goes through as a float.
template <class Formula>
auto activation(Formula formula) {
  return [formula](Node& n) {
    Value x = n.input(0);
    return cast(x.dtype(), formula(n, as_float(x)));
  };
}

/// One that other operators can also name.
Converter named_activation(const char* name, int64_t first_opset) {
  return {name, first_opset, [name](Node& n) {
            auto read = [&](const auto& parameter) {
              return n.float_attr(parameter.first, parameter.second);
            };
            return Activation{name, map(Activation::parameters_of(name), read)}(n.input(0));
          }};
}

/// The first input goes through `formula`, and scales the second.
template <class Formula>
auto gated(Formula formula) {
  return [formula](Node& n) { return formula(n, n.input(0)) * n.input(1); };
}

Value swish(Node& n, const Value& x) { return x * sigmoid(x * n.float_attr("alpha", 1)); }

/// Rounding leaves an integer as it is.
auto rounding(const char* op) {
  return [op](Node& n) { return is_float(n.input(0).dtype()) ? call(op, {n.input(0)}) : n.input(0); };
}

Value gelu_of(Node& n, const Value& x) {
  return gelu(x, n.choice("approximate", {"none", "tanh"}) == "tanh");
}

Value clip(Node& n) {
  Value x = n.input(0);
  auto bound = [&](const char* attribute, size_t input, auto limit, double side) {
    if (n.has_attr(attribute)) return limit(x, x.scalar(n.float_attr(attribute)));
    if (n.has_input(input)) return limit(x, reshape(n.input(input), {}));
    if (!is_float(x.dtype())) return x;
    // A bound that is left out is the last finite number, and so still clips an infinity.
    return where(equal(x, side * HUGE_VAL), x.scalar(side * ops::largest_finite(x.dtype())), x);
  };
  x = bound("min", 1, ops::at_least, -1);
  return bound("max", 2, ops::at_most, 1);
}

Value shrink(Node& n) {
  Value x = as_float(n.input(0));
  double bias = n.float_attr("bias", 0), lambda = n.float_attr("lambd", 0.5);
  return cast(n.input(0).dtype(), where(x < -lambda, x + bias, where(lambda < x, x - bias, x.scalar(0.0))));
}

/// A float that holds both. Rounding an exponent could change its parity, and so the result's sign.
DType dtype_for_power(const Value& base, const Value& exponent) {
  if (!is_float(base.dtype())) return DType::F64;
  std::optional<Dim> fixed = scalar_value(exponent.atom());
  if (base.dtype() == exponent.dtype() || (fixed && as_real(cast(base.dtype(), *fixed)) == as_real(*fixed)))
    return base.dtype();
  return std::max(accumulator_of(base.dtype()), as_float(exponent).dtype());
}

Value power(Node& n) {
  Value base = n.input(0), exponent = n.input(1);
  // A small fixed power of an integer stays exact, and stays a formula that shapes can use.
  std::optional<Dim> fixed = exponent.rank() == 0 ? scalar_value(exponent.atom()) : std::nullopt;
  double times = fixed ? as_real(*fixed).value_or(0) : 0;
  if (!is_float(base.dtype()) && times >= 1 && times <= 8 && times == std::floor(times))
    return fold("mul", Values(static_cast<size_t>(times), base));
  DType dtype = dtype_for_power(base, exponent);
  return cast(base.dtype(), call("pow", {cast(dtype, base), cast(dtype, exponent)}));
}

Value modulo(Node& n) {
  Value a = n.input(0), b = checked_divisor(a, n.input(1));
  return n.flag("fmod") ? call("rem", {a, b}) : floor_mod(a, b);
}

Value is_inf(Node& n) {
  Value x = decoded(n.item(0));
  Value positive =
      call("and", {equal(x, HUGE_VAL), n.scalar(arith::boolean(n.flag("detect_positive", true)))});
  Value negative =
      call("and", {equal(x, -HUGE_VAL), n.scalar(arith::boolean(n.flag("detect_negative", true)))});
  return call("or", {positive, negative});
}

Item convert_to(Node& n, const ElementType& type) {
  Narrowing how{n.flag("saturate", true), n.choice("round_mode", {"up", "down", "nearest"})};
  bool stays_text = type == ElementType::strings() && ElementType::of(n.item(0)) == type;
  return stays_text ? n.item(0) : type.convert(decoded(n.item(0)), how);
}

Value are_equal(Node& n) {
  auto is_text = [&](size_t i) { return ElementType::of(n.item(i)) == ElementType::strings(); };
  return is_text(0) && is_text(1) ? equal(stored(n.item(0)), stored(n.item(1)))
                                  : equal(n.input(0), n.input(1));
}

Item reinterpret(Node& n) {
  ElementType from = ElementType::of(n.item(0)), to = ElementType::numbered(n.int_attr("to"));
  if (from == ElementType::strings() || to == ElementType::strings()) throw n.error("strings have no bits");
  if (from.bits() != to.bits()) throw n.error("{} bits cannot be read as {}", from.bits(), to.bits());
  Value x = stored(n.item(0));
  if (x.dtype() == DType::Bool) x = cast(DType::U8, x);
  return to.hold(to.storage() == DType::Bool ? cast(DType::Bool, x)
                                             : call(ops::Bitcast{{to.storage()}}, {x}));
}

}  // namespace

Converters elementwise_converters() {
  return {
      {"Abs", 6, direct("abs")},
      {"Acos", 7, direct("acos")},
      {"Acosh", 9, direct("acosh")},
      {"Add", 7, direct("add")},
      {"And", 7, direct("and")},
      {"Asin", 7, direct("asin")},
      {"Asinh", 9, direct("asinh")},
      {"Atan", 7, direct("atan")},
      {"Atanh", 9, direct("atanh")},
      {"BitCast", 26, reinterpret},
      {"BitShift", 11,
       [](Node& n) {
         return call(n.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? "shl" : "shr", n.inputs());
       }},
      {"BitwiseAnd", 18, direct("and")},
      {"BitwiseNot", 18, direct("not")},
      {"BitwiseOr", 18, direct("or")},
      {"BitwiseXor", 18, direct("xor")},
      {"Cast", 6, [](Node& n) { return convert_to(n, ElementType::numbered(n.int_attr("to"))); }},
      {"CastLike", 15, [](Node& n) { return convert_to(n, ElementType::of(n.item(1))); }},
      {"Ceil", 6, rounding("ceil")},
      {"Celu", 12, activation([](Node& n, const Value& x) {
         double alpha = n.float_attr("alpha", 1);
         return maximum(x, 0) + minimum(alpha * (call("exp", {x / alpha}) - 1), 0);
       })},
      {"Clip", 6, clip},
      {"Cos", 7, direct("cos")},
      {"Cosh", 9, direct("cosh")},
      {"Div", 7, [](Node& n) { return n.input(0) / checked_divisor(n.input(0), n.input(1)); }},
      named_activation("Elu", 6),
      {"Equal", 7, are_equal},
      {"Erf", 9, direct("erf")},
      {"Exp", 6, direct("exp")},
      {"Expm1", 29, direct("expm1")},
      {"Floor", 6, rounding("floor")},
      {"GeGLU", 29, gated(gelu_of)},
      {"Gelu", 20, activation(gelu_of)},
      {"Greater", 7, reversed("lt")},
      {"GreaterOrEqual", 12, reversed("le")},
      named_activation("HardSigmoid", 6),
      {"HardSwish", 14,
       activation([](Node&, const Value& x) { return x * Activation{"HardSigmoid", {1.0 / 6, 0.5}}(x); })},
      {"IsInf", 10, is_inf},
      {"IsNaN", 9, [](Node& n) { return is_nan(decoded(n.item(0))); }},
      named_activation("LeakyRelu", 6),
      {"Less", 7, direct("lt")},
      {"LessOrEqual", 12, direct("le")},
      {"Log", 6, direct("log")},
      {"Log1p", 29, direct("log1p")},
      {"Max", 6, variadic("maximum")},
      {"Mean", 6, [](Node& n) { return fold("add", n.inputs()) / static_cast<double>(n.inputs().size()); }},
      {"Min", 6, variadic("minimum")},
      {"Mish", 18, activation([](Node&, const Value& x) {
         // tanh(log(1 + e)) as a ratio, which needs one exponential. Past 20 it has long been 1.
         Value e = call("exp", {minimum(x, 20)}), rise = e * (e + 2);
         return x * (rise / (rise + 2));
       })},
      {"Mod", 10, modulo},
      {"Mul", 7, direct("mul")},
      {"Neg", 6, direct("neg")},
      {"Not", 1, direct("not")},
      {"Or", 7, direct("or")},
      {"PRelu", 7, [](Node& n) { return where(n.input(0) < 0, n.input(0) * n.input(1), n.input(0)); }},
      {"Pow", 7, power},
      {"Reciprocal", 6, [](Node& n) { return 1 / n.input(0); }},
      named_activation("Relu", 6),
      {"Round", 11, rounding("round")},
      {"Selu", 6, activation([](Node& n, const Value& x) {
         return n.float_attr("gamma", ops::selu_scale) * elu(x, n.float_attr("alpha", ops::selu_alpha));
       })},
      {"Shrink", 9, shrink},
      named_activation("Sigmoid", 6),
      {"Sign", 9, [](Node& n) { return sign(n.input(0)); }},
      {"Sin", 7, direct("sin")},
      {"Sinh", 9, direct("sinh")},
      named_activation("Softplus", 1),
      named_activation("Softsign", 1),
      {"Sqrt", 6, direct("sqrt")},
      {"Sub", 7, direct("sub")},
      {"Sum", 6, variadic("add")},
      {"SwiGLU", 28, gated(swish)},
      {"Swish", 24, activation(swish)},
      {"Tan", 7, direct("tan")},
      {"Tanh", 6, direct("tanh")},
      named_activation("ThresholdedRelu", 10),
      {"Where", 9, direct("where")},
      {"Xor", 7, direct("xor")},
  };
}

}  // namespace ferrule::import::onnx
