#pragma once

#include "kernels/group.h"

namespace ferrule::kernels::gpu {

/// One side of a product. Its *lines* are the rows on the left, and the columns on the right.
struct Factor {
  Expr lines;
  /// As loads, given an index into the batch.
  std::function<Expr(const Index& i, const Expr& line, const Expr& k)> element;
  bool lies_along_depth = true;  ///< Whether a line's elements follow one another in memory.
};

/// A matmul or a convolution, as a batch of matrix products.
struct Product {
  Exprs batch;
  Expr depth;
  DType dtype = DType::Unknown, result_dtype = DType::Unknown;
  Factor left, right;
  /// Where an element goes in the anchor's result.
  std::function<Index(const Index& i, const Expr& row, const Expr& column)> position;

  /// Not if they would be mostly padding, as in a depthwise convolution.
  bool suits_tiles() const;

  /// Nothing for another kind of anchor.
  static std::optional<Product> of(const Group& group);
};

/// A matmul for each `length` of the depth, along a new first axis. Their sums are not rounded to 16 bits.
struct PartialProducts {
  static constexpr const char* name = "gpu.partial_products";
  static constexpr ir::Fusion fusion = ir::Fusion::Contraction;
  int64_t length = 1;
  static void fields(auto&& f) { f("length", &PartialProducts::length); }

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  te::Tensor compute(const te::Tensors& x, const Exprs& result) const;
};

/// With each open size at 1. No variant is needed for less, which is no work.
Expr at_smallest(const Expr& e);

}  // namespace ferrule::kernels::gpu
