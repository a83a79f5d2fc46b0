#include <unordered_set>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

int64_t fixed_bytes(const ir::Expr& atom) {
  ir::TensorInfo info = info_of(atom);
  return as_int(info.count()).value_or(0) * byte_size(info.dtype);
}

/// A broadcast or a mask is cheaper to compute than to store. Padding a panel must still fold.
bool is_worth_storing(const ir::Binding& binding) {
  constexpr int64_t always = 1 << 18, most_growth = 16;
  int64_t sources = 0;
  for (const ir::Expr& arg : arguments_of(binding.value)) sources += fixed_bytes(arg);
  return fixed_bytes(binding.var) <= always || fixed_bytes(binding.var) / most_growth <= sources;
}

}  // namespace

ir::Function fold_constants(const ir::Function& function, const Evaluator& evaluate) {
  std::unordered_set<ir::Expr> foldable, seen;
  std::vector<ir::Binding> early, late;
  ir::Exprs wanted;
  auto want = [&](const ir::Exprs& atoms) {
    std::ranges::copy_if(atoms, std::back_inserter(wanted), [&](const ir::Expr& atom) {
      return foldable.contains(atom) && seen.insert(atom).second;
    });
  };
  for (const ir::Binding& binding : function.bindings()) {
    const auto* call = binding.value.as<ir::OpCall>();
    auto is_known = [&](const ir::Expr& arg) {
      return arg.as<ir::Constant>() != nullptr || foldable.contains(arg);
    };
    if (call != nullptr && std::ranges::all_of(call->args, is_known) && has_fixed_attrs(*call) &&
        is_worth_storing(binding)) {
      foldable.insert(binding.var);
      early.push_back(binding);
    } else {
      want(arguments_of(binding.value));
      late.push_back(binding);
    }
  }
  want(function.results());
  if (wanted.empty()) return function;

  std::vector<runtime::Tensor> tensors = evaluate(ir::make_function({}, std::move(early), wanted));
  std::vector<ir::Binding> bindings = map(iota(0, std::ssize(wanted)), [&](int64_t i) {
    return ir::Binding{wanted[i], ir::make_constant(tensors[i])};
  });
  ir::Function folded = ir::make_function(function.params, concat(bindings, late), function.results());
  folded.result_names = function.result_names;
  return normalize({{{"main", ir::Expr::make(std::move(folded))}}});
}

}  // namespace ferrule::passes
