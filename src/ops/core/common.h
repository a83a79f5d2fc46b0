#pragma once

#include "ir/op.h"

namespace ferrule::ops {

using arith::Expr;
using arith::Exprs;
using ir::Fusion;
using ir::TensorInfo;
using ir::TypeContext;
using te::Index;
using te::Tensor;
using te::Tensors;

/// The operation that a `combine` attribute names: `add`, `mul`, `min` or `max`.
arith::Op combiner_named(const std::string& name);

/// An index that came from data. Negative ones count from the end, and the kernel fails on any that is
/// still out of range.
Expr data_index(const Expr& value, const Expr& extent, int64_t status = 1);

}  // namespace ferrule::ops
