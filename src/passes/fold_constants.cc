#include "ops/core/at_load.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/stored_weights.h"

namespace ferrule::passes {
namespace {

int64_t fixed_bytes(const ir::Expr& atom) {
  ir::TensorInfo info = info_of(atom);
  return as_int(info.count()).value_or(0) * byte_size(info.dtype);
}

/// A broadcast or a mask is cheaper to compute than to store. Padding a panel must still fold.
bool is_worth_storing(const ir::Binding& binding) {
  constexpr int64_t always = 1 << 18, most_growth = 16;
  if (ir::match<ops::AtLoad>(binding.value.as<ir::OpCall>())) return false;
  if (ir::match<ops::Decode>(binding.value.as<ir::OpCall>())) return true;
  int64_t sources = 0;
  for (const ir::Expr& arg : arguments_of(binding.value)) sources += fixed_bytes(arg);
  return fixed_bytes(binding.var()) <= always || fixed_bytes(binding.var()) / most_growth <= sources;
}

}  // namespace

std::vector<ir::Function> fold_constants(const std::vector<ir::Function>& functions,
                                         const ir::Evaluator& evaluate) {
  // One builder for all, so that equal work on equal constants is one call.
  ir::Builder early;
  std::unordered_map<ir::Expr, ir::Expr> foldable;
  std::unordered_map<ir::Expr, size_t> positions;
  ir::Exprs wanted;
  std::unordered_map<ir::Expr, const ir::OpCall*> decoders;
  std::function<void(std::span<const ir::Expr>)> want = [&](std::span<const ir::Expr> atoms) {
    for (const ir::Expr& atom : atoms) {
      if (auto decoder = decoders.find(atom); decoder != decoders.end()) {
        want(decoder->second->args);
      } else if (auto found = foldable.find(atom);
                 found != foldable.end() && positions.try_emplace(found->second, wanted.size()).second) {
        wanted.push_back(found->second);
      }
    }
  };
  auto early_form = [&](const ir::Expr& arg) {
    auto found = foldable.find(arg);
    return found != foldable.end() ? found->second : arg.as<ir::Constant>() != nullptr ? arg : ir::Expr();
  };
  for (const ir::Function& function : functions) {
    for (const ir::Binding& binding : function.bindings()) {
      const auto* call = binding.value.as<ir::OpCall>();
      ir::Exprs args = map(arguments_of(binding.value), early_form);
      if (call != nullptr && !contains(args, ir::Expr()) && has_fixed_attrs(*call) &&
          is_worth_storing(binding)) {
        if (is_decoder(*call)) decoders[binding.var()] = call;
        early.set_origin(binding.value.origin());
        foldable[binding.var()] = early.call(*call->op, call->attrs, args);
      } else {
        want(arguments_of(binding.value));
      }
    }
    want(function.results());
  }
  if (wanted.empty()) return functions;

  ir::Exprs constants;
  try {
    constants = map(evaluate(early.finish({}, wanted, {})),
                    [](const runtime::Tensor& tensor) { return ir::make_constant(tensor); });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Index && error.kind() != ErrorKind::Value) throw;
    // The function at fault may be a branch that is never taken. It is left to fail at run time.
    if (functions.size() == 1) return functions;
    return map(functions,
               [&](const ir::Function& function) { return fold_constants({function}, evaluate)[0]; });
  }
  return map(functions, [&](const ir::Function& function) {
    return rewrite_calls(function, [&](const Site& site) {
      auto folded = positions.find(early_form(site.var));
      return folded != positions.end() ? Value(site.builder, constants[folded->second]) : Value();
    });
  });
}

}  // namespace ferrule::passes
