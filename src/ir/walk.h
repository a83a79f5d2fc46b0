#pragma once

// Traversals that follow each node's list of fields.

#include <functional>
#include <unordered_map>

#include "arith/rewrite.h"
#include "ir/expr.h"

namespace ferrule::ir {

/// Calls `on_node` for each node that `parent` refers to, saying whether that field binds variables, and
/// `on_dim` for each scalar expression.
void for_each_child(const Ref& parent, const std::function<void(const Ref&, bool is_binder)>& on_node,
                    const std::function<void(const Dim&, bool is_binder)>& on_dim = nullptr);

/// Calls `enter` once for each node under `root`, parents first. It returns whether to go on into the node.
void walk(const Ref& root, const std::function<bool(const Ref&)>& enter);

/// Calls `use` at least once for each variable that `e` mentions outside of types, bound in it or not.
void for_each_use(const Expr& e, const std::function<void(const Expr&)>& use);

struct Variables {
  Exprs values;
  Types types;
  Dims sizes;  ///< From the oldest to the newest.
};

/// What `root` mentions and nothing in it binds. An annotation binds the sizes in it.
Variables free_variables(const Ref& root);

/// Says what the leaves of a type become. Either may be null, and `variable` may return null, for no change.
struct TypeRewrite {
  /// For a type parameter, or a variable that holds a shape. A parameter of kind Shape becomes a
  /// `ShapeType`, and one of kind BaseType a `TensorType` that has only a dtype.
  std::function<Type(const Type&)> variable;
  std::function<Dim(const Dim&)> dim;
  bool descends = false;  ///< Whether what replaces a variable is rewritten in turn.
};

/// Gives the same node where nothing changes. Throws if the type, written out, would be enormous.
Type rewrite_type(const Type& type, const TypeRewrite& rewrite);

using TypeSubstitution = std::unordered_map<Type, Type>;

/// A dimension with its sizes replaced. If any becomes `?`, so does the whole.
Dim replace_sizes(const Dim& dim, const std::function<Dim(const Dim& size)>& replacement);
Type substitute(const Type& type, const TypeSubstitution& types, const arith::Substitution& sizes = {});

/// Makes `?` of each dimension that mentions a size for which `keeps` is false.
Type forget_sizes(const Type& type, const std::function<bool(const Dim& size)>& keeps);

/// Applies `change` to the scalar expressions in an attribute.
Attr map_dims(Attr attr, const std::function<Dim(const Dim&)>& change);

}  // namespace ferrule::ir
