// Norms are written out in reductions and arithmetic, as older exporters write them too. Fusion makes one
// kernel of either.

#include "import/onnx/converters.h"
#include "ops/formulas.h"
#include "ops/layout.h"

namespace ferrule::import::onnx {
namespace {

ops::Standardized standardize(Node& n, const Value& input, const Ints& axes) {
  n.ignore("stash_type");  // The statistics are never narrower than f32.
  return standardize(input, axes, n.float_attr("epsilon", 1e-5));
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
  if (!n.flag("spatial", true)) throw n.unsupported("spatial = 0");
  n.require_rank(n.input(0), 1);
  Value x = widened(n.input(0));
  auto parameter = [&](size_t i) { return cast(x.dtype(), per_channel(n, i)); };
  Value average = parameter(3), variance = parameter(4);
  bool is_training = n.flag("training_mode", n.wants_output(1));
  if (is_training) {
    Ints axes = concat({0}, iota(2, x.rank()));
    average = mean(x, axes);
    variance = mean((x - average) * (x - average), axes);
  }
  Value scale = parameter(1) / call("sqrt", {variance + n.float_attr("epsilon", 1e-5)});
  if (!is_training) return {cast(n.input(0).dtype(), x * scale + (parameter(2) - average * scale))};
  auto running = [&](size_t i, const Value& current) {
    return cast(n.input(i).dtype(),
                reshape(parameter(i) * momentum + current * (1 - momentum), n.input(i).shape()));
  };
  return {cast(n.input(0).dtype(), (x - average) * scale + parameter(2)), running(3, average),
          running(4, variance)};
}

Items layer_norm(Node& n) {
  auto [y, average, inverse] = standardize(n, n.input(0), trailing_axes(n));
  return {n.plus_input(y * n.input(1), 2), cast(DType::F32, average), cast(DType::F32, inverse)};
}

Items rms_norm(Node& n) {
  n.ignore("stash_type");
  Value x = widened(n.input(0));
  Value inverse = inverse_rms(x, trailing_axes(n), n.float_attr("epsilon", 1e-5));
  return {cast(n.input(1).dtype(), x * inverse) * n.input(1), cast(DType::F32, inverse)};
}

/// One value for each group, repeated for each of the `channels` along axis 1.
Value for_each_channel(const Value& by_group, const Dim& channels, int64_t rank) {
  Dim batch = by_group.dim(0), groups = by_group.dim(1);
  return reshape(broadcast(by_group, {batch, groups, channels / groups}),
                 concat({batch, channels}, Dims(rank - 2, 1)));
}

/// Averages each channel first and each group after. The large tensor is never reshaped, so it can stay
/// channels-last. The scale and bias are for each group, or for each channel.
Value normalize_groups(Node& n, const Value& input, const Dim& groups) {
  n.ignore("stash_type");
  Value x = widened(input);
  auto group_mean = [&](const Value& v) {
    Value by_channel = reshape(mean(v, iota(2, x.rank())), {x.dim(0), groups, x.dim(1) / groups});
    return for_each_channel(mean(by_channel, {2}), x.dim(1), x.rank());
  };
  auto parameter = [&](size_t i) {
    if (n.input(i).count() != x.dim(1))
      return for_each_channel(reshape(n.input(i), {1, groups, 1}), x.dim(1), x.rank());
    return along_axis(n.input(i), 1, x.rank());
  };
  Value average = group_mean(x);
  Value inverse =
      1 / call("sqrt", {group_mean((x - average) * (x - average)) + n.float_attr("epsilon", 1e-5)});
  return cast(input.dtype(), (x - average) * inverse) * parameter(1) + parameter(2);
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
  return standardize(n, x, iota(2, x.rank())).values * per_channel(n, 1) + per_channel(n, 2);
}

Value group_norm(Node& n) {
  n.require_rank(n.input(0), 2);
  return normalize_groups(n, n.input(0),
                          n.count_attr(n.op_type() == "GroupNormalization" ? "num_groups" : "groups"));
}

Value lp_norm(Node& n) {
  Value x = widened(n.input(0));
  Ints axes = {resolve_axis(n.int_attr("axis", -1), x.rank())};
  int64_t p = n.int_attr("p", 2);
  if (p != 1 && p != 2) throw n.error("p must be 1 or 2, not {}", p);
  Value norm = p == 1 ? reduce("add", call("abs", {x}), axes) : call("sqrt", {reduce("add", x * x, axes)});
  return cast(n.input(0).dtype(), where(equal(norm, 0), x.scalar(0.0), x / norm));
}

Value mean_variance_norm(Node& n) {
  Ints axes = resolve_axes(n.ints_attr("axes", Ints{0, 2, 3}), n.input(0).rank());
  Value x = widened(n.input(0)), centred = x - mean(x, axes);
  return cast(n.input(0).dtype(),
              centred / (sqrt(mean(centred * centred, axes)) + n.float_attr("epsilon", 1e-9)));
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
