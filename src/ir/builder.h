#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ir/op.h"

namespace ferrule::ir {

/// Makes the numbers among the arguments into constants, and counts `axis` from the front.
OpCall settle(OpCall call);

/// The result of a settled call that is no composite. What could not be proved goes into `deferred`.
TensorInfo apply_rule(const OpCall& call, std::vector<Require>& deferred);

/// `number` as a scalar of `dtype`, or if that is unknown, of its own. Throws if it does not fit.
Expr make_constant(const Number& number, DType dtype = DType::Unknown);

/// Makes a layer of a composite with one result. Its type rule is that of its expansion.
OpDef as_layer(OpDef composite, Fusion fusion);

enum class Layers : uint8_t { Whole, Expanded };

/// Runs a function that has no parameters.
using Evaluator = std::function<std::vector<runtime::Tensor>(const Function&)>;

/// Writes a flat function one call at a time, inferring each type as it goes.
///
/// A call may add nothing. One that was made before gives the earlier result, one that changes nothing
/// gives its operand, and one on small tensors with known contents is evaluated on the spot, symbolic
/// sizes and all. That last rule is what resolves `Shape -> Gather -> Concat -> Reshape` chains.
class Builder {
 public:
  /// Shapes, axes and pads fit; weights do not.
  static constexpr int64_t small_count = 2 * max_rank;

  Builder() = default;
  explicit Builder(Layers layers) : layers_(layers) {}
  explicit Builder(Evaluator evaluate) : evaluate_(std::move(evaluate)) {}

  /// The origin of what is added from here on.
  void set_origin(Origin origin) { origin_ = std::move(origin); }
  const Origin& origin() const { return origin_; }

  /// The arguments are tensors or numbers. A composite with several results gives a `Tuple` of atoms.
  Expr call(const OpDef& op, Attrs attrs, Exprs args);
  /// For an operator without attributes.
  Expr call(std::string_view name, Exprs args) { return call(op_named(name), {}, std::move(args)); }
  template <class Op>
    requires std::is_class_v<Op> && requires { Op::name; }
  Expr call(const Op& op, Exprs args) {
    return call(op_named(Op::name), encode_attrs(op), std::move(args));
  }

  /// Writes out a call of a layer, and any layers within it.
  Expr expand_layer(const OpCall& call);

  /// A tensor with these elements: a constant, unless they are symbolic.
  Expr values(DType dtype, Ints shape, Dims elements);
  Expr scalar(const Dim& value) { return values(value->dtype, {}, {value}); }

  /// Throws if `condition` is false, and checks it at run time if it may be.
  void require(const Dim& condition, const std::string& message);
  /// Leaves it for run time even if it is false.
  void require_later(const Require& check);

  /// If `atom` depends on constants alone and there is an evaluator, its value. Otherwise `atom`.
  Expr compute_now(const Expr& atom);
  /// The elements of an integer tensor of fixed shape, as sizes. Those that depend on data are new symbols.
  Dims read_sizes(const Expr& atom);

  /// Binds something other than an operator call. The second form makes an untyped variable for it.
  void bind(Pattern pattern, Expr value) { bindings_.push_back({std::move(pattern), std::move(value)}); }
  template <class Node>
  Expr bind(Node value) {
    Expr var = Expr::make(Var{}, origin_);
    bind(var, Expr::make(std::move(value), origin_));
    return var;
  }

  /// The `Let` of what `write` adds and returns, for a branch or a closure. It sees what came before it.
  Expr block(const std::function<Expr()>& write);
  /// What a branch gives in which `error` was found: it fails at run time, since it may never be taken.
  /// Throws `error` unless it is about values.
  Expr fail_later(const Error& error);

  /// The call that gives `atom`, if one does.
  const OpCall* definition(const Expr& atom) const;
  /// How many bindings come before that call; -1 if there is none.
  int64_t position(const Expr& atom) const;
  /// The elements of a tensor, if they are known and few.
  std::optional<Dims> contents(const Expr& atom, int64_t most = small_count) const;
  /// Whether `atom` depends on constants alone, and so can be computed while compiling.
  bool is_constant(const Expr& atom) const {
    return atom.as<Constant>() != nullptr || constant_.contains(atom);
  }

  /// The function of `params` that gives `results`, without the calls that they do not need.
  Function finish(Exprs params, const Exprs& results, std::vector<std::string> result_names) const;
  /// The same, for new results in the place of those of a dataflow function.
  Function finish(const Function& like, const Exprs& results) const;

 private:
  Expr expand(const OpCall& call);
  std::vector<Binding> needed_for(size_t first, const Exprs& results) const;
  Expr shortcut(const OpCall& call, const TensorInfo& result);
  Expr bind_call(OpCall call, const TensorInfo& result);

  Layers layers_ = Layers::Whole;
  Evaluator evaluate_;
  Origin origin_;
  std::vector<Binding> bindings_;
  std::unordered_map<Expr, int64_t> positions_;
  std::unordered_multimap<uint64_t, Expr> by_hash_;
  std::unordered_map<std::string, Expr> small_constants_;
  std::unordered_set<Expr> constant_;
  std::unordered_set<Dim> required_;
  std::unordered_map<Expr, Expr> computed_;
  std::unordered_map<Expr, Dims> sizes_read_;
};

}  // namespace ferrule::ir
