#include "passes/planar_products.h"

#include "arith/rewrite.h"
#include "ops/arrange.h"
#include "ops/core/layout.h"
#include "ops/core/matmul.h"
#include "ops/core/window.h"
#include "ops/quant/quantize.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

bool makes_many_of_few(const ir::OpCall* call) {
  constexpr int64_t most_terms = 32, filters_for_each = 8;
  std::optional<ops::Conv> conv = ir::match<ops::Conv>(call);
  if (!conv || conv->groups != 1) return false;
  ir::TensorInfo w = info_of(call->args[1]);
  std::optional<int64_t> terms = as_int(product(sublist(w.shape, 0, w.rank() - 1)));
  return w.dtype == DType::F32 && terms > 1 && terms <= most_terms &&
         is_true(filters_for_each * *terms <= w.dim(-1));
}

/// For each image, a matrix with a row for each weight of a filter, and a column for each of the `pixels`.
Value windows_of(const ops::Conv& conv, const Value& x, const ir::Dims& window, const ir::Dims& pixels) {
  Value planes = pad_with_zeros(channels_first(x), concat({0, 0}, conv.before), concat({0, 0}, conv.after));
  Values taps = map(iota(0, product(window)->value), [&](int64_t tap) {
    ops::Slice seen = ops::Slice::whole(planes.shape());
    ir::Dims at = unflatten(tap, window);
    for (int64_t axis = 0; axis < conv.axes(); ++axis) {
      seen.starts[axis + 2] = at[axis] * conv.dilations[axis];
      seen.sizes[axis + 2] = pixels[axis];
      seen.steps[axis + 2] = conv.strides[axis];
    }
    return call(seen, {planes});
  });
  return reshape(stack(taps, 1), {x.dim(0), product(window) * x.dim(-1), product(pixels)});
}

/// `y` with a row for each channel, if it is such a convolution, or arithmetic on each channel of one.
Value as_planes(const Value& y, int most_operators) {
  ops::Definition made(y);
  if (makes_many_of_few(made.call)) {
    if (ops::Definition(made[0]).as<ops::Dequantize>()) return {};
    auto conv = ir::decode_attrs<ops::Conv>(made.call->attrs);
    Value windows = windows_of(conv, made[0], sublist(made[1].shape(), 0, conv.axes()),
                               sublist(y.shape(), 1, y.rank() - 1));
    return call(ops::Matmul{}, {swap_axes(reshape(made[1], {windows.dim(1), y.dim(-1)}), 0, 1), windows});
  }
  if (most_operators == 0 || made.call == nullptr || made.call->op->fusion != ir::Fusion::Elementwise)
    return {};
  auto is_image = [](const Value& x) { return x.rank() > 0 && x.count() != x.dim(-1); };
  if (std::ranges::count_if(made.operands, is_image) != 1) return {};
  const Value& image = *std::ranges::find_if(made.operands, is_image);
  Value planes = image.shape() == y.shape() ? as_planes(image, most_operators - 1) : Value();
  if (!planes) return {};
  return Site{y.builder(), y.atom(), *made.call}.repeat(map(made.operands, [&](const Value& x) {
    return is_image(x) ? planes : x.rank() == 0 ? x : reshape(x, {x.count(), 1});
  }));
}

}  // namespace

ir::Function convolve_into_planes(const ir::Function& function, const Target& target) {
  auto is_such = [](const ir::Binding& binding) { return makes_many_of_few(binding.value.as<ir::OpCall>()); };
  if (target.is_gpu() || std::ranges::none_of(function.bindings(), is_such)) return function;
  return rewrite_calls(function, [&](const Site& site) -> Value {
    constexpr int most_operators = 4;
    std::optional<ops::Transpose> turned = ir::match<ops::Transpose>(&site.call);
    if (!turned || turned->new_place_of_last_axis() != 1) return {};
    const Value& y = site.operands[0];
    ir::Dims pixels = sublist(y.shape(), 1, y.rank() - 1);
    Value planes = estimate(product(pixels)) >= target.large(1024) ? as_planes(y, most_operators) : Value();
    return planes ? reshape(planes, concat({y.dim(0), y.dim(-1)}, pixels)) : Value();
  });
}

}  // namespace ferrule::passes
