#include <malloc.h>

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

/// How many of `atoms` to compute at once. Each portion is a program to compile, so there are few.
size_t portion_of(const ir::Exprs& atoms, int64_t& most_bytes) {
  constexpr int64_t least_bytes = 64 << 20, most_portions = 8;
  int64_t total = 0;
  for (const ir::Expr& atom : atoms) total += fixed_bytes(atom);
  most_bytes = std::max({most_bytes, total / most_portions, total < 4 * least_bytes ? total : least_bytes});
  size_t count = 0;
  for (int64_t taken = 0; count < atoms.size() && taken <= most_bytes; ++count)
    taken += fixed_bytes(atoms[count]);
  return count;
}

/// Returns whether more is left to fold.
bool fold_portion(std::vector<ir::Function>& functions, const ir::Evaluator& evaluate, int64_t& most_bytes) {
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
  if (wanted.empty()) return false;
  size_t all = wanted.size();
  wanted.resize(portion_of(wanted, most_bytes));

  ir::Exprs constants;
  try {
    constants = map(evaluate(early.finish({}, wanted, {})),
                    [](const runtime::Tensor& tensor) { return ir::make_constant(tensor); });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Index && error.kind() != ErrorKind::Value) throw;
    // The function at fault may be a branch that is never taken. It is left to fail at run time.
    if (functions.size() > 1) {
      for (ir::Function& function : functions) function = fold_constants({function}, evaluate)[0];
    }
    return false;
  }
  for (ir::Function& function : functions) {
    function = rewrite_calls(function, [&](const Site& site) {
      auto folded = positions.find(early_form(site.var));
      bool is_done = folded != positions.end() && folded->second < constants.size();
      return is_done ? Value(site.builder, constants[folded->second]) : Value();
    });
  }
  return wanted.size() < all;
}

}  // namespace

std::vector<ir::Function> fold_constants(std::vector<ir::Function> functions, const ir::Evaluator& evaluate) {
  // The heap would hold on to the pages of the weights that a portion has replaced.
  for (int64_t most_bytes = 0; fold_portion(functions, evaluate, most_bytes);) malloc_trim(0);
  return functions;
}

}  // namespace ferrule::passes
