#include <unordered_map>

#include "arith/rewrite.h"
#include "ir/builder.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using ir::Expr;

/// Evaluates a program as far as tensors allow: what is left is the operator calls, in order. A value here
/// is an atom, a tuple of values, or a function.
class Flattener {
 public:
  explicit Flattener(const ir::Module& module) : module_(module) {}

  ir::Function flatten() {
    const ir::Function& main = module_.main();
    Scope scope;
    for (const Expr& param : main.params) {
      if (!param.get<ir::Var>().type)
        throw Error(ErrorKind::Type, "input {} needs a type", quote(param.get<ir::Var>().name))
            .at(param.origin());
      scope.values[param] = param;
    }
    ir::Exprs results;
    collect(evaluate(main.body, scope), results);
    return builder_.finish(main.params, results, main.result_names);
  }

 private:
  struct Scope {
    std::unordered_map<Expr, Expr> values;  ///< Of variables, and of shared expressions.
    arith::Substitution sizes;
  };

  static constexpr int most_depth = 200;

  static void collect(const Expr& value, ir::Exprs& tensors) {
    if (const auto* tuple = value.as<ir::Tuple>()) {
      for (const Expr& item : tuple->items) collect(item, tensors);
    } else {
      info_of(value);  // Throws unless it is a tensor.
      tensors.push_back(value);
    }
  }

  /// Visits operands with a stack of its own, so a long chain of nested calls does not recurse.
  Expr evaluate(const Expr& root, Scope& scope) {
    ir::Exprs pending = {root};
    while (!pending.empty()) {
      Expr next = pending.back();
      size_t waiting = pending.size();
      if (!scope.values.contains(next)) {
        ir::Exprs operands = operands_of(next);
        std::copy_if(operands.rbegin(), operands.rend(), std::back_inserter(pending),
                     [&](const Expr& e) { return !scope.values.contains(e); });
        if (pending.size() > waiting) continue;
        try {
          Expr value = reduce(next, map(operands, [&](const Expr& e) { return scope.values.at(e); }), scope);
          scope.values[next] = value;
        } catch (Error& error) {
          throw error.at(next.origin());
        }
      }
      pending.pop_back();
    }
    return scope.values.at(root);
  }

  static ir::Exprs operands_of(const Expr& e) {
    if (const auto* call = e.as<ir::Call>()) return concat({call->callee}, call->args);
    if (const auto* tuple = e.as<ir::Tuple>()) return tuple->items;
    if (const auto* item = e.as<ir::Project>()) return {item->tuple};
    return arguments_of(e);
  }

  Expr reduce(const Expr& e, const ir::Exprs& operands, Scope& scope) {
    builder_.set_origin(e.origin());
    switch (e.kind()) {
      case ir::NodeKind::Constant:
      case ir::NodeKind::Function: return e;
      case ir::NodeKind::Var:
        throw Error(ErrorKind::Value, "variable {} is not in scope", quote(e.get<ir::Var>().name));
      case ir::NodeKind::Global: return global(e.get<ir::Global>().name);
      case ir::NodeKind::Tuple: return Expr::make(ir::Tuple{operands});
      case ir::NodeKind::Project: return project(operands[0], e.get<ir::Project>().index);
      case ir::NodeKind::OpCall: return call_op(e.get<ir::OpCall>(), operands, scope);
      case ir::NodeKind::Call:
        return inline_call(operands[0], sublist(operands, 1, std::ssize(operands)), scope);
      case ir::NodeKind::Let: return evaluate_let(e.get<ir::Let>(), scope);
      case ir::NodeKind::Require:
        builder_.require(substitute(e.get<ir::Require>().condition, scope.sizes),
                         e.get<ir::Require>().message);
        return Expr::make(ir::Tuple{});
      default:
        throw Error(ErrorKind::Unsupported, "only dataflow graphs compile, and this program has a {}",
                    e.kind());
    }
  }

