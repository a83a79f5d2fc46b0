#include "import/tensorflow/node.h"
#include "ops/formulas.h"
#include "ops/nn/norms.h"

namespace ferrule::import::tensorflow {
namespace {

int64_t channel_axis(Node& n) {
  n.require_rank(n.input(0), 2);
  return n.choice("data_format", {"NHWC", "NCHW", "NDHWC", "NCDHW"}).ends_with('C') ? n.input(0).rank() - 1
                                                                                    : 1;
}

/// A vector with one value for each channel of `x`, ready to broadcast.
Value per_channel(const Value& vector, const Value& x, int64_t axis) {
  return along_axis(reshape(cast(x.dtype(), vector), {x.dim(axis)}), 0, x.rank() - axis);
}

Value add_bias(Node& n) { return n.input(0) + per_channel(n.input(1), n.input(0), channel_axis(n)); }

/// In training mode it uses the batch's own statistics, and blends them into the running ones.
Values fused_batch_norm(Node& n) {
  const Value& x = n.input(0);
  int64_t axis = channel_axis(n);
  double blend = n.float_attr("exponential_avg_factor", 1);
  auto normalized = [&](const Value& average, const Value& variance) {
    Values parameters = map(Values{n.input(1), n.input(2), average, variance},
                            [&](const Value& given) { return reshape(given, {x.dim(axis)}); });
    return call(ops::BatchNorm{axis, n.float_attr("epsilon", 1e-4)}, concat({x}, parameters));
  };
  Value unused = n.input(1).scalar(0.0);
  if (!n.flag("is_training", true))
    return {normalized(n.input(3), n.input(4)), n.input(3), n.input(4), n.input(3), n.input(4), unused};
  Ints others = concat(iota(0, axis), iota(axis + 1, x.rank()));
  ops::Moments own = ops::Standardize{others}.moments(x);
  Value average = drop_axes(own.mean, others), variance = drop_axes(own.variance, others);
  Dim count = product(permuted(x.shape(), others));
  Value y = normalized(average, variance);
  Value unbiased = variance * (variance.scalar(count) / variance.scalar(max(count - 1, 1)));
  auto running = [&](int64_t i, const Value& current) {
    return blend == 1 ? current : n.input(i) * (1 - blend) + current * blend;
  };
  return {y, running(3, average), running(4, unbiased), average, variance, unused};
}

Value global_batch_norm(Node& n) {
  Value scale = 1 / sqrt(n.input(2) + n.float_attr("variance_epsilon"));
  if (n.flag("scale_after_normalization")) scale = scale * n.input(4);
  return n.input(0) * scale + (n.input(3) - n.input(1) * scale);
}

Value response_norm(Node& n) {
  n.require_rank(n.input(0), 4, 4);
  int64_t radius = std::clamp<int64_t>(n.int_attr("depth_radius", 5), -1, INT32_MAX);
  ops::LocalResponseNorm norm{2 * radius + 1, n.float_attr("bias", 1), n.float_attr("alpha", 1),
                              n.float_attr("beta", 0.5)};
  return call(norm, {n.input(0)});
}

Value adjust_contrast(Node& n) {
  const Value& x = n.input(0);
  n.require_rank(x, 3);
  Value average = mean(x, {x.rank() - 3, x.rank() - 2});
  return (x - average) * cast(x.dtype(), n.scalar_input(1)) + average;
}

}  // namespace

Converters norm_converters() {
  Names statistics = {
      "y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3"};
  return {
      {"AdjustContrastv2", adjust_contrast},
      {"BatchNormWithGlobalNormalization", global_batch_norm},
      {"BiasAdd", add_bias},
      {"BiasAddV1", add_bias},
      {"FusedBatchNorm", fused_batch_norm, statistics},
      {"FusedBatchNormV2", fused_batch_norm, statistics},
      {"FusedBatchNormV3", fused_batch_norm, statistics},
      {"LRN", response_norm},
  };
}

}  // namespace ferrule::import::tensorflow
