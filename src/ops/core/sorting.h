#pragma once

#include "ops/core/order.h"

namespace ferrule::ops {

/// The first `count` positions that `argsort` would give, without sorting the rest. `simplify` makes one of
/// each slice of a sort, which is how sources ask for the top k, a median, or the elements that are not zero.
struct FirstInOrder : Argsort {
  static constexpr const char* name = "order.first";
  Exprs count;  ///< One entry.
  static void fields(auto&& f) {
    Argsort::fields(f);
    f("count", &FirstInOrder::count);
  }

  TensorInfo infer(TypeContext& ctx) const;
  void emit(loop::Builder& b, const Tensors& x, const Expr& out) const;
};

/// An unsigned integer whose rising order is the one in which `argsort` puts the elements.
Expr sort_key(const Expr& element, bool descending);

}  // namespace ferrule::ops
