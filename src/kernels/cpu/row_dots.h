#pragma once

#include "ops/compose.h"

namespace ferrule::kernels {

/// The dot product of each of a few rows, [rows, depth], with each of many, [columns, depth]. The depth runs
/// along the lanes, and a load of the second operand serves all the rows, so nothing is packed.
struct RowDots {
  static constexpr const char* name = "matmul.row_dots";
  static constexpr ir::Fusion fusion = ir::Fusion::Opaque;
  static constexpr int64_t most_rows = 8;
  static void fields(auto&& /*f*/) {}

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
  void emit(loop::Builder& b, const te::Tensors& x, const arith::Expr& out) const;
};

}  // namespace ferrule::kernels
