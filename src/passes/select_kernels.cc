#include "arith/rewrite.h"
#include "kernels/cpu/depthwise.h"
#include "kernels/cpu/packed_ops.h"
#include "kernels/cpu/winograd.h"
#include "ops/layout.h"
#include "ops/matmul.h"
#include "ops/reduce.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

Value select_matmul(const Value& a, const Value& b, const Target& target) {
  return call(kernels::PackedMatmul{{b.dim(-1)}}, {a, kernels::pack_panels(b, target)});
}

Value select_conv(const ops::Conv& conv, Value x, const Value& w, const Target& target, bool winograd) {
  if (kernels::is_depthwise({&ir::op_named(ops::Conv::name), ir::encode_attrs(conv), {x.atom(), w.atom()}}))
    return call(conv, {x, w});
  if (std::optional<int64_t> tile = winograd ? kernels::choose_winograd_tile(conv, x, w) : std::nullopt) {
    return kernels::winograd_conv(
        conv, x, w, *tile, [&](const Value& a, const Value& b) { return select_matmul(a, b, target); });
  }
  // One padded copy costs little beside the arithmetic, and frees the inner loops of all conditions.
  if (conv.is_padded())
    x = pad_with_zeros(x, concat(concat({0}, conv.before), {0}), concat(concat({0}, conv.after), {0}));

  ir::Dim depth = product(sublist(w.shape(), 0, w.rank() - 1));
  if (conv.groups == 1 && product(sublist(w.shape(), 0, conv.axes())) == 1) {
    ops::Slice pixels = ops::Slice::whole(x.shape());
    for (int64_t axis = 0; axis < conv.axes(); ++axis) {
      pixels.steps[axis + 1] = conv.strides[axis];
      pixels.sizes[axis + 1] = ceil_div(x.dim(axis + 1), conv.strides[axis]);
    }
    return select_matmul(call(pixels, {x}), reshape(w, {depth, w.dim(-1)}), target);
  }
  Value by_group = swap_axes(reshape(w, {depth, conv.groups, w.dim(-1) / conv.groups}), 0, 1);
  return call(kernels::PackedConv{conv.strides, conv.dilations, w.shape()},
              {x, kernels::pack_panels(by_group, target)});
}

/// A GPU gives one block to each result of a reduction. With few results from many terms, partial results
/// come first.
Value reduce_in_two_steps(const Site& site) {
  constexpr int64_t parts = 256, many_terms = 1 << 16;
  std::optional<ops::Reduce> whole = ir::match<ops::Reduce>(&site.call);
  if (!whole) return {};
  Value x = site.operands[0];
  int64_t terms = estimate(product(permuted(x.shape(), whole->axes)));
  if (terms < many_terms || estimate(x.count()) / terms >= parts) return {};

  int64_t axis = *std::ranges::max_element(whole->axes, {}, [&](int64_t i) { return estimate(x.dim(i)); });
  ir::Dim length = ceil_div(x.dim(axis), parts);
  ir::Dims none(x.rank(), 0), split = with_entry(x.shape(), axis, length);
  split.insert(split.begin() + axis, parts);
  Value wide = widened(x);
  Value padded = call(ops::Pad{none, with_entry(none, axis, length * parts - x.dim(axis))},
                      {wide, wide.scalar(identity_of(ops::combiner_named(whole->combine), wide.dtype()))});
  Value partial = reduce(whole->combine, reshape(padded, split),
                         map(whole->axes, [&](int64_t i) { return i < axis ? i : i + 1; }));
  return cast(x.dtype(), drop_axes(reduce(whole->combine, partial, {axis}), {axis}));
}

}  // namespace

ir::Function select_kernels(const ir::Function& function, const Target& target, bool winograd) {
  // A GPU's generators take their operands as they are, and stage them in shared memory.
  if (target.is_gpu()) return rewrite_calls(function, reduce_in_two_steps);
  return rewrite_calls(function, [&](const Site& site) -> Value {
    std::optional<ops::Conv> conv = ir::match<ops::Conv>(&site.call);
    if (!conv && !ir::match<ops::Matmul>(&site.call)) return {};
    DType dtype = site.operands[0].dtype();
    Value a = cast(accumulator_of(dtype), site.operands[0]),
          b = cast(accumulator_of(dtype), site.operands[1]);
    return cast(dtype, conv ? select_conv(*conv, a, b, target, winograd) : select_matmul(a, b, target));
  });
}

}  // namespace ferrule::passes
