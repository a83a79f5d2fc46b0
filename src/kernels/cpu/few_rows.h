#pragma once

// A few rows times a matrix of f32 that is read once, as it lies. Each load of it serves all the rows.

#include "ops/compose.h"

namespace ferrule::kernels {

/// The dot product of each of a few rows, [rows, depth], with each of many, [columns, depth]. The depth runs
/// along the lanes.
struct RowDots {
  static constexpr const char* name = "matmul.row_dots";
  static constexpr ir::Fusion fusion = ir::Fusion::Opaque;
  static constexpr int64_t most_rows = 8;
  static void fields(auto&& /*f*/) {}

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  void emit(loop::Builder& b, const te::Tensors& x, const arith::Expr& out) const;
};

/// Sums of the long rows of a matrix, [depth, columns], weighted by each of a few rows, [rows, depth].
struct RowSums {
  static constexpr const char* name = "matmul.row_sums";
  static constexpr ir::Fusion fusion = ir::Fusion::Opaque;
  /// A deeper sum would swallow its last terms.
  static constexpr int64_t most_rows = 4, most_depth = 1 << 14;
  static void fields(auto&& /*f*/) {}

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  void emit(loop::Builder& b, const te::Tensors& x, const arith::Expr& out) const;
};

}  // namespace ferrule::kernels
