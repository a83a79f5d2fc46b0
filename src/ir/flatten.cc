#include "ir/flatten.h"

#include <ranges>
#include <unordered_set>

#include "ir/op.h"
#include "ir/walk.h"
#include "support/stack.h"

namespace ferrule::ir {
namespace {

class Flattener {
 public:
  Flattener(bool is_open, std::unordered_map<Expr, Expr>* atoms) : is_open_(is_open), all_atoms_(atoms) {}

  Flattened run(const Expr& root) {
    Block top{.source = root};
    Expr result = evaluate(root, top);
    if (all_atoms_ != nullptr) all_atoms_->merge(top.atoms);
    return {Expr::make(Let{std::move(top.bindings), result}), std::move(globals_)};
  }

 private:
  struct Block {
    Block* parent = nullptr;
    Expr source;
    std::vector<Binding> bindings;
    std::unordered_map<Expr, Expr> atoms;  ///< Of variables, and of the nodes evaluated here.
    /// It binds a variable of an outer block again, so what that block has evaluated may not apply.
    bool shadows = false;
    std::optional<std::unordered_set<Expr>> always_used;
  };

  static Expr lookup(const Expr& e, const Block& from) {
    for (const Block* block = &from; block != nullptr; block = block->parent) {
      if (auto known = block->atoms.find(e); known != block->atoms.end()) return known->second;
      if (block->shadows && e.kind() != NodeKind::Var) break;
    }
    return {};
  }

  static bool always_uses(Block& block, const Expr& e) {
    if (!block.always_used) {
      std::unordered_set<Expr>& used = block.always_used.emplace();
      for (Exprs pending = {block.source}; !pending.empty();) {
        Expr next = std::move(pending.back());
        pending.pop_back();
        if (!next || !is_compound(next.kind()) || !used.insert(next).second) continue;
        pending = concat(std::move(pending), operands_of(next));
        if (const auto* let = next.as<Let>()) {
          for (const Binding& binding : let->bindings) pending.push_back(binding.value);
          pending.push_back(let->body);
        }
      }
    }
    return block.always_used->contains(e);
  }

  static Block& owner_of(const Expr& e, Block& from) {
    Block* owner = &from;
    for (Block* block = &from; !block->shadows && block->parent != nullptr; block = block->parent) {
      if (always_uses(*block->parent, e)) owner = block->parent;
    }
    return *owner;
  }

  /// What `e` stands for, if that needs no evaluation.
  Expr known(const Expr& e, const Block& block) {
    if (!e || !is_expression(e.kind())) refuse_node(e, "an operand", "expression");
    if (const auto* global = e.as<Global>()) globals_.insert(global->name);
    if (e.kind() != NodeKind::Var && e.kind() != NodeKind::Shape && !is_compound(e.kind())) return e;
    Expr atom = lookup(e, block);
    if (atom || e.kind() != NodeKind::Var) return atom;
    if (is_open_) return e;
    throw Error(ErrorKind::Value, "variable {} is not in scope", quote(e.get<Var>().name)).at(e.origin());
  }

  /// Visits operands with a stack of its own, so a long chain of nested calls does not recurse.
  Expr evaluate(const Expr& root, Block& start) {
    require_stack();
    for (std::vector<std::pair<Expr, Block*>> pending = {{root, &start}}; !pending.empty();) {
      auto [next, user] = pending.back();
      size_t waiting = pending.size();
      if (!known(next, *user)) {
        Block& block = owner_of(next, *user);
        Exprs operands = operands_of(next);
        for (const Expr& operand : std::views::reverse(operands)) {
          if (!known(operand, block)) pending.emplace_back(operand, &block);
        }
        if (pending.size() > waiting) continue;
        try {
          Expr atom =
              rebuild(next, map(operands, [&](const Expr& e) { return use(known(e, block), block); }), block);
          block.atoms[next] = atom;
        } catch (Error& error) {
          throw error.at(next.origin());
        }
      }
      pending.pop_back();
    }
    return known(root, start);
  }

  bool is_generic(const Expr& atom) const {
    return atom.as<Global>() != nullptr || atom.as<Extern>() != nullptr || closures_.contains(atom);
  }

  /// The new variable has the function's name, for messages.
  Expr use(const Expr& atom, Block& block) const {
    if (!is_generic(atom)) return atom;
    if (const auto* global = atom.as<Global>()) return emit(atom, block, "@" + global->name);
    if (const auto* external = atom.as<Extern>()) return emit(atom, block, external->name);
    return emit(atom, block, atom.get<Var>().name);
  }

  static Expr emit(const Expr& value, Block& block, std::string name = "") {
    block.bindings.push_back({Expr::make(Var{std::move(name)}, value.origin()), value});
    return block.bindings.back().var();
  }

