#include "passes/rewrite.h"

#include "ops/core/indexing.h"
#include "ops/core/layout.h"
#include "support/stack.h"

namespace ferrule::passes {

Value reorder(const Value& x, const Ints& order) {
  ops::Definition made(x);
  std::optional<ops::Transpose> earlier = made.as<ops::Transpose>();
  return earlier ? transpose(made[0], permuted(earlier->order, order)) : transpose(x, order);
}

bool only_moves(const ir::OpCall& call) {
  std::optional<ops::ScatterNd> scatter = ir::match<ops::ScatterNd>(&call);
  return call.op->fusion == ir::Fusion::Injective || ir::match<ops::Broadcast>(&call) ||
         call.op->name == "where" || (scatter && scatter->combine.empty());
}

ir::Expr map_blocks(const ir::Expr& e, const std::function<ir::Let(const ir::Let&)>& change) {
  require_stack();
  auto rebuild = [&](ir::Expr& block) { block = ir::Expr::make(change(block.get<ir::Let>())); };
  if (const auto* branch = e.as<ir::If>()) {
    ir::If copy = *branch;
    rebuild(copy.then_branch);
    rebuild(copy.else_branch);
    return ir::Expr::make(std::move(copy), e.origin());
  }
  if (const auto* match = e.as<ir::Match>()) {
    ir::Match copy = *match;
    for (ir::Clause& clause : copy.clauses) rebuild(clause.body);
    return ir::Expr::make(std::move(copy), e.origin());
  }
  if (e.as<ir::Function>() == nullptr) return e;
  ir::Function copy = e.get<ir::Function>();
  rebuild(copy.body);
  return ir::Expr::make(std::move(copy), e.origin());
}

ir::Function rewrite_calls(const ir::Function& function, const std::function<Value(const Site&)>& change,
                           const ir::Evaluator& evaluate) {
  ir::Builder builder(evaluate);
  std::unordered_map<ir::Expr, ir::Expr> renamed;
  auto current = [&](const ir::Expr& atom) { return renamed.try_emplace(atom, atom).first->second; };
  for (const ir::Binding& binding : function.bindings()) {
    builder.set_origin(binding.value.origin());
    if (const auto* check = binding.value.as<ir::Require>()) {
      builder.require_later(*check);
      continue;
    }
    const auto& call = binding.value.get<ir::OpCall>();
    Site site{builder, binding.var(), call,
              map(call.args, [&](const ir::Expr& arg) { return Value(builder, current(arg)); })};
    Value replacement = change(site);
    renamed[binding.var()] = (replacement ? replacement : site.repeat(site.operands)).atom();
  }
  return builder.finish(function, map(function.results(), current));
}

}  // namespace ferrule::passes
