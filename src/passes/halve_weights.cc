#include <cmath>

#include "arith/rewrite.h"
#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/core/layout.h"
#include "ops/core/matmul.h"
#include "ops/core/window.h"
#include "ops/quant/quantize.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/stored_weights.h"

namespace ferrule::passes {
namespace {

/// Nothing if they are narrow already, or would lose more than digits. They are rounded before they are
/// rearranged, so that a weight with several uses is still one.
Value halved(const Value& weights, DType half, std::unordered_map<ir::Expr, ir::Expr>& done) {
  ops::Definition made(weights);
  if (made.as<ops::Transpose>() || made.as<ops::Reshape>() || made.as<ops::Slice>()) {
    Value source = halved(made[0], half, done);
    return source ? Value(source.builder(),
                          source.builder().call(*made.call->op, made.call->attrs, {source.atom()}))
                  : Value();
  }
  if (made.as<ops::Dequantize>() || (made.call != nullptr && widens(*made.call))) return {};
  ir::Expr numbers = weights.builder().compute_now(weights.atom());
  const auto* wide = numbers.as<ir::Constant>();
  if (wide == nullptr || !suits_half(wide->value, half)) return {};
  ir::Expr& narrow = done[numbers];
  if (!narrow) {
    runtime::Tensor rounded = runtime::Tensor::empty(half, wide->value.shape);
    for (int64_t i = 0, count = rounded.count(); i < count; ++i)
      write_float(half, static_cast<const float*>(wide->value.data)[i], rounded.element(i));
    narrow = ir::make_constant(rounded);
  }
  return {weights.builder(), narrow};
}

}  // namespace

bool suits_half(const runtime::Tensor& weights, DType half) {
  float largest = 0;
  for (float weight : std::span(static_cast<const float*>(weights.data), weights.count()))
    largest = std::max(largest, std::abs(weight));
  return half == DType::F16 ? 0x1p-10F <= largest && largest <= 65504 : largest < 0x1p127F;
}

ir::Function halve_weights(const ir::Function& function, DType half, const Target& target,
                           const ir::Evaluator& evaluate) {
  std::unordered_map<ir::Expr, ir::Expr> done;
  auto halve = [&](const Site& site) -> Value {
    std::optional<ops::Conv> conv = ir::match<ops::Conv>(&site.call);
    bool is_product = conv || ir::match<ops::Matmul>(&site.call);
    bool is_lookup = ir::match<ops::Take>(&site.call) && site.operands[0].rank() > 1;
    if (!is_product && !is_lookup) return {};
    Values x = site.operands;
    auto is_constant = [&](const Value& operand) { return site.builder.is_constant(operand.atom()); };
    if (is_constant(x[0]) == is_constant(x[1])) return {};
    size_t own = is_constant(x[0]) ? 0 : 1;
    bool is_large = x[own].dtype() == DType::F32 && is_true(x[own].count() >= target.large(1024));
    Value narrow = is_large ? halved(x[own], half, done) : Value();
    if (!narrow) return {};
    bool uses_tensor_cores = is_product && target.has_tensor_cores() && (!conv || conv->groups == 1);
    x[own] = uses_tensor_cores ? narrow : cast(DType::F32, narrow);
    if (uses_tensor_cores) x[1 - own] = round_to(half, x[1 - own]);
    return cast(DType::F32, site.repeat(x));
  };
  return rewrite_calls(function, halve, evaluate);
}

}  // namespace ferrule::passes