  Expr rebuild(const Expr& e, Exprs x, Block& block) {
    auto step = [&](auto node) { return emit(Expr::make(std::move(node), e.origin()), block); };
    switch (e.kind()) {
      case NodeKind::OpCall: return step(OpCall{e.get<OpCall>().op, e.get<OpCall>().attrs, std::move(x)});
      case NodeKind::Call: return step(Call{x[0], sublist(x, 1, std::ssize(x))});
      case NodeKind::Tuple: return step(Tuple{std::move(x)});
      case NodeKind::Project: return step(Project{x[0], e.get<Project>().index});
      case NodeKind::Array: return step(Array{std::move(x)});
      case NodeKind::Construct: return step(Construct{e.get<Construct>().constructor, std::move(x)});
      case NodeKind::RefNew: return step(RefNew{x[0]});
      case NodeKind::RefRead: return step(RefRead{x[0]});
      case NodeKind::RefWrite: return step(RefWrite{x[0], x[1]});
      case NodeKind::Narrow: return step(Narrow{x[0], annotation(e.get<Narrow>().type, block)});
      case NodeKind::Let: return splice(e, block);
      case NodeKind::Function: return closure(e, {}, block);
      case NodeKind::If:
        return step(If{x[0], nested({}, e.get<If>().then_branch, block).body,
                       nested({}, e.get<If>().else_branch, block).body});
      case NodeKind::Match:
        return step(Match{x[0],
                          map(e.get<Match>().clauses,
                              [&](const Clause& clause) {
                                Function flat = nested(Patterns{clause.pattern}, clause.body, block);
                                return Clause{flat.params[0], flat.body};
                              }),
                          e.get<Match>().partial});
      default: return emit(e, block);
    }
  }

  /// A block that starts by binding `patterns`, in the shape of a function.
  template <class Binder = Pattern>
  Function nested(const std::vector<Binder>& patterns, const Expr& body, Block& parent,
                  const Type& result_type = {}) {
    Block block{&parent, body};
    Function flat{map(patterns, [&](const Pattern& pattern) { return Expr(declare(pattern, block)); })};
    flat.result_type = annotation(result_type, block);
    Expr result = use(evaluate(body, block), block);
    if (all_atoms_ != nullptr) all_atoms_->merge(block.atoms);
    flat.body = Expr::make(Let{std::move(block.bindings), result}, body.origin());
    return flat;
  }

  Expr closure(const Expr& e, const Expr& name, Block& block) {
    const auto& function = e.get<Function>();
    Expr var = Expr::make(Var{name ? name.get<Var>().name : ""}, e.origin());
    closures_.insert(var);
    if (name) define(name, var, block);
    for (const Expr& param : function.params) expect<Var>(param, "a parameter");
    Function flat = nested(function.params, function.body, block, function.result_type);
    flat.result_names = function.result_names;
    flat.type_params = function.type_params;
    flat.constraints = function.constraints;
    block.bindings.push_back({var, Expr::make(std::move(flat), e.origin())});
    return var;
  }

  Expr splice(Expr e, Block& block) {
    Exprs chain;
    for (; e.as<Let>() != nullptr && !lookup(e, block); e = chain.back().get<Let>().body) {
      for (const Binding& binding : chain.emplace_back(e).get<Let>().bindings) add_binding(binding, block);
    }
    Expr result = evaluate(e, block);
    for (const Expr& let : chain) block.atoms[let] = result;
    return result;
  }

  void add_binding(const Binding& binding, Block& block) {
    const auto* var = binding.pattern.as<Var>();
    bool is_new_closure =
        var != nullptr && binding.value.as<Function>() != nullptr && !lookup(binding.value, block);
    Expr atom =
        is_new_closure ? closure(binding.value, binding.var(), block) : evaluate(binding.value, block);
    if (is_new_closure) block.atoms[binding.value] = atom;
    if (!binding.pattern) return;
    if (var == nullptr || (var->type && !is_generic(atom))) {
      Expr value = use(atom, block);
      return block.bindings.push_back({declare(binding.pattern, block), value});
    }
    // The variable is only another name.
    if (!is_new_closure) define(binding.var(), atom, block);
    if (var->type) block.bindings.push_back({renamed(binding.var(), block), atom});
  }

  static void define(const Expr& var, const Expr& atom, Block& block) {
    block.shadows = block.shadows || lookup(var, block);
    if (!block.atoms.emplace(var, atom).second)
      throw Error(ErrorKind::Value, "variable {} is bound twice", quote(var.get<Var>().name))
          .at(var.origin());
  }

  Expr renamed(const Expr& var, const Block& block) {
    return Expr::make(Var{var.get<Var>().name, annotation(var.get<Var>().type, block)}, var.origin());
  }

  Pattern declare(const Pattern& pattern, Block& block) {
    require_stack();
    auto declare_all = [&](const Patterns& parts) {
      return map(parts, [&](const Pattern& part) { return declare(part, block); });
    };
    if (const auto* tuple = pattern.as<TuplePattern>())
      return Pattern::make(TuplePattern{declare_all(tuple->items)}, pattern.origin());
    if (const auto* data = pattern.as<ConstructorPattern>())
      return Pattern::make(ConstructorPattern{data->constructor, declare_all(data->args)}, pattern.origin());
    if (pattern.as<WildcardPattern>() != nullptr) return pattern;
    if (pattern.as<Var>() == nullptr) refuse_node(pattern, "a pattern", "pattern");
    Expr var = renamed(Expr(pattern), block);
    define(Expr(pattern), var, block);
    return var;
  }

  Type annotation(const Type& type, const Block& block) {
    return rewrite_type(type, {[&](const Type& var) {
                          return var.as<Var>() != nullptr ? Type(known(Expr(var), block)) : var;
                        }});
  }

  bool is_open_;
  std::unordered_map<Expr, Expr>* all_atoms_;
  std::unordered_set<Expr> closures_;
  std::set<std::string> globals_;
};

}  // namespace

Flattened flatten(const Expr& root, bool is_open, std::unordered_map<Expr, Expr>* atoms) {
  return Flattener(is_open, atoms).run(root);
}

}  // namespace ferrule::ir