  Expr global(const std::string& name) const {
    auto found = module_.functions.find(name);
    if (found == module_.functions.end())
      throw Error(ErrorKind::Value, "there is no function {}", quote(name));
    return found->second;
  }

  static Expr project(const Expr& value, int64_t index) {
    const auto* tuple = value.as<ir::Tuple>();
    if (tuple == nullptr || index < 0 || index >= std::ssize(tuple->items))
      throw Error(ErrorKind::Type, "this value is not a tuple with an item {}", index);
    return tuple->items[index];
  }

  Expr call_op(const ir::OpCall& call, const ir::Exprs& operands, const Scope& scope) {
    ir::Attrs attrs = call.attrs;
    for (ir::Attr& attr : attrs) {
      if (auto* dims = std::get_if<ir::Dims>(&attr))
        *dims = map(*dims, [&](const ir::Dim& dim) { return substitute(dim, scope.sizes); });
    }
    return builder_.call(*call.op, std::move(attrs), operands);
  }

  Expr evaluate_let(const ir::Let& let, Scope& scope) {
    for (const ir::Binding& binding : let.bindings) {
      Expr value = evaluate(binding.value, scope);
      if (binding.var) define(binding.var, value, scope);
    }
    return evaluate(let.body, scope);
  }

  /// Checks `value` against the variable's annotation, if it has one.
  void define(const Expr& var, const Expr& value, Scope& scope) {
    scope.values[var] = value;
    if (!var.get<ir::Var>().type) return;
    builder_.set_origin(var.origin());
    ir::TensorInfo declared = info_of(var), actual = info_of(value);
    std::string mismatch = fmt::format("{} is declared as {}, but its value is {}",
                                       quote(var.get<ir::Var>().name), declared, actual);
    if (declared.dtype != actual.dtype || declared.rank() != actual.rank())
      throw Error(ErrorKind::Type, "{}", mismatch).at(var.origin());
    for (int64_t axis = 0; axis < declared.rank(); ++axis) {
      builder_.require(eq(substitute(declared.dim(axis), scope.sizes), actual.dim(axis)), mismatch);
    }
  }

  Expr inline_call(const Expr& callee, const ir::Exprs& args, const Scope& caller) {
    const auto* function = callee.as<ir::Function>();
    if (function == nullptr) throw Error(ErrorKind::Type, "only a function can be called");
    if (function->params.size() != args.size())
      throw Error(ErrorKind::Type, "the function takes {} arguments, but was given {}",
                  function->params.size(), args.size());
    if (++depth_ > most_depth)
      throw Error(ErrorKind::Unsupported, "calls are nested more than {} deep; recursion does not compile",
                  most_depth);

    // A function of the module has sizes of its own. Any other sees those of the place where it stands.
    bool is_global =
        std::ranges::any_of(module_.functions, [&](const auto& entry) { return entry.second == callee; });
    Scope scope = is_global ? Scope() : function->fused ? Scope{{}, caller.sizes} : caller;
    for (size_t i = 0; i < args.size(); ++i) {
      if (is_global && function->params[i].get<ir::Var>().type)
        bind_sizes(info_of(function->params[i]).shape, info_of(args[i]).shape, scope);
    }
    for (size_t i = 0; i < args.size(); ++i) define(function->params[i], args[i], scope);
    Expr result = evaluate(function->body, scope);
    --depth_;
    const auto* tuple = result.as<ir::Tuple>();
    return tuple != nullptr && tuple->items.size() == 1 ? tuple->items[0] : result;
  }

  static void bind_sizes(const ir::Dims& declared, const ir::Dims& actual, Scope& scope) {
    for (size_t axis = 0; axis < std::min(declared.size(), actual.size()); ++axis) {
      if (declared[axis]->op == arith::Op::Var) scope.sizes.emplace(declared[axis], actual[axis]);
    }
  }

  const ir::Module& module_;
  ir::Builder builder_;
  int depth_ = 0;
};

}  // namespace

ir::Function normalize(const ir::Module& module) { return Flattener(module).flatten(); }

}  // namespace ferrule::passes
