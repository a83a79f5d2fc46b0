// Each 16-bit result of arithmetic gets a twin in f32, from which it is rounded. Operators take the twin. So
// the rounded value is left to what needs a real 16-bit tensor: a result, a call, a branch or a user's
// kernel.
//
// A GPU's contractions need real 16-bit tensors too. Those are in memory then, and a twin would be a second
// copy there, of twice the size. So what leads to one of their factors has no twin.

#include <ranges>
#include <unordered_set>

#include "ops/core/elementwise.h"
#include "ops/core/matmul.h"
#include "ops/core/window.h"
#include "passes/accumulators.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

bool holds_halves(const ir::Expr& atom) { return is_half(info_of(atom).dtype); }

class HalfWidener {
 public:
  explicit HalfWidener(const Target& target) : target_(target) {}

  ir::Let widen(const ir::Let& let) {
    ir::Let result{{}, let.body};
    if (target_.is_gpu()) find_factors(let);
    for (const ir::Binding& binding : let.bindings) {
      ir::Expr value = binding.value.as<ir::OpCall>() != nullptr
                           ? widen_call(binding, result.bindings)
                           : map_blocks(binding.value, [this](const ir::Let& inner) { return widen(inner); });
      result.bindings.push_back({binding.pattern, std::move(value)});
    }
    return result;
  }

 private:
  void find_factors(const ir::Let& let) {
    constexpr size_t most_factors = 3;  // What follows those of attention is its mask.
    for (const ir::Binding& binding : std::views::reverse(let.bindings)) {
      const auto* call = binding.value.as<ir::OpCall>();
      if (call == nullptr) continue;
      std::optional<ops::Pool> pool = ir::match<ops::Pool>(call);
      if (call->op->fusion == ir::Fusion::Contraction) {
        for (const ir::Expr& arg : call->args | std::views::take(most_factors)) factors_.insert(arg);
      } else if (factors_.contains(binding.var()) &&
                 (only_moves(*call) || (pool && pool->combine == "max"))) {
        factors_.insert(call->args.begin(), call->args.end());
      }
    }
  }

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
      if (is_half(dtype) && info_of(call.args[0]).dtype == DType::F32) add_twin(binding.var(), call.args[0]);
      return expression(cast_call(dtype, call.args[0]));
    }
    if (!computes_in_f32(call, dtype)) return binding.value;

    // A matrix unit is many times faster on factors that are rounded as the source says.
    bool rounds = dtype == DType::BF16 && target_.has_matrix_unit &&
                  (ir::match<ops::Matmul>(&call) || ir::match<ops::Conv>(&call));
    for (ir::Expr& arg : call.args) {
      if (holds_halves(arg))
        arg = twins_.contains(arg) && !rounds ? twins_[arg] : bind_wide(arg, cast_call(DType::F32, arg));
    }
    if (!is_half(dtype) || ir::match<ops::Cast>(&call)) return expression(std::move(call));
    return expression(cast_call(dtype, add_twin(binding.var(), bind_wide(binding.var(), std::move(call)))));
  }

  ir::Expr add_twin(const ir::Expr& narrow, ir::Expr wide) {
    if (!factors_.contains(narrow)) twins_[narrow] = wide;
    return wide;
  }

  bool computes_in_f32(const ir::OpCall& call, DType result) const {
    if (call.op->is_custom || ir::match<ops::Bitcast>(&call)) return false;
    // A GPU multiplies 16-bit matrices as they are.
    if (target_.is_gpu() && call.op->fusion == ir::Fusion::Contraction) return false;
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
  std::unordered_set<ir::Expr> factors_;
};

}  // namespace

ir::Module assign_precision(ir::Module module, const Target& target) {
  for (auto& [name, function] : module.functions) {
    HalfWidener widener(target);
    function =
        map_blocks(widen_accumulators(function), [&](const ir::Let& body) { return widener.widen(body); });
  }
  return module;
}

}  // namespace ferrule::passes
