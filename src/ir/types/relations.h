#pragma once

// The named relations. Each computes one type from its inputs, and its other arguments must admit that.
//
//   Identity(a -> a)         all its arguments are one type, which the solver sees to by itself
//   Broadcast(a, b -> c)     tensors of one dtype, and the tensor that they broadcast to
//   Item(t -> a; index=i)    item i of a tuple
//   Stack(a -> b)            a tensor, and the same with a new first axis
//   Unstack(a -> b)          a tensor, and the same without its first axis
//   Sizes(a, s -> s)         a shape or a tensor of integers that can be read as the shape s
//
// and the name of any operator, for its operands and its result.

#include "ir/expr.h"

namespace ferrule::ir {

inline constexpr std::string_view identity_relation = "Identity", item_relation = "Item";

/// Throws if there is no relation of this name.
void require_relation(const std::string& name);

/// For a relation other than Identity, whose inputs are no longer unknown.
Type apply_relation(const TypeRelation& relation);

/// What an operator suggests for the inputs that are null in `decided`: see `OpDef::suggest`. It may be
/// empty.
Types suggest_inputs(const TypeRelation& relation, const Types& decided);

}  // namespace ferrule::ir
