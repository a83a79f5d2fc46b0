#include "ops/layout.h"
#include "ops/matmul.h"
#include "ops/window.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

/// Zeros, for a call that has no elements to compute or no products to add. So no generator meets either.
Value without_work(const Site& site) {
  ir::TensorInfo result = info_of(site.var);
  auto is_empty = [](const Value& x) { return x.count() == 0; };
  bool is_contraction = ir::match<ops::Conv>(&site.call) || ir::match<ops::Matmul>(&site.call);
  if (result.count() != 0 && !(is_contraction && std::ranges::any_of(site.operands, is_empty))) return {};
  return ops::broadcast({site.builder, site.builder.scalar(arith::integer(result.dtype, 0))}, result.shape);
}

class Simplifier {
 public:
  Value simplify(const Site& site) {
    for (size_t i = 0; i < site.operands.size(); ++i) {
      if (!site.sole_use[i]) shared_.insert(site.operands[i].atom());
    }
    if (Value zeros = without_work(site)) return zeros;
    const std::string& name = site.call.op->name;
    if (auto reshaped = ir::match<ops::Reshape>(&site.call))
      return reshape(site.operands[0], reshaped->shape);
    if (auto conv = ir::match<ops::Conv>(&site.call))
      return absorb_padding(*conv, site.operands[0], site.operands[1]);
    if (name != "mul" && name != "add") return {};
    for (size_t side : {0, 1}) {
      const Value &x = site.operands[side], &constant = site.operands[1 - side];
      if (!is_per_channel(constant, x)) continue;
      if (Value folded = name == "mul" ? scale(x, constant) : shift(x, constant)) return folded;
    }
    return {};
  }

 private:
  /// A call that nothing else uses, so that replacing it repeats no work.
  struct Producer {
    const ir::OpCall* call = nullptr;
    Values operands;
    bool is(std::string_view name) const { return call != nullptr && call->op->name == name; }
  };

  Producer producer(const Value& x) const {
    const ir::OpCall* call = x.builder().definition(x.atom());
    if (call == nullptr || shared_.contains(x.atom())) return {};
    return {call, map(call->args, [&](const ir::Expr& arg) { return Value(x.builder(), arg); })};
  }

  static bool is_constant(const Value& x) { return x.builder().is_constant(x.atom()); }

  /// Whether `constant` varies along nothing but the last axis of `x`.
  static bool is_per_channel(const Value& constant, const Value& x) {
    if (!is_constant(constant) || is_constant(x) || !is_float(x.dtype()) || is_half(x.dtype()) ||
        constant.rank() > x.rank())
      return false;
    return constant.count() == 1 || (constant.count() == constant.dim(-1) && constant.dim(-1) == x.dim(-1));
  }

  /// `y + bias`, as the pair of them, where `y` is a contraction with constant weights.
  std::optional<std::pair<Value, Value>> as_biased(const Value& x) const {
    Producer sum = producer(x);
    for (size_t side = 0; sum.is("add") && side < 2; ++side) {
      const Value &y = sum.operands[side], &bias = sum.operands[1 - side];
      if (is_per_channel(bias, y) && has_constant_weights(producer(y))) return std::pair(y, bias);
    }
    return std::nullopt;
  }

  static bool has_constant_weights(const Producer& p) {
    return (p.is(ops::Conv::name) || p.is(ops::Matmul::name)) && is_constant(p.operands[1]);
  }

  Value scale(const Value& x, const Value& factor) const {
    if (auto biased = as_biased(x)) return scale(biased->first, factor) + biased->second * factor;
    Producer p = producer(x);
    if (!has_constant_weights(p)) return {};
    Value weights = p.operands[1] * reshape(factor, {factor.count()});
    return {x.builder(),
            x.builder().call(*p.call->op, p.call->attrs, {p.operands[0].atom(), weights.atom()})};
  }

  Value shift(const Value& x, const Value& offset) const {
    auto biased = as_biased(x);
    return biased ? biased->first + (biased->second + offset) : Value();
  }

  static Value absorb_padding(ops::Conv conv, const Value& x, const Value& weights) {
    const ir::OpCall* call = x.builder().definition(x.atom());
    std::optional<ops::Pad> pad = ir::match<ops::Pad>(call);
    if (!pad || pad->mode != "constant" || scalar_value(call->args[1]) != arith::integer(x.dtype(), 0))
      return {};
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      bool is_spatial = axis > 0 && axis <= conv.axes();
      for (const auto& [amount, own] :
           {std::pair(pad->before[axis], &conv.before), std::pair(pad->after[axis], &conv.after)}) {
        if (!is_true(is_spatial ? amount >= 0 : eq(amount, 0))) return {};
        if (is_spatial) (*own)[axis - 1] = (*own)[axis - 1] + amount;
      }
    }
    return ops::call(conv, {Value(x.builder(), call->args[0]), weights});
  }

  std::unordered_set<ir::Expr> shared_;
};

}  // namespace

ir::Function simplify(const ir::Function& function) {
  Simplifier simplifier;
  return rewrite_calls(function, [&](const Site& site) { return simplifier.simplify(site); });
}

}  // namespace ferrule::passes
