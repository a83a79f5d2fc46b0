#include "import/onnx/activation.h"

#include <cmath>

#include "ops/formulas.h"

namespace ferrule::import::onnx {
namespace {

struct ActivationRule {
  std::string_view name;
  std::vector<std::pair<const char*, double>> parameters;
  Value (*formula)(const Value& x, double a, double b);
};

const ActivationRule& rule_named(std::string_view name) {
  using V = const Value&;
  static const std::vector<ActivationRule> rules = {
      {"Affine", {{"alpha", 1}, {"beta", 0}}, [](V x, double a, double b) { return x * a + b; }},
      {"Clip",
       {{"min", -HUGE_VAL}, {"max", HUGE_VAL}},
       [](V x, double a, double b) { return at_most(at_least(x, x.scalar(a)), x.scalar(b)); }},
      {"Elu", {{"alpha", 1}}, [](V x, double a, double) { return elu(x, a); }},
      {"HardSigmoid",
       {{"alpha", 0.2}, {"beta", 0.5}},
       [](V x, double a, double b) { return minimum(maximum(x * a + b, 0), 1); }},
      {"LeakyRelu", {{"alpha", 0.01}}, [](V x, double a, double) { return where(x < 0, x * a, x); }},
      {"Relu", {}, [](V x, double, double) { return maximum(x, 0); }},
      {"ScaledTanh",
       {{"alpha", 1}, {"beta", 1}},
       [](V x, double a, double b) { return call("tanh", {x * b}) * a; }},
      {"Sigmoid", {}, [](V x, double, double) { return sigmoid(x); }},
      {"Softplus", {}, [](V x, double, double) { return softplus(x); }},
      {"Softsign", {}, [](V x, double, double) { return softsign(x); }},
      {"Tanh", {}, [](V x, double, double) { return call("tanh", {x}); }},
      {"ThresholdedRelu",
       {{"alpha", 1}},
       [](V x, double a, double) { return where(a < x, x, x.scalar(0.0)); }},
  };
  auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const ActivationRule& rule : rules) {
    if (std::ranges::equal(rule.name, name, {}, lower, lower)) return rule;
  }
  throw Error(ErrorKind::Unsupported, "activation {} is not supported", quote(name));
}

}  // namespace

std::vector<std::pair<const char*, double>> Activation::parameters_of(std::string_view name) {
  return rule_named(name).parameters;
}

Value Activation::operator()(const Value& x) const {
  const ActivationRule& rule = rule_named(name);
  auto parameter = [&](size_t i) {
    return i < parameters.size() ? parameters[i] : i < rule.parameters.size() ? rule.parameters[i].second : 0;
  };
  bool is_exact = rule.name == "Relu";
  return cast(x.dtype(), rule.formula(is_exact ? x : as_float(x), parameter(0), parameter(1)));
}

}  // namespace ferrule::import::onnx
