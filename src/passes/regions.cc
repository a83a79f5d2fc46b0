#include <ranges>

#include "ir/walk.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using ir::Binding;
using ir::Expr;

/// Operator calls wait until something needs one of them, or must not be overtaken by them.
///
/// A call on constants alone is copied into every region that uses it, where it can be folded. So a weight
/// that is transposed outside a loop is still packed while compiling.
class RegionOutliner {
 public:
  explicit RegionOutliner(const Expr& function) {
    walk(function, [&](const ir::Ref& node) {
      if (const auto* let = node.as<ir::Let>()) survey(*let);
      return is_compound(node.kind());
    });
  }

  ir::Let outline(const ir::Let& let) {
    ir::Let result{{}, let.body};
    std::vector<Binding> waiting;
    std::unordered_set<Expr> awaited;
    auto flush = [&] {
      add_region(std::exchange(waiting, {}), result.bindings);
      awaited = {};
    };
    for (const Binding& binding : let.bindings) {
      if (binding.value.as<ir::OpCall>() != nullptr || binding.value.as<ir::Require>() != nullptr) {
        waiting.push_back(binding);
        awaited.insert(binding.var());
        continue;
      }
      bool must_wait = contains(barriers, binding.value.kind());
      if (!must_wait)
        for_each_use(binding.value, [&](const Expr& var) { must_wait |= awaited.contains(var); });
      if (must_wait) flush();
      result.bindings.push_back({binding.pattern, map_blocks(binding.value, [this](const ir::Let& inner) {
                                   return outline(inner);
                                 })});
    }
    flush();
    return result;
  }

 private:
  static constexpr std::array barriers = {ir::NodeKind::Call, ir::NodeKind::If, ir::NodeKind::Match,
                                          ir::NodeKind::RefWrite};

  /// Blocks are met before those inside them.
  void survey(const ir::Let& let) {
    auto count = [this](const ir::Exprs& atoms) {
      for (const Expr& atom : atoms) ++uses_[atom];
    };
    for (const Binding& binding : let.bindings) {
      const auto* call = binding.value.as<ir::OpCall>();
      if (call == nullptr) {
        count(binding.value.as<ir::Var>() != nullptr ? ir::Exprs{binding.value} : operands_of(binding.value));
        continue;
      }
      auto is_constant = [this](const Expr& arg) {
        return arg.as<ir::Constant>() != nullptr || copied_.contains(arg);
      };
      if (call->args.empty() || (has_fixed_attrs(*call) && std::ranges::all_of(call->args, is_constant) &&
                                 ir::to_ints(info_of(binding.var()).shape)))
        copied_[binding.var()] = {binding.value, copied_.size()};
      for (const Expr& arg : call->args) uses_[arg] += copied_.contains(arg) ? 0 : 1;
    }
    count(let.body.as<ir::Tuple>() != nullptr ? let.body.get<ir::Tuple>().items : ir::Exprs{let.body});
  }

  /// The copied calls that `members` need, in their order.
  std::vector<Binding> constants_for(const std::vector<Binding>& members) const {
    std::map<size_t, Binding> needed;
    ir::Exprs pending;
    for (const Binding& member : members) pending = concat(std::move(pending), arguments_of(member.value));
    while (!pending.empty()) {
      auto found = copied_.find(pending.back());
      pending.pop_back();
      if (found != copied_.end() &&
          needed.try_emplace(found->second.order, found->first, found->second.call).second)
        pending = concat(std::move(pending), arguments_of(found->second.call));
    }
    return map(needed, [](const auto& entry) { return entry.second; });
  }

  void add_region(const std::vector<Binding>& members, std::vector<Binding>& bindings) {
    ir::Builder builder;
    std::unordered_map<Expr, Expr> inner;
    std::unordered_map<Expr, int64_t> inner_uses;
    ir::Exprs params, args;
    for (const Binding& member : concat(constants_for(members), members)) {
      builder.set_origin(member.value.origin());
      if (const auto* check = member.value.as<ir::Require>()) {
        builder.require_later(*check);
        continue;
      }
      const auto& call = member.value.get<ir::OpCall>();
      Expr result = builder.call(*call.op, call.attrs, map(call.args, [&](const Expr& arg) {
        if (arg.as<ir::Constant>() != nullptr) return arg;
        inner_uses[arg] += copied_.contains(arg) ? 0 : 1;
        Expr& own = inner[arg];
        return own ? own : own = params.emplace_back(make_var("", info_of(args.emplace_back(arg))));
      }));
      inner[member.var()] = result;
    }
    ir::Exprs escaping;
    for (const Binding& member : members) {
      if (member.pattern && uses_[member.var()] > inner_uses[member.var()]) escaping.push_back(member.var());
    }
    ir::Function region =
        builder.finish(params, map(escaping, [&](const Expr& var) { return inner[var]; }), {});
    if (escaping.empty() && region.bindings().empty()) return;
    bindings.push_back(
        {escaping.size() == 1 ? escaping[0] : tuple_pattern(escaping),
         Expr::make(ir::Call{Expr::make(std::move(region)), args}, members.back().value.origin())});
  }

  struct Copied {
    Expr call;
    size_t order;
  };
  std::unordered_map<Expr, Copied> copied_;
  std::unordered_map<Expr, int64_t> uses_;  ///< Not counting those of a copied call by other calls.
};

}  // namespace

ir::Module outline_regions(const ir::Module& module) {
  ir::Module result = module;
  for (auto& [name, function] : result.functions) {
    RegionOutliner outliner(function);
    function = map_blocks(function, [&](const ir::Let& body) { return outliner.outline(body); });
  }
  return result;
}

ir::Module map_regions(const ir::Module& module,
                       const std::function<ir::Function(const ir::Function&)>& change) {
  std::function<ir::Let(const ir::Let&)> in_block = [&](ir::Let let) {
    for (Binding& binding : let.bindings) {
      const auto* call = binding.value.as<ir::Call>();
      const auto* region = call != nullptr ? call->callee.as<ir::Function>() : nullptr;
      binding.value = region != nullptr ? Expr::make(ir::Call{Expr::make(change(*region)), call->args},
                                                     binding.value.origin())
                                        : map_blocks(binding.value, in_block);
    }
    return let;
  };
  ir::Module result = module;
  for (auto& [name, function] : result.functions) function = map_blocks(function, in_block);
  return result;
}

}  // namespace ferrule::passes
