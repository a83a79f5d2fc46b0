#include <algorithm>

#include "arith/rewrite.h"
#include "loop/passes.h"
#include "support/lists.h"
#include "support/overloaded.h"

namespace ferrule::loop {
namespace {

using arith::Op;

bool divides_by_a_size(const Expr& e) {
  return (e->op == Op::FloorDiv || e->op == Op::FloorMod) && is_index(e) && e->lanes == 1 && e->bounds.lo >= 0 && !is_const(e->args[1]);
}

void collect_defined(const Block& block, Exprs& vars) {
  for (const Stmt& stmt : block) {
    std::visit(Overloaded{[&](const For& s) {
                            vars.push_back(s.var);
                            collect_defined(s.body, vars);
                          },
                          [&](const Branch& s) {
                            collect_defined(s.then_body, vars);
                            collect_defined(s.else_body, vars);
                          },
                          [&](const Assign& s) { vars.push_back(s.var); }, [](const auto&) {}},
               stmt.node);
  }
}

/// Moves the divisions that `loop` does not affect to the end of `before`.
void hoist_from(For& loop, Block& before) {
  Exprs varying = {loop.var};
  collect_defined(loop.body, varying);
  auto is_invariant = [&](const Expr& e) {
    return find_all(e, Op::Checked).empty() && std::ranges::none_of(find_all(e, Op::Var), [&](const Expr& var) { return contains(varying, var); });
  };
  arith::Substitution hoisted;
  transform_exprs(loop.body, [&](const Expr& root) {
    bool found = false;
    visit(root, [&](const Expr& e) {
      if (!divides_by_a_size(e) || !is_invariant(e)) return true;
      auto [entry, is_new] = hoisted.try_emplace(e, arith::size_var("hoisted"));
      if (is_new) before.push_back({Assign{entry->second, e}});
      found = true;
      return false;
    });
    return found ? substitute(root, hoisted) : root;
  });
}

/// Outer loops go first, so a division moves as far as it can in one step.
void hoist_within(Block& block) {
  for (Stmt& stmt : std::exchange(block, {})) {
    if (auto* loop = std::get_if<For>(&stmt.node)) {
      hoist_from(*loop, block);
      hoist_within(loop->body);
    } else if (auto* branch = std::get_if<Branch>(&stmt.node)) {
      hoist_within(branch->then_body);
      hoist_within(branch->else_body);
    }
    block.push_back(std::move(stmt));
  }
}

}  // namespace

void hoist_divisions(Kernel& kernel) {
  if (!kernel.sizes.empty()) hoist_within(kernel.body);
}

}  // namespace ferrule::loop
