#include "import/onnx/converters.h"
#include "ops/core/layout.h"
#include "ops/formulas.h"
#include "ops/nn/norms.h"

namespace ferrule::import::onnx {
namespace {

ops::Standardize standardizing(Node& n, Ints axes, bool centres = true) {
  n.ignore("stash_type");  // The statistics are never narrower than f32.
  return {std::move(axes), n.float_attr("epsilon", 1e-5), centres};
}

Ints trailing_axes(Node& n) {
  return iota(resolve_axis(n.int_attr("axis", -1), n.input(0).rank()), n.input(0).rank());
}

/// Input `i`, which has one value for each channel of the first input.
Value per_channel(Node& n, size_t i) {
  Value x = n.input(0);
  return along_axis(reshape(n.input(i), {x.rank() > 1 ? x.dim(1) : 1}), std::min<int64_t>(1, x.rank() - 1),
                    x.rank());
}

/// Training mode uses the batch's own statistics, which is how PyTorch exports weight standardisation.
Items batch_norm(Node& n) {
  double momentum = n.float_attr("momentum", 0.9);
  n.require_rank(n.input(0), 1);
  Value x = n.input(0);
  // Without `spatial`, every position is a channel of its own.
  if (!n.flag("spatial", true) && x.rank() > 2 && n.input(1).count() != x.dim(1))
    x = merge_axes(x, 1, x.rank());
  auto vector = [&](const Value& given) { return reshape(given, {x.rank() > 1 ? x.dim(1) : 1}); };
  Values parameters = map(iota(1, 5), [&](int64_t i) { return vector(n.input(i)); });
  Items results(1);
  if (n.flag("training_mode", n.wants_output(1))) {
    ops::Moments own = standardizing(n, concat({0}, iota(2, x.rank()))).moments(x);
    for (const auto& [i, current] : {std::pair(3, own.mean), std::pair(4, own.variance)}) {
      Value running = cast(current.dtype(), n.input(i)) * momentum +
                      reshape(current, n.input(i).shape()) * (1 - momentum);
      results.emplace_back(cast(n.input(i).dtype(), running));
      parameters[i - 1] = vector(current);
    }
  }
  Value by_channel = x.rank() > 1 ? x : insert_axis(x, 1);
  Value y = call(ops::BatchNorm{1, n.float_attr("epsilon", 1e-5)}, concat({by_channel}, parameters));
  results[0] = reshape(y, n.input(0).shape());
  return results;
}

Items layer_norm(Node& n) {
  ops::Standardize norm = standardizing(n, trailing_axes(n));
  Value y = n.plus_input(call(norm, {n.input(0)}) * n.input(1), 2);
  if (!n.wants_output(1) && !n.wants_output(2)) return {y};
  ops::Moments found = norm.moments(n.input(0));
  return {y, cast(DType::F32, found.mean), cast(DType::F32, found.inverse_deviation(norm.epsilon))};
}

Items rms_norm(Node& n) {
  ops::Standardize norm = standardizing(n, trailing_axes(n), /*centres=*/false);
  Value y = cast(n.input(1).dtype(), call(norm, {n.input(0)})) * n.input(1);
  if (!n.wants_output(1)) return {y};
  return {y, cast(DType::F32, norm.moments(n.input(0)).inverse_deviation(norm.epsilon))};
}

/// The scale and bias are for each group, or for each channel.
Value normalize_groups(Node& n, const Value& x, const Dim& groups) {
  n.ignore("stash_type");
  auto parameter = [&](size_t i) {
    if (n.input(i).count() != x.dim(1))
      return for_each_channel(reshape(n.input(i), {1, groups, 1}), x.dim(1), x.rank());
    return along_axis(n.input(i), 1, x.rank());
  };
  return call(ops::GroupNorm{{groups}, n.float_attr("epsilon", 1e-5)}, {x}) * parameter(1) + parameter(2);
}

Value instance_norm(Node& n) {
  Value x = n.input(0);
  n.require_rank(x, 3);
  // PyTorch exports a group norm as this, after a reshape to [batch, groups, rest].
  if (const ir::OpCall* before = n.builder().definition(x.atom()); ir::match<ops::Reshape>(before)) {
    Value whole(n.builder(), before->args[0]);
    if (whole.rank() >= 3 && whole.dim(0) == x.dim(0) && is_true(x.dim(1) > 0) &&
        whole.dim(1) % x.dim(1) == 0) {
      return reshape(normalize_groups(n, whole, x.dim(1)), x.shape());
    }
  }
  return call(standardizing(n, iota(2, x.rank())), {x}) * per_channel(n, 1) + per_channel(n, 2);
}

Value group_norm(Node& n) {
  n.require_rank(n.input(0), 2);
  return normalize_groups(n, n.input(0),
                          n.count_attr(n.op_type() == "GroupNormalization" ? "num_groups" : "groups"));
}

Value lp_norm(Node& n) {
  Value x = n.input(0);
  Ints axes = {resolve_axis(n.int_attr("axis", -1), x.rank())};
  int64_t p = n.int_attr("p", 2);
  if (p != 1 && p != 2) throw n.error("p must be 1 or 2, not {}", p);
  Value norm = p == 1 ? reduce("add", call("abs", {x}), axes) : call("sqrt", {reduce("add", x * x, axes)});
  return where(equal(norm, 0), x.scalar(0.0), x / norm);
}

Value mean_variance_norm(Node& n) {
  Ints axes = resolve_axes(n.ints_attr("axes", Ints{0, 2, 3}), n.input(0).rank());
  Value x = n.input(0), centred = x - mean(x, axes);
  return centred / (sqrt(mean(centred * centred, axes)) + n.float_attr("epsilon", 1e-9));
}

}  // namespace

Converters norm_converters() {
  return {
      {"BatchNormalization", 7, batch_norm},
      {"GroupNormalization", 18, group_norm},
      {"InstanceNormalization", 6, instance_norm},
      {"LayerNormalization", 1, layer_norm},  // ONNX Runtime had it before the standard did.
      {"LpNormalization", 1, lp_norm},
      {"MeanVarianceNormalization", 9, mean_variance_norm},
      {"RMSNormalization", 23, rms_norm},
      {"SimplifiedLayerNormalization", 1, rms_norm},
  };
}

}  // namespace ferrule::import::onnx
