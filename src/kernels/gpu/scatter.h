#pragma once

#include "kernels/generators.h"
#include "ops/compose.h"
#include "ops/core/indexing.h"

namespace ferrule::kernels::gpu {

/// A scatter with what its threads need to share out the places. After the usual operands come the place of
/// each update, the order that sorts those, and the totals of ever longer stretches of that order. A run with
/// few updates leaves them all empty.
struct Scatter : ops::ScatterNd {
  static constexpr const char* name = "gpu.scatter";
  static constexpr size_t places_operand = 3, order_operand = 4, first_totals = 5;

  ir::TensorInfo infer(ir::TypeContext& ctx) const;
};

/// The same tensor as `scatter` gives.
ops::Value scatter_in_stages(const ops::ScatterNd& scatter, const ops::Values& x, const Target& target);

Variants scatter_by_places(const Group& group, const Target& target);

}  // namespace ferrule::kernels::gpu
