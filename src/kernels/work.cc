#include "kernels/work.h"

#include "arith/rewrite.h"
#include "ir/op.h"
#include "kernels/cpu/block_panels.h"
#include "kernels/cpu/winograd.h"
#include "kernels/gpu/product.h"
#include "ops/nn/attention.h"
#include "ops/quant/decode.h"
#include "te/lower.h"

namespace ferrule::kernels {
namespace {

ir::Dim flops_of(const ir::Binding& binding) {
  const auto& call = binding.value.get<ir::OpCall>();
  ir::TensorInfo result = info_of(binding.var());
  ir::Fusion fusion = call.op->fusion;
  if (fusion == ir::Fusion::Injective) return 0;
  if (ir::match<ops::Attention>(&call)) {
    ir::TensorInfo keys = info_of(call.args[1]);
    return 2 * product(sublist(result.shape, 0, result.rank() - 1)) * keys.dim(-2) *
           (keys.dim(-1) + result.dim(-1));
  }
  // As for other small integers, a word of them counts once.
  if (auto blocks = ir::match<BlockMatmul>(&call)) return result.count() * (2 * blocks->depth / quad_length);
  bool is_product =
      fusion == ir::Fusion::Contraction && call.args.size() >= 2 && !ir::match<WinogradOutput>(&call);
  if (!is_product && fusion != ir::Fusion::Reduction) return result.count();

  te::Tensors operands = map(call.args, [](const ir::Expr& arg) {
    return te::placeholder(arith::data_var("x", info_of(arg).dtype), info_of(arg).shape);
  });
  te::Tensor formula = call.op->compute(call.attrs, operands, result.shape);
  ir::Dim terms = 0;
  for (const ir::Dim& sum : find_all(formula.definition().body, arith::Op::Reduce))
    terms = terms + product(map(te::reduction_axes(sum), [](const ir::Dim& axis) { return axis->extent; }));
  if (!is_product) return result.count() * max(terms, 1);
  if (ir::match<gpu::PartialProducts>(&call)) return result.count() * terms * 2;
  return result.count() * max(terms, 1) * 2 / (byte_size(result.dtype) / byte_size(operands[1].dtype()));
}

/// A slice or a lookup reads no more elements than it gives.
ir::Dim elements_read(const ir::Function& group, const ir::Expr& param) {
  ir::Dim all = info_of(param).count(), read = 0;
  for (const ir::Binding& binding : group.bindings()) {
    const auto& call = binding.value.get<ir::OpCall>();
    // The other operands of that transform are seldom read.
    if (ir::match<WinogradOutput>(&call) ? call.args[0] != param : !contains(call.args, param)) continue;
    if (call.op->fusion != ir::Fusion::Injective) return all;
    read = read + info_of(binding.var()).count();
  }
  return min(read, all);
}

}  // namespace

Work work_of(const ir::Call& call) {
  const auto& group = call.callee.get<ir::Function>();
  ir::TensorInfo result = info_of(group.results()[0]);
  Work work{.bytes = result.count() * byte_size(result.dtype)};
  for (const ir::Binding& binding : group.bindings()) work.flops = work.flops + flops_of(binding);
  for (size_t i = 0; i < call.args.size(); ++i) {
    ir::Dim bytes = elements_read(group, group.params[i]) * byte_size(info_of(group.params[i]).dtype);
    work.bytes = work.bytes + bytes;
    if (call.args[i].as<ir::Constant>() != nullptr) work.weight_bytes = work.weight_bytes + bytes;
  }
  return work;
}

std::string precision_of(const ir::Function& group) {
  DType arithmetic = info_of(group.results()[0]).dtype;
  std::optional<DType> factors;
  std::string weights;
  for (const ir::Binding& binding : group.bindings()) {
    const auto& call = binding.value.get<ir::OpCall>();
    DType result = info_of(binding.var()).dtype,
          first = call.args.empty() ? result : info_of(call.args[0]).dtype;
    if (auto blocks = ir::match<BlockMatmul>(&call)) return fmt::format("int8, weights int{}", blocks->bits);
    if (auto decode = ir::match<ops::Decode>(&call))
      weights = decode->bits > 0 ? fmt::format("int{}", decode->bits) : std::string(numpy_name(first));
    if (call.op->fusion == ir::Fusion::Contraction && !factors) factors = first;
    if (is_float(result) && (!is_float(arithmetic) || byte_size(result) > byte_size(arithmetic)))
      arithmetic = result;
  }
  std::string name(numpy_name(factors == DType::U8 ? DType::I8 : factors.value_or(arithmetic)));
  return weights.empty() || weights == name ? name : fmt::format("{}, weights {}", name, weights);
}

}  // namespace ferrule::kernels
