// Each 16-bit result of arithmetic gets a twin in f32, from which it is rounded. Operators take the twin. So
// the rounded value is left to what needs a real 16-bit tensor: a result, a call, a branch or a user's
// kernel.

#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

bool holds_halves(const ir::Expr& atom) { return is_half(info_of(atom).dtype); }

/// Whether each element of its result is an element of an operand.
bool only_moves(const ir::OpCall& call) {
  std::optional<ops::ScatterNd> scatter = ir::match<ops::ScatterNd>(&call);
  return call.op->fusion == ir::Fusion::Injective || call.op->name == "where" ||
         (scatter && scatter->combine.empty());
}

class HalfWidener {
 public:
  explicit HalfWidener(const Target& target) : target_(target) {}

  ir::Let widen(const ir::Let& let) {
    ir::Let result{{}, let.body};
    for (const ir::Binding& binding : let.bindings) {
      ir::Expr value = binding.value.as<ir::OpCall>() != nullptr
                           ? widen_call(binding, result.bindings)
                           : map_blocks(binding.value, [this](const ir::Let& inner) { return widen(inner); });
      result.bindings.push_back({binding.pattern, std::move(value)});
    }
    return result;
  }

 private:
  /// The binding's new value. What that needs is added to `before`.
  ir::Expr widen_call(const ir::Binding& binding, std::vector<ir::Binding>& before) {
    ir::OpCall call = binding.value.get<ir::OpCall>();
    auto expression = [&](ir::OpCall made) {
      return ir::Expr::make(std::move(made), binding.value.origin());
    };
    auto bind_wide = [&](const ir::Expr& narrow, ir::OpCall made) {
      ir::Expr var = ir::make_var("", {DType::F32, info_of(narrow).shape}, binding.value.origin());
      before.push_back({var, expression(std::move(made))});
      return var;
    };
    DType dtype = info_of(binding.var()).dtype;
    if (ir::match<ops::Declare>(&call)) {
      if (is_half(dtype) && info_of(call.args[0]).dtype == DType::F32) twins_[binding.var()] = call.args[0];
      return expression(cast_call(dtype, call.args[0]));
    }
    if (!computes_in_f32(call, dtype)) return binding.value;

    for (ir::Expr& arg : call.args) {
      if (holds_halves(arg))
        arg = twins_.contains(arg) ? twins_[arg] : bind_wide(arg, cast_call(DType::F32, arg));
    }
    if (!is_half(dtype) || ir::match<ops::Cast>(&call)) return expression(std::move(call));
    return expression(cast_call(dtype, twins_[binding.var()] = bind_wide(binding.var(), std::move(call))));
  }

  bool computes_in_f32(const ir::OpCall& call, DType result) const {
    if (call.op->is_custom || ir::match<ops::Bitcast>(&call)) return false;
    // A GPU multiplies 16-bit matrices as they are.
    if (target_.is_gpu() && call.op->fusion == ir::Fusion::Contraction && !call.op->is_layer()) return false;
    // What is written into a 16-bit tensor is rounded, and the rest of the tensor stays untouched.
    if (call.op->updates_first_operand && only_moves(call) && !twins_.contains(call.args[0])) return false;
    if (std::ranges::any_of(call.args, [&](const ir::Expr& arg) { return twins_.contains(arg); }))
      return true;
    return is_half(result) && !only_moves(call) && !ir::match<ops::Cast>(&call);
  }

  static ir::OpCall cast_call(DType to, const ir::Expr& x) {
    return {&ir::op_named(ops::Cast::name), ir::encode_attrs(ops::Cast{to}), {x}};
  }

  const Target& target_;
  std::unordered_map<ir::Expr, ir::Expr> twins_;
};

}  // namespace

ir::Module assign_precision(ir::Module module, const Target& target) {
  for (auto& [name, function] : module.functions) {
    HalfWidener widener(target);
    function = map_blocks(function, [&](const ir::Let& body) { return widener.widen(body); });
  }
  return module;
}

}  // namespace ferrule::passes
