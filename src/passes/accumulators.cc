#include "passes/accumulators.h"

#include <unordered_set>

#include "ops/core/elementwise.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

/// Calls `visit` with each block within `e`, outer ones first.
void for_each_block(const ir::Expr& e, const std::function<void(const ir::Let&)>& visit) {
  map_blocks(e, [&](const ir::Let& let) {
    visit(let);
    for (const ir::Binding& binding : let.bindings) for_each_block(binding.value, visit);
    return ir::Let();
  });
}

/// Whether some call of itself gives a loop's parameter the result of arithmetic on that parameter.
bool accumulates(const ir::Binding& loop, size_t position) {
  std::unordered_set<ir::Expr> moved = {loop.value.get<ir::Function>().params[position]}, computed;
  bool found = false;
  for_each_block(loop.value, [&](const ir::Let& let) {
    for (const ir::Binding& step : let.bindings) {
      if (const auto* again = step.value.as<ir::Call>(); again != nullptr && again->callee == loop.var())
        found = found || computed.contains(again->args[position]);
      const auto* call = step.value.as<ir::OpCall>();
      if (call == nullptr || ir::match<ops::Cast>(call)) continue;
      auto reads = [&](const std::unordered_set<ir::Expr>& some) {
        return std::ranges::any_of(call->args, [&](const ir::Expr& arg) { return some.contains(arg); });
      };
      if (reads(computed) || reads(moved))
        (only_moves(*call) && !reads(computed) ? moved : computed).insert(step.var());
    }
  });
  return found;
}

class AccumulatorWidener {
 public:
  /// A closure's parameters can change only if all its callers are in sight.
  explicit AccumulatorWidener(const ir::Expr& function) {
    for_each_block(function, [this](const ir::Let& let) {
      for (const ir::Expr& result : concat(operands_of(let.body), {let.body})) escaping_.insert(result);
      for (const ir::Binding& binding : let.bindings) {
        const auto* call = binding.value.as<ir::Call>();
        for (const ir::Expr& operand : call != nullptr ? call->args : operands_of(binding.value))
          escaping_.insert(operand);
        for (size_t i = 0; call != nullptr && i < call->args.size(); ++i) {
          if (!is_known_tensor(call->args[i])) vague_[call->callee].insert(i);
        }
      }
    });
  }

  ir::Expr widen(const ir::Expr& e) {
    return map_blocks(e, [this](const ir::Let& let) {
      ir::Let result{{}, let.body};
      for (const ir::Binding& binding : let.bindings) {
        const auto* call = binding.value.as<ir::Call>();
        if (call != nullptr && loops_.contains(call->callee)) {
          ir::Call wide = with_wide_arguments(*call, binding.value.origin(), result.bindings);
          result.bindings.push_back(
              {binding.pattern, ir::Expr::make(std::move(wide), binding.value.origin())});
        } else if (binding.value.as<ir::Function>() != nullptr) {
          result.bindings.push_back(widen_closure(binding));
        } else {
          result.bindings.push_back({binding.pattern, widen(binding.value)});
        }
      }
      return result;
    });
  }

 private:
  struct Loop {
    ir::Expr self;
    std::vector<size_t> accumulators;
  };

  static ir::Expr wide_like(const ir::Expr& narrow, const Origin& origin) {
    return ir::make_var("", {DType::F32, info_of(narrow).shape}, origin);
  }

  template <class Op>
  static ir::Expr converted(const Op& op, const ir::Expr& x, const Origin& origin) {
    return ir::Expr::make(ir::OpCall{&ir::op_named(Op::name), ir::encode_attrs(op), {x}}, origin);
  }

  ir::Binding widen_closure(const ir::Binding& closure) {
    const ir::Exprs& params = closure.value.get<ir::Function>().params;
    const Origin& origin = closure.value.origin();
    Loop loop{ir::Expr::make(ir::Var{"loop"}, origin)};
    for (size_t i = 0; i < params.size() && !escaping_.contains(closure.var()); ++i) {
      if (is_known_tensor(params[i]) && is_half(info_of(params[i]).dtype) &&
          !vague_[closure.var()].contains(i) && accumulates(closure, i))
        loop.accumulators.push_back(i);
    }
    if (loop.accumulators.empty()) return {closure.pattern, widen(closure.value)};

    loops_[closure.var()] = loop;
    ir::Function function = widen(closure.value).get<ir::Function>();
    ir::Let body = function.body.get<ir::Let>();
    for (size_t i : loop.accumulators) {
      function.params[i] = wide_like(params[i], origin);
      ops::Declare narrow{{info_of(params[i]).dtype}};
      body.bindings.insert(body.bindings.begin(), {params[i], converted(narrow, function.params[i], origin)});
    }
    function.body = ir::Expr::make(std::move(body));
    return {loop.self, ir::Expr::make(std::move(function), origin)};
  }

  /// What that needs is added to `before`.
  ir::Call with_wide_arguments(ir::Call call, const Origin& origin, std::vector<ir::Binding>& before) const {
    const Loop& loop = loops_.at(call.callee);
    for (size_t i : loop.accumulators) {
      ir::Expr narrow = std::exchange(call.args[i], wide_like(call.args[i], origin));
      before.push_back({call.args[i], converted(ops::Cast{DType::F32}, narrow, origin)});
    }
    return {loop.self, call.args};
  }

  std::unordered_set<ir::Expr> escaping_;
  /// For each callee, the positions of the arguments that are not known to be tensors.
  std::unordered_map<ir::Expr, std::unordered_set<size_t>> vague_;
  std::unordered_map<ir::Expr, Loop> loops_;
};

}  // namespace

ir::Expr widen_accumulators(const ir::Expr& function) { return AccumulatorWidener(function).widen(function); }

}  // namespace ferrule::passes
