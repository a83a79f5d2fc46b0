#include "passes/tidy.h"

#include "ir/flatten.h"
#include "ir/rebuild.h"
#include "ir/replay.h"
#include "ir/structural.h"
#include "ir/walk.h"

namespace ferrule::passes {
namespace {

using ir::NodeKind;
using ir::Ref;
using NodeSet = std::unordered_set<Ref>;

bool any_child_in(const Ref& node, const NodeSet& set) {
  bool found = false;
  for_each_child(node, [&](const Ref& child, bool) { found |= set.contains(child); });
  return found;
}

/// The nodes whose evaluation may do more than give a value.
NodeSet with_effects(const std::vector<Ref>& order) {
  constexpr std::array effects = {NodeKind::Call,   NodeKind::RefNew,  NodeKind::RefRead, NodeKind::RefWrite,
                                  NodeKind::Narrow, NodeKind::Require, NodeKind::Match};
  NodeSet found;
  for (const Ref& node : order) {
    if (node.kind() != NodeKind::Function && (contains(effects, node.kind()) || any_child_in(node, found)))
      found.insert(node);
  }
  return found;
}

/// The variables that are only names for values without effects.
ir::Aliases pure_bindings(const Ref& root) {
  std::vector<Ref> order = post_order(root);
  NodeSet effects = with_effects(order);
  ir::Aliases values;
  std::unordered_map<Ref, int> times_bound;
  for (const Ref& node : order) {
    for_each_child(node, [&](const Ref& child, bool is_binder) {
      for (const Ref& var : is_binder ? variables_of(ir::Pattern(child)) : ir::Exprs()) ++times_bound[var];
    });
    if (node.as<ir::Let>() == nullptr) continue;
    for (const auto& [var, value] : node.get<ir::Let>().bindings) {
      if (var.as<ir::Var>() == nullptr || !value || effects.contains(value)) continue;
      // An annotation may bind sizes.
      if (const Ref& type = var.get<ir::Var>().type; !type || size_vars(type).empty()) values[var] = value;
    }
  }
  std::erase_if(values, [&](const auto& entry) { return times_bound[entry.first] != 1; });
  return values;
}

/// Without the variables that are used before they have a value, as a closure's own name may be.
ir::Aliases without_cycles(const Ref& root, ir::Aliases aliases) {
  NodeSet seen, cyclic;
  for (const Ref& node : post_order(root, aliases)) {
    auto alias = aliases.find(node);
    if (alias != aliases.end() && !seen.contains(alias->second)) cyclic.insert(node);
    for_each_child(node, [&](const Ref& child, bool) {
      if (alias == aliases.end() && !seen.contains(child)) cyclic.insert(child);
    });
    seen.insert(node);
  }
  return std::erase_if(aliases,
                       [&](const auto& entry) {
                         return cyclic.contains(entry.first) || cyclic.contains(entry.second);
                       }) == 0
             ? aliases
             : without_cycles(root, aliases);
}

/// `drops` is given the variables as they were in `old`.
Ref without_bindings(const Ref& old, const Ref& node, const std::function<bool(const Ref& var)>& drops) {
  if (node.as<ir::Let>() == nullptr) return node;
  ir::Let kept{{}, node.get<ir::Let>().body};
  for (size_t i = 0; const ir::Binding& binding : node.get<ir::Let>().bindings) {
    if (!drops(old.get<ir::Let>().bindings[i++].var())) kept.bindings.push_back(binding);
  }
  if (kept.bindings.empty()) return kept.body;
  return kept.bindings.size() == node.get<ir::Let>().bindings.size()
             ? node
             : Ref::make(std::move(kept), node.origin());
}

Ref inline_these(const Ref& root, const ir::Aliases& aliases) {
  auto drops = [&](const Ref& var) { return aliases.contains(var); };
  return rebuild(
      root, [&](const Ref& old, const Ref& node) { return without_bindings(old, node, drops); }, aliases);
}

/// The nodes that operators make from constants alone.
NodeSet constant_nodes(const Ref& root, const ir::Aliases& aliases) {
  NodeSet found;
  for (const Ref& node : post_order(root, aliases)) {
    const auto* call = node.as<ir::OpCall>();
    bool is_step = (call != nullptr && has_fixed_attrs(*call)) || node.kind() == NodeKind::Tuple ||
                   node.kind() == NodeKind::Project;
    if (node.kind() == NodeKind::Constant || node.kind() == NodeKind::Number ||
        (aliases.contains(node) && found.contains(aliases.at(node))) ||
        (is_step &&
         std::ranges::all_of(operands_of(ir::Expr(node)), [&](const Ref& x) { return found.contains(x); })))
      found.insert(node);
  }
  return found;
}

/// The value of each, from one compile.
ir::Exprs values_of(const ir::Exprs& constants, const ir::Evaluator& evaluate) {
  ir::Builder b(evaluate);
  ir::Expr all = replay(b, ir::Expr::make(ir::Tuple{constants}), {}, {});
  ir::Exprs pending = leaves_of(all);
  std::erase_if(pending, [](const Ref& atom) { return atom.as<ir::Constant>() != nullptr; });
  ir::Aliases computed;
  for (size_t i = 0; runtime::Tensor & value :
                     pending.empty() ? std::vector<runtime::Tensor>() : evaluate(b.finish({}, pending, {})))
    computed[pending[i++]] = ir::make_constant(std::move(value));
  return rebuild(all, [](const Ref&, const Ref& node) { return node; }, computed).get<ir::Tuple>().items;
}

}  // namespace

Ref name_steps(const Ref& root) {
  if (root.as<ir::Module>() != nullptr) {
    ir::Module module = root.get<ir::Module>();
    for (auto& [name, function] : module.functions) function = ir::Expr(name_steps(function));
    return Ref::make(std::move(module));
  }
  ir::Expr block = flatten(ir::Expr(root), /*is_open=*/true).block;
  return root.as<ir::Function>() != nullptr ? block.get<ir::Let>().bindings[0].value : block;
}

Ref inline_bindings(const Ref& root) { return inline_these(root, without_cycles(root, pure_bindings(root))); }

Ref remove_dead_code(const Ref& root) {
  ir::Aliases pure = pure_bindings(root);
  NodeSet reached;
  for (std::vector<Ref> pending = {root}; !pending.empty();) {
    Ref node = std::move(pending.back());
    pending.pop_back();
    if (!node || !reached.insert(node).second) continue;
    if (pure.contains(node)) pending.push_back(pure[node]);
    if (const auto* let = node.as<ir::Let>()) {
      for (const ir::Binding& binding : let->bindings) {
        if (!pure.contains(binding.var())) pending.push_back(binding.value);
      }
      pending.push_back(let->body);
    } else {
      for_each_child(node, [&](const Ref& child, bool) { pending.push_back(child); });
    }
  }
  auto is_dead = [&](const Ref& var) { return pure.contains(var) && !reached.contains(var); };
  return rebuild(root, [&](const Ref& old, const Ref& node) { return without_bindings(old, node, is_dead); });
}

Ref merge_duplicates(const Ref& root) {
  // Equal nodes have the same operands by now, so a node's own fields decide.
  std::map<std::pair<std::string, std::vector<const void*>>, std::vector<Ref>> seen;
  return rebuild(root, [&](const Ref&, const Ref& node) {
    const auto* call = node.as<ir::OpCall>();
    const auto* item = node.as<ir::Project>();
    const auto* constant = node.as<ir::Constant>();
    bool is_scalar =
        node.kind() == NodeKind::Number || (constant != nullptr && constant->value.shape.empty());
    if (call == nullptr && item == nullptr && !is_scalar && node.kind() != NodeKind::Tuple) return node;
    std::string own = is_scalar         ? fingerprint(node)
                      : call != nullptr ? call->op->name
                                        : std::to_string(item != nullptr ? item->index : -1);
    std::vector<Ref>& alike =
        seen[{own, map(operands_of(ir::Expr(node)), [](const Ref& x) { return x.identity(); })}];
    auto same = std::ranges::find_if(alike, [&](const Ref& other) {
      return call == nullptr || other.get<ir::OpCall>().attrs == call->attrs;
    });
    return same != alike.end() ? *same : alike.emplace_back(node);
  });
}

Ref compute_constants(const Ref& root, const ir::Evaluator& evaluate) {
  ir::Aliases aliases = without_cycles(root, pure_bindings(root));
  NodeSet constant = constant_nodes(root, aliases);
  std::erase_if(aliases, [&](const auto& entry) { return !constant.contains(entry.first); });
  Ref whole = Ref::make(ir::Array{{ir::Expr(inline_these(root, aliases))}});

  constant = constant_nodes(whole, {});
  ir::Exprs outermost;
  for (const Ref& node : post_order(whole)) {
    for_each_child(node, [&](const Ref& child, bool) {
      if (!constant.contains(node) && constant.contains(child) && is_compound(child.kind()))
        outermost.emplace_back(child);
    });
  }
  ir::Aliases computed;
  for (size_t i = 0; const Ref& value : values_of(outermost, evaluate)) computed[outermost[i++]] = value;
  auto decide = [](const Ref&, const Ref& node) -> Ref {
    const auto* branch = node.as<ir::If>();
    std::optional<ir::Dim> condition = branch != nullptr ? scalar_value(branch->condition) : std::nullopt;
    if (!condition || (*condition)->dtype != DType::Bool) return node;
    return is_true(*condition) ? branch->then_branch : branch->else_branch;
  };
  return rebuild(whole, decide, computed).get<ir::Array>().items[0];
}

}  // namespace ferrule::passes
