// What ONNX Runtime's optimiser makes of several nodes. They are taken apart again, for fusion to decide.

#include "import/gather.h"
#include "import/onnx/activation.h"
#include "import/onnx/converters.h"
#include "ops/formulas.h"
#include "ops/nn/norms.h"

namespace ferrule::import::onnx {
namespace {

auto biased_gelu(bool is_approximate) {
  return [=](Node& n) { return gelu(n.plus_input(n.input(0), 1), is_approximate); };
}

Value quick_gelu(Node& n) {
  Value x = n.input(0);
  return x * sigmoid(x * n.float_attr("alpha", 1.702));
}

Value split_gelu(Node& n) {
  Value x = require_axes(n.input(0) + n.input(1), 1);
  Values halves = cut(x, x.rank() - 1, Dims(2, x.dim(-1) / 2));
  return halves[0] * gelu(halves[1], false);
}

ops::Standardize over_features(Node& n, bool is_centred) {
  return {{-1}, n.float_attr("epsilon", 1e-12), is_centred};
}

/// The norm over the last axis, whose scale is input `scale`.
Value normalize_features(Node& n, const Value& x, size_t scale, bool is_centred) {
  n.require_rank(x, 1);
  Value y = call(over_features(n, is_centred), {x}) * n.input(scale);
  return is_centred ? n.plus_input(y, scale + 1) : y;
}

auto skip_norm(bool is_centred) {
  return [=](Node& n) {
    Value sum = n.plus_input(n.input(0) + n.input(1), is_centred ? 4 : 3);
    Items results = {normalize_features(n, sum, 2, is_centred), {}, {}, sum};
    if (!n.wants_output(1) && !n.wants_output(2)) return results;
    ops::Standardize norm = over_features(n, is_centred);
    ops::Moments found = norm.moments(sum);
    results[1] = broadcast(cast(DType::F32, found.mean), found.variance.shape());
    results[2] = cast(DType::F32, found.inverse_deviation(norm.epsilon));
    return results;
  };
}

Items embed(Node& n) {
  n.ignore("mask_index_type");
  Value words = n.input(0);
  n.require_rank(words, 2, 2);
  Value sum = gather(n.input(2), words, 0) +
              (n.has_input(8) ? gather(n.input(3), n.input(8), 0)
                              : slice_axis(require_axes(n.input(3), 2), 0, 0, words.dim(1)));
  if (n.has_input(1)) sum = sum + gather(n.input(4), n.input(1), 0);
  Value is_kept = n.has_input(7) ? equal(n.input(7), 1) : words.scalar(0.0);
  Value lengths = reduce("add", broadcast(cast(DType::I32, is_kept), words.shape()), {1});
  return {normalize_features(n, sum, 5, true), drop_axes(lengths, {1}), sum};
}

Value activated_group_norm(Node& n, const Value& x) {
  n.require_rank(x, 3);
  bool is_channels_last = n.flag("channels_last", true);
  Value y = n.convert_as("GroupNormalization", {is_channels_last ? channels_first(x) : x,
                                                cast(x.dtype(), n.input(1)), cast(x.dtype(), n.input(2))})[0]
                .tensor();
  if (n.flag("activation")) y = y * Activation{"Sigmoid"}(y);
  return is_channels_last ? channels_last(y) : y;
}

Items skip_group_norm(Node& n) {
  if (!n.flag("channels_last", true)) throw n.unsupported("channels_last = 0");
  Value skip = n.input(3);
  if (skip.rank() == 2) skip = reshape(skip, {skip.dim(0), 1, 1, skip.dim(1)});
  Value sum = n.plus_input(n.input(0) + skip, 4);
  return {activated_group_norm(n, sum), sum};
}

Value fused_matmul(Node& n) {
  auto operand = [&](size_t i, const char* batch_flag, const char* flag) {
    Value x = n.input(i);
    if (n.flag(batch_flag) && x.rank() > 2) x = move_axis(x, 0, x.rank() - 2);
    return n.flag(flag) && x.rank() > 1 ? swap_axes(x, x.rank() - 2, x.rank() - 1) : x;
  };
  Value y = multiply_matrices(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  return y * n.float_attr("alpha", 1);
}

Value fused_conv(Node& n) {
  Value y = n.plus_input(n.convert_as("Conv", n.items())[0].tensor(), 3);
  if (!n.has_attr("activation")) return y;
  return Activation{n.string_attr("activation"),
                    n.floats_attr("activation_params", std::vector<double>())}(y);
}

Value fused_gemm(Node& n) {
  std::string name = n.string_attr("activation");
  for (const char* unused : {"activation_alpha", "activation_beta", "activation_gamma"}) n.ignore(unused);
  std::vector<double> parameters = map(Activation::parameters_of(name), [&](const auto& parameter) {
    return n.float_attr(fmt::format("activation_{}", parameter.first), parameter.second);
  });
  return Activation{name, parameters}(n.convert_as("Gemm", n.items())[0].tensor());
}

Value channels_last_conv(Node& n) {
  Items inputs = concat(
      {channels_first(require_axes(n.input(0), 3)), channels_first(require_axes(n.input(1), 3))}, n.items(2));
  return channels_last(n.convert_as("Conv", inputs)[0].tensor());
}

}  // namespace

Converters fused_converters() {
  return {
      {"com.microsoft.BiasAdd", 1, [](Node& n) { return fold("add", n.inputs()); }},
      {"com.microsoft.BiasGelu", 1, biased_gelu(false)},
      {"com.microsoft.BiasSplitGelu", 1, split_gelu},
      {"com.microsoft.EmbedLayerNormalization", 1, embed},
      {"com.microsoft.FastGelu", 1, biased_gelu(true)},
      {"com.microsoft.FusedConv", 1, fused_conv},
      {"com.microsoft.FusedGemm", 1, fused_gemm},
      {"com.microsoft.FusedMatMul", 1, fused_matmul},
      {"com.microsoft.Gelu", 1, biased_gelu(false)},
      {"com.microsoft.GroupNorm", 1, [](Node& n) { return activated_group_norm(n, n.input(0)); }},
      {"com.microsoft.NhwcConv", 1, channels_last_conv},
      {"com.microsoft.QuickGelu", 1, quick_gelu},
      {"com.microsoft.SkipGroupNorm", 1, skip_group_norm},
      {"com.microsoft.SkipLayerNormalization", 1, skip_norm(true)},
      {"com.microsoft.SkipSimplifiedLayerNormalization", 1, skip_norm(false)},
  };
}

}  // namespace ferrule::import::onnx
