#include "ir/values_op.h"

namespace ferrule::ir {

TensorInfo Values::infer(TypeContext& ctx) const {
  ctx.require(eq(product(to_dims(shape)), std::ssize(elements)), "shape {} does not hold {} elements",
              bracketed(shape), elements.size());
  return {dtype, to_dims(shape)};
}

te::Tensor Values::compute(const te::Tensors& /*operands*/, const Dims& result) const {
  return te::literal(dtype, result, map(elements, [&](const Dim& element) { return cast(dtype, element); }));
}

FERRULE_OP(Values, 0, 0);

}  // namespace ferrule::ir
