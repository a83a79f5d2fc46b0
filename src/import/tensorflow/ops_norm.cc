#include "import/tensorflow/node.h"
#include "ops/formulas.h"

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
  Value x = widened(n.input(0));
  int64_t axis = channel_axis(n);
  double epsilon = n.float_attr("epsilon", 1e-4), blend = n.float_attr("exponential_avg_factor", 1);
  Value scale = per_channel(n.input(1), x, axis), offset = per_channel(n.input(2), x, axis),
        unused = x.scalar(0.0);
  if (!n.flag("is_training", true)) {
    scale = scale / sqrt(per_channel(n.input(4), x, axis) + epsilon);
    Value y = x * scale + (offset - per_channel(n.input(3), x, axis) * scale);
    return {cast(n.input(0).dtype(), y), n.input(3), n.input(4), n.input(3), n.input(4), unused};
  }
  Ints others = concat(iota(0, axis), iota(axis + 1, x.rank()));
  Value average = mean(x, others), centred = x - average, variance = mean(centred * centred, others);
  Value y = cast(n.input(0).dtype(), centred * (scale / sqrt(variance + epsilon)) + offset);
  average = drop_axes(average, others);
  variance = drop_axes(variance, others);
  Dim count = product(permuted(x.shape(), others));
  Value unbiased = variance * (x.scalar(count) / x.scalar(max(count - 1, 1)));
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
  return local_response_norm(n.input(0), 2 * radius + 1, n.float_attr("bias", 1), n.float_attr("alpha", 1),
                             n.float_attr("beta", 0.5));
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
