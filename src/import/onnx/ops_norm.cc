// Norms are written out in reductions and arithmetic, as older exporters write them too. Fusion makes one
// kernel of either.

#include "import/onnx/node.h"

namespace ferrule::import::onnx {
namespace {

Value widened(const Value& x) { return cast(accumulator_of(x.dtype()), x); }

struct Standardized {
  Value values, mean, inverse_deviation;
};

Standardized standardize(Node& n, const Value& input, const Ints& axes) {
  n.ignore("stash_type");  // The statistics are never narrower than f32.
  Value x = widened(input), average = mean(x, axes), centred = x - average;
  Value inverse = 1 / call("sqrt", {mean(centred * centred, axes) + n.float_attr("epsilon", 1e-5)});
  return {cast(input.dtype(), centred * inverse), average, inverse};
}

Ints trailing_axes(Node& n) {
  return iota(Node::axis(n.int_attr("axis", -1), n.input(0).rank()), n.input(0).rank());
}

/// Input `i`, which has one value for each channel of the first input.
Value per_channel(Node& n, size_t i) {
  Value x = n.input(0);
  return along_axis(reshape(n.input(i), {x.rank() > 1 ? x.dim(1) : 1}), std::min<int64_t>(1, x.rank() - 1),
                    x.rank());
}

Value batch_norm(Node& n) {
  n.ignore("momentum");
  if (n.flag("training_mode") || n.wants_output(1)) throw n.unsupported("training mode");
  if (!n.flag("spatial", true)) throw n.unsupported("spatial = 0");
  n.require_rank(n.input(0), 1);
  Value x = widened(n.input(0));
  auto parameter = [&](size_t i) { return cast(x.dtype(), per_channel(n, i)); };
  Value scale = parameter(1) / call("sqrt", {parameter(4) + n.float_attr("epsilon", 1e-5)});
  return cast(n.input(0).dtype(), x * scale + (parameter(2) - parameter(3) * scale));
}

Items layer_norm(Node& n) {
  auto [y, average, inverse] = standardize(n, n.input(0), trailing_axes(n));
  y = y * n.input(1);
  return {n.has_input(2) ? y + n.input(2) : y, cast(DType::F32, average), cast(DType::F32, inverse)};
}

Value rms_norm(Node& n) {
  n.ignore("stash_type");
  Value x = widened(n.input(0));
  Value inverse = 1 / call("sqrt", {mean(x * x, trailing_axes(n)) + n.float_attr("epsilon", 1e-5)});
  return cast(n.input(1).dtype(), x * inverse) * n.input(1);
}

Value instance_norm(Node& n) {
  n.require_rank(n.input(0), 3);
  return standardize(n, n.input(0), iota(2, n.input(0).rank())).values * per_channel(n, 1) +
         per_channel(n, 2);
}

Value group_norm(Node& n) {
  Value x = n.input(0);
  n.require_rank(x, 2);
  int64_t groups = n.int_attr("num_groups");
  if (groups < 1) throw n.error("num_groups must be at least 1");
  Value grouped = reshape(x, concat({x.dim(0), groups, x.dim(1) / groups}, sublist(x.shape(), 2, x.rank())));
  // Before opset 21 the scale and bias are for whole groups.
  auto parameter = [&](size_t i) {
    return reshape(n.input(i), concat({groups, n.opset() < 21 ? 1 : grouped.dim(2)}, Dims(x.rank() - 2, 1)));
  };
  return reshape(standardize(n, grouped, iota(2, grouped.rank())).values * parameter(1) + parameter(2),
                 x.shape());
}

Value lp_norm(Node& n) {
  Value x = n.input(0);
  Ints axes = {Node::axis(n.int_attr("axis", -1), x.rank())};
  int64_t p = n.int_attr("p", 2);
  if (p != 1 && p != 2) throw n.error("p must be 1 or 2, not {}", p);
  Value norm = p == 1 ? reduce("add", call("abs", {x}), axes) : call("sqrt", {reduce("add", x * x, axes)});
  return where(equal(norm, 0), x.scalar(0.0), x / norm);
}

Value mean_variance_norm(Node& n) {
  Ints axes = Node::axes(n.ints_attr("axes", Ints{0, 2, 3}), n.input(0).rank());
  Value centred = n.input(0) - mean(n.input(0), axes);
  return centred / (call("sqrt", {mean(centred * centred, axes)}) + n.float_attr("epsilon", 1e-9));
}

}  // namespace

Converters norm_converters() {
  return {
      {"BatchNormalization", 7, batch_norm},
      {"GroupNormalization", 18, group_norm},
      {"InstanceNormalization", 6, instance_norm},
      {"LayerNormalization", 17, layer_norm},
      {"LpNormalization", 1, lp_norm},
      {"MeanVarianceNormalization", 9, mean_variance_norm},
      {"RMSNormalization", 23, rms_norm},
  };
}

}  // namespace ferrule::import::onnx
