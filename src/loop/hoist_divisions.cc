#include <unordered_set>

#include "arith/rewrite.h"
#include "loop/passes.h"

namespace ferrule::loop {
namespace {

using arith::Op;

std::unordered_set<Expr> variables_set_by(const For& loop) {
  std::unordered_set<Expr> variables = {loop.var};
  for_each_stmt(loop.body, [&](const Stmt& stmt) {
    if (const auto* assign = std::get_if<Assign>(&stmt.node)) variables.insert(assign->var);
    if (const auto* inner = std::get_if<For>(&stmt.node)) variables.insert(inner->var);
  });
  return variables;
}

bool is_slow_division(const Expr& e) {
  return (e->op == Op::FloorDiv || e->op == Op::FloorMod) && is_index(e) && !is_const(e->args[1]) &&
         e->bounds.lo >= 0;
}

/// Replaces them by variables, which are set at the end of `before`.
void take_divisions_from(For& loop, Block& before) {
  std::unordered_set<Expr> changing = variables_set_by(loop);
  arith::Substitution taken;
  transform_exprs(loop.body, [&](const Expr& whole) {
    bool has_some = false;
    visit(whole, [&](const Expr& e) {
      if (!is_slow_division(e) ||
          std::ranges::any_of(find_all(e, Op::Var), [&](const Expr& var) { return changing.contains(var); }))
        return true;
      has_some = true;
      if (auto [entry, is_new] = taken.try_emplace(e); is_new) {
        entry->second =
            e->bounds.hi < INT32_MAX ? arith::index_var("part", e->bounds.hi + 1) : arith::size_var("part");
        before.push_back({Assign{entry->second, e}});
      }
      return false;
    });
    return has_some ? substitute(whole, taken) : whole;
  });
}

void hoist_within(Block& block) {
  Block rewritten;
  for (Stmt& stmt : block) {
    if (auto* loop = std::get_if<For>(&stmt.node)) take_divisions_from(*loop, rewritten);
    for (Block* inner : blocks_of(stmt)) hoist_within(*inner);
    rewritten.push_back(std::move(stmt));
  }
  block = std::move(rewritten);
}

}  // namespace

void hoist_divisions(Kernel& kernel) {
  if (kernel.on_gpu && !kernel.sizes.empty()) hoist_within(kernel.body);
}

}  // namespace ferrule::loop
