#include "passes/select_for_gpu.h"

#include "kernels/attention_terms.h"
#include "kernels/gpu/nms.h"
#include "kernels/gpu/product.h"
#include "kernels/gpu/scan.h"
#include "kernels/gpu/scatter.h"
#include "kernels/gpu/sort.h"
#include "ops/core/matmul.h"
#include "ops/core/window.h"
#include "ops/quant/quantize.h"
#include "passes/stored_weights.h"

namespace ferrule::passes {
namespace {

/// A sort, a scan, a scatter or a non-maximum suppression, as operators in which threads work together.
Value order_in_stages(const Site& site, const Target& target) {
  const Values& x = site.operands;
  if (auto sort = ir::match<ops::Argsort>(&site.call))
    return kernels::gpu::sort_in_stages({*sort, {x[0].dim(sort->axis)}}, x[0], target);
  if (auto first = ir::match<ops::FirstInOrder>(&site.call))
    return kernels::gpu::sort_in_stages(*first, x[0], target);
  if (auto scan = ir::match<ops::Scan>(&site.call)) return kernels::gpu::scan_in_stages(*scan, x[0], target);
  if (auto scatter = ir::match<ops::ScatterNd>(&site.call))
    return kernels::gpu::scatter_in_stages(*scatter, x, target);
  return ir::match<ops::Nms>(&site.call) ? call(kernels::gpu::NmsByBlocks{}, x) : Value();
}

/// Where activations may be rounded to 8 bits, tensor cores take them as bf16, which has as many digits and
/// cannot overflow. The whole depth is one part, so the result stays in f32.
Value multiply_rounded(const Site& site, const Target& target) {
  if (!ir::match<ops::Matmul>(&site.call) || !target.has_tensor_cores()) return {};
  const Value &x = site.operands[0], &weights = site.operands[1];
  ops::Definition left(x);
  if (!left.as<ops::AllowRounding>() || x.dtype() != DType::F32) return {};
  if (std::optional<StoredWeights> stored = as_stored(weights, target); !stored || !stored->scale) return {};
  Value narrow = with_depth_last(round_to(DType::BF16, weights), weights.rank() - 2, target);
  return reshape(
      call(kernels::gpu::PartialProducts{weights.dim(-2)->value}, {round_to(DType::BF16, left[0]), narrow}),
      info_of(site.var).shape);
}

}  // namespace

/// A GPU's generators take their operands as they are. They read weights best along the depth, except in a
/// depthwise convolution, whose threads each have some channels.
Value select_for_gpu(const Site& site, const Target& target) {
  if (Value staged = order_in_stages(site, target)) return staged;
  if (site.call.op->fusion != ir::Fusion::Contraction) return {};
  if (Value rounded = multiply_rounded(site, target)) return rounded;
  Values x = map(site.operands, [&](const Value& operand) {
    std::optional<StoredWeights> stored = as_stored(operand, target);
    return stored ? stored->decode(operand.dtype(), operand.rank() - 2) : operand;
  });
  if (auto attention = ir::match<ops::Attention>(&site.call))
    return (*attention)(kernels::without_repeated_mask(attention->operands_from(x)));
  std::optional<ops::Conv> conv = ir::match<ops::Conv>(&site.call);
  Value weights = site.operands[1];
  // An image's few channels are padded to one wide load.
  constexpr int64_t wide = 8;
  if (conv && conv->groups == 1 && is_half(weights.dtype()) && target.has_tensor_cores() &&
      is_true(0 < weights.dim(-2) && weights.dim(-2) < wide)) {
    x[0] = pad_axis(x[0], x[0].rank() - 1, 0, wide - weights.dim(-2));
    x[1] = weights = pad_axis(weights, weights.rank() - 2, 0, wide - weights.dim(-2));
  }
  if ((conv || ir::match<ops::Matmul>(&site.call)) && weights.dim(-2) != 1)
    x[1] = with_depth_last(weights, conv ? 0 : weights.rank() - 2, target);
  return site.repeat(x);
}

}  // namespace ferrule::passes
