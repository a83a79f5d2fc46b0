#pragma once

// Operators that move elements without looking at them.

#include "ops/core/common.h"

namespace ferrule::ops {

struct Reshape {
  static constexpr const char* name = "reshape";
  static constexpr Fusion fusion = Fusion::Injective;
  Exprs shape;
  static void fields(auto&& f) { f("shape", &Reshape::shape); }

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

/// Axis i of the result is axis `order[i]` of the operand.
struct Transpose {
  static constexpr const char* name = "transpose";
  static constexpr Fusion fusion = Fusion::Injective;
  Ints order;
  static void fields(auto&& f) { f("order", &Transpose::order); }

  /// If all that it does is to move the last axis forward, as from channels last to channels first.
  std::optional<int64_t> new_place_of_last_axis() const;

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

/// Broadcasts the operand against `shape`.
struct Broadcast {
  static constexpr const char* name = "broadcast";
  static constexpr Fusion fusion = Fusion::Elementwise;
  Exprs shape;
  static void fields(auto&& f) { f("shape", &Broadcast::shape); }

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

/// Along each axis takes `sizes` elements, from `starts`, `steps` apart.
struct Slice {
  static constexpr const char* name = "slice";
  static constexpr Fusion fusion = Fusion::Injective;
  Exprs starts, sizes;
  Ints steps;
  static void fields(auto&& f) {
    f("starts", &Slice::starts);
    f("sizes", &Slice::sizes);
    f("steps", &Slice::steps);
  }

  /// Takes everything; change the axes that should differ.
  static Slice whole(const Exprs& shape) { return {Exprs(shape.size(), 0), shape, Ints(shape.size(), 1)}; }

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

/// Extends each axis; a negative amount crops. `mode` is `constant` (the second operand, a scalar), `edge`,
/// `reflect` or `wrap`.
struct Pad {
  static constexpr const char* name = "pad";
  static constexpr Fusion fusion = Fusion::Injective;
  Exprs before, after;
  std::string mode = "constant";
  static void fields(auto&& f) {
    f("before", &Pad::before);
    f("after", &Pad::after);
    f("mode", &Pad::mode);
  }

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

struct Concat {
  static constexpr const char* name = "concat";
  static constexpr Fusion fusion = Fusion::Injective;
  /// Wider ones are built as trees: see `concatenate`.
  static constexpr int64_t most_operands = 32;
  int64_t axis = 0;
  static void fields(auto&& f) { f("axis", &Concat::axis); }

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

/// An i64 tensor in which each element is its own position along `axis`.
struct Iota {
  static constexpr const char* name = "iota";
  static constexpr Fusion fusion = Fusion::Injective;
  Exprs shape;
  int64_t axis = 0;
  static void fields(auto&& f) {
    f("shape", &Iota::shape);
    f("axis", &Iota::axis);
  }

  TensorInfo infer(TypeContext& ctx) const;
  Tensor compute(const Tensors& x, const Exprs& result) const;
};

/// `x(index)`, or `outside` where the index is out of range.
Expr read_or(const Tensor& x, const Index& index, const Expr& outside);

}  // namespace ferrule::ops
