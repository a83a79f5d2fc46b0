#pragma once

#include "ir/op.h"

namespace ferrule::ir {

/// A small tensor whose elements are expressions of symbolic sizes, such as another tensor's shape.
struct Values {
  static constexpr const char* name = "values";
  static constexpr Fusion fusion = Fusion::Injective;
  DType dtype = DType::I64;
  Ints shape;
  Dims elements;
  static void fields(auto&& f) {
    f("dtype", &Values::dtype);
    f("shape", &Values::shape);
    f("elements", &Values::elements);
  }

  TensorInfo infer(TypeContext& ctx) const;
  te::Tensor compute(const te::Tensors& operands, const Dims& result) const;
};

}  // namespace ferrule::ir
