#include "ops/layout.h"
#include "ops/matmul.h"
#include "ops/window.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

/// Zeros, for a call that has no elements to compute or no products to add. So no generator meets either.
Value without_work(const Site& site) {
  ir::TensorInfo result = info_of(site.var);
  auto is_empty = [](const Value& x) { return x.count() == 0; };
  bool is_contraction = ir::match<ops::Conv>(&site.call) || ir::match<ops::Matmul>(&site.call);
  if (result.count() != 0 && !(is_contraction && std::ranges::any_of(site.operands, is_empty))) return {};
  return ops::broadcast({site.builder, site.builder.scalar(arith::integer(result.dtype, 0))}, result.shape);
}

Value absorb_padding(ops::Conv conv, const Value& x, const Value& weights) {
  const ir::OpCall* call = x.builder().definition(x.atom());
  std::optional<ops::Pad> pad = ir::match<ops::Pad>(call);
  if (!pad || pad->mode != "constant" || scalar_value(call->args[1]) != arith::integer(x.dtype(), 0))
    return {};
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    bool is_spatial = axis > 0 && axis <= conv.axes();
    for (const auto& [amount, own] :
         {std::pair(pad->before[axis], &conv.before), std::pair(pad->after[axis], &conv.after)}) {
      if (!is_true(is_spatial ? amount >= 0 : eq(amount, 0))) return {};
      if (is_spatial) (*own)[axis - 1] = (*own)[axis - 1] + amount;
    }
  }
  return ops::call(conv, {Value(x.builder(), call->args[0]), weights});
}

}  // namespace

ir::Function simplify(const ir::Function& function) {
  return rewrite_calls(function, [](const Site& site) -> Value {
    if (Value zeros = without_work(site)) return zeros;
    if (auto reshaped = ir::match<ops::Reshape>(&site.call))
      return reshape(site.operands[0], reshaped->shape);
    if (auto conv = ir::match<ops::Conv>(&site.call))
      return absorb_padding(*conv, site.operands[0], site.operands[1]);
    return {};
  });
}

}  // namespace ferrule::passes
