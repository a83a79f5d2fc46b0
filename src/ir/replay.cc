#include "ir/replay.h"

#include "ir/flatten.h"
#include "ir/walk.h"
#include "support/stack.h"

namespace ferrule::ir {
namespace {

class Replayer {
 public:
  Replayer(Builder& builder, const Exprs& params, const Exprs& operands) : builder_(builder) {
    for (size_t i = 0; i < params.size(); ++i) atoms_[params[i]] = operands[i];
  }

  Expr run(const Let& block) {
    for (const Binding& binding : block.bindings) atoms_[binding.var()] = step(binding.value);
    return value_of(block.body);
  }

 private:
  Expr operand(const Expr& atom) const {
    if (atom.as<Var>() == nullptr) return atom;
    if (auto known = atoms_.find(atom); known != atoms_.end()) return known->second;
    throw Error(ErrorKind::Value, "variable {} is not in scope", quote(atom.get<Var>().name));
  }

  Expr value_of(const Expr& atom) const {
    return atom.as<Number>() != nullptr ? make_constant(atom.get<Number>()) : operand(atom);
  }

  Dim size(const Dim& dim) const { return substitute(dim, sizes_); }

  Expr step(const Expr& e) {
    if (const auto* call = e.as<OpCall>()) {
      auto resolved = [this](const Attr& attr) {
        return map_dims(attr, [this](const Dim& dim) { return size(dim); });
      };
      return builder_.call(*call->op, map(call->attrs, resolved),
                           map(call->args, [this](const Expr& arg) { return operand(arg); }));
    }
    if (const auto* tuple = e.as<Tuple>())
      return Expr::make(Tuple{map(tuple->items, [this](const Expr& item) { return value_of(item); })});
    if (const auto* item = e.as<Project>()) {
      Expr whole = value_of(item->tuple);
      const Exprs& items = expect<Tuple>(whole, "what is indexed").items;
      if (item->index < 0 || item->index >= std::ssize(items))
        throw Error(ErrorKind::Type, "a tuple of {} has no item {}", items.size(), item->index);
      return items[item->index];
    }
    if (const auto* check = e.as<Require>()) {
      builder_.require(size(check->condition), printable(check->message));
      return Expr::make(Tuple{});
    }
    if (const auto* narrow = e.as<Narrow>(); narrow != nullptr && narrow->type.as<ShapeType>() != nullptr)
      return bind_sizes(value_of(narrow->value), narrow->type.get<ShapeType>().dims.value_or(Dims()));
    if (!is_compound(e.kind())) return value_of(e);
    throw Error(ErrorKind::Unsupported, "only operators and tuples can stand here, and not a {}", e.kind());
  }

  Expr bind_sizes(const Expr& atom, const Dims& names) {
    Dims read = builder_.read_sizes(atom);
    if (read.size() != names.size())
      throw Error(ErrorKind::Value, "expected {} sizes, but got {}", names.size(), read.size());
    sizes_.merge(pair_up(names, read));
    return atom;
  }

  Builder& builder_;
  std::unordered_map<Expr, Expr> atoms_;
  arith::Substitution sizes_;
};

}  // namespace

Expr replay(Builder& b, const Expr& body, const Exprs& params, const Exprs& operands) {
  return Replayer(b, params, operands).run(flatten(body, /*is_open=*/true).block.get<Let>());
}

Exprs leaves_of(const Expr& result) {
  require_stack();
  if (result.as<Tuple>() == nullptr) return {result};
  Exprs leaves;
  for (const Expr& item : result.get<Tuple>().items) leaves = concat(std::move(leaves), leaves_of(item));
  return leaves;
}

}  // namespace ferrule::ir
