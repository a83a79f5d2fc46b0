#pragma once

#include "ops/core/common.h"

namespace ferrule::ops {

/// Takes each row of integer keys [rows, features] down some decision trees, and combines the leaves that it
/// reaches into [rows, targets].
///
/// The other operands are the nodes [nodes, 4] in the keys' dtype, the trees [trees, 2] in i32, and the
/// leaves [leaves, width]. A tree is its root, and the first of the `width` targets that its leaves are for.
struct Forest {
  static constexpr const char* name = "trees.forest";
  static constexpr Fusion fusion = Fusion::Opaque;
  std::string combine = "add";
  int64_t targets = 1;
  static void fields(auto&& f) {
    f("combine", &Forest::combine);
    f("targets", &Forest::targets);
  }

  /// A row goes on to `Next`, or to the node after that if its key exceeds the threshold. That is always an
  /// earlier node, except that a leaf leads to itself. So a step has no branch.
  enum Field : uint8_t { Feature, Threshold, Next, Leaf, Fields };

  TensorInfo infer(TypeContext& ctx) const;
  void emit(loop::Builder& b, const Tensors& x, const Expr& out) const;
};

}  // namespace ferrule::ops
