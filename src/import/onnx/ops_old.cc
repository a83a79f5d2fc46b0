// Operators as they were before opset 7, and those that the standard has dropped.

#include "import/onnx/activation.h"
#include "import/onnx/converters.h"
#include "ops/formulas.h"

namespace ferrule::import::onnx {
namespace {

Items as_today(Node& n, Items inputs) {
  for (const char* hint : {"broadcast", "consumed_inputs", "is_test", "output_sequence"}) n.ignore(hint);
  return n.convert_as(n.op_type(), std::move(inputs));
}

Items unchanged(Node& n) { return as_today(n, n.items()); }

/// The second input, with its first axis at `axis` of the first.
Items aligned_at(Node& n, int64_t axis) {
  Value a = n.input(0), b = n.input(1);
  int64_t after = a.rank() - axis - b.rank();
  if (after < 0 && b.count() != 1)
    throw n.error("{} does not fit {} from axis {}", bracketed(b.shape()), bracketed(a.shape()), axis);
  return as_today(n, {a, reshape(b, concat(b.shape(), Dims(std::max<int64_t>(after, 0), 1)))});
}

Items broadcasting(Node& n) {
  if (!n.has_attr("axis")) return unchanged(n);
  int64_t axis = n.int_attr("axis");
  return n.flag("broadcast") ? aligned_at(n, resolve_axis(axis, n.input(0).rank())) : unchanged(n);
}

Items channel_slopes(Node& n) {
  return n.input(1).rank() == 1 && n.input(0).rank() > 1 ? aligned_at(n, 1) : unchanged(n);
}

Value cast_by_name(Node& n) {
  std::string name = n.string_attr("to");
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  std::optional<DType> dtype = parse_dtype(name == "float" ? "float32" : name == "double" ? "float64" : name);
  if (!dtype) throw n.unsupported("type " + quote(n.string_attr("to")));
  return round_to(*dtype, n.input(0));
}

Value tile_one_axis(Node& n) {
  Value x = n.input(0);
  int64_t axis = resolve_axis(n.integers(cast(DType::I64, n.scalar_input(2, "axis")), "axis")[0], x.rank());
  return tile(x, with_entry(Dims(x.rank(), 1), axis, n.size(1, "tiles")));
}

Items upsample_image(Node& n) {
  if (n.has_attr("scales")) return unchanged(n);
  Dims scales = map(std::vector<double>{1, 1, n.float_attr("height_scale"), n.float_attr("width_scale")},
                    [](double scale) { return arith::real(DType::F32, scale); });
  return as_today(n, {n.input(0), n.values(DType::F32, {4}, scales)});
}

Value activation_by_name(Node& n) {
  auto read = [&](const auto& parameter) { return n.float_attr(parameter.first, parameter.second); };
  return Activation{n.op_type(), map(Activation::parameters_of(n.op_type()), read)}(n.input(0));
}

Value scale_image(Node& n) {
  Value x = require_axes(n.input(0), 2), scaled = x * n.float_attr("scale", 1);
  if (!n.has_attr("bias")) return scaled;
  return scaled + along_axis(n.vector(x.dtype(), n.floats_attr("bias")), 1, x.rank());
}

Value crop_image(Node& n) {
  Value x = n.input(0);
  n.require_rank(x, 4, 4);
  Ints border = n.ints_attr("border"), sizes = n.ints_attr("scale", Ints());
  if (border.size() != 4 || (!sizes.empty() && sizes.size() != 2))
    throw n.error("border must have 4 entries, and scale 2");
  for (int64_t i : {0, 1}) {  // The border is left, top, right and bottom.
    int64_t start = border[1 - i];
    x = slice_axis(x, 2 + i, start, sizes.empty() ? x.dim(2 + i) - start - border[3 - i] : Dim(sizes[i]));
  }
  return x;
}

Value constant_fill(Node& n) {
  Dims shape = ir::to_dims(n.ints_attr("shape", Ints()));
  bool is_shape = n.flag("input_as_shape");
  if (n.has_input(0)) shape = is_shape ? n.sizes(0, "shape") : n.input(0).shape();
  Value fill = n.scalar(arith::real(DType::F32, n.float_attr("value", 0)));
  return broadcast(cast(dtype_of(n.int_attr("dtype", 1)), fill),
                   concat(shape, ir::to_dims(n.ints_attr("extra_shape", Ints()))));
}

Value normalize_images(Node& n) {
  Value x = require_axes(n.input(0), 2);
  Ints axes = concat({0}, iota(n.flag("across_channels") ? 1 : 2, x.rank()));
  Value centred = x - mean(x, axes);
  return n.flag("normalize_variance", true) ? centred / sqrt(mean(centred * centred, axes)) : centred;
}

Converters changed_converters() {
  return {
      {"Affine", 1, activation_by_name},
      {"Cast", 1, cast_by_name},
      {"Concat", 1,
       [](Node& n) {
         return concatenate(n.inputs(), resolve_axis(n.int_attr("axis", 1), n.input(0).rank()));
       }},
      {"ConstantFill", 1, constant_fill},
      {"Crop", 1, crop_image},
      {"DynamicSlice", 1, [](Node& n) { return n.convert_as("Slice", n.items()); }},
      {"ImageScaler", 1, scale_image},
      {"MeanVarianceNormalization", 1, normalize_images},
      {"PRelu", 1, channel_slopes},
      {"ParametricSoftplus", 1,
       [](Node& n) { return softplus(n.input(0) * n.float_attr("beta", 1)) * n.float_attr("alpha", 1); }},
      {"Reshape", 1, [](Node& n) { return as_today(n, {n.item(0), n.vector(n.ints_attr("shape"))}); }},
      {"Scale", 1, [](Node& n) { return n.input(0) * n.float_attr("scale", 1); }},
      {"ScaledTanh", 1, activation_by_name},
      {"Tile", 1, tile_one_axis},
      {"Upsample", 1, upsample_image},
  };
}

}  // namespace

const std::map<std::string_view, Converter>& old_converters() {
  static const auto table = [] {
    std::map<std::string_view, Converter> all;
    for (const Converter& converter : changed_converters()) all.emplace(converter.name, converter);
    for (const char* name :
         {"Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"})
      all.emplace(name, Converter(name, 1, broadcasting));
    for (const char* name : {"Abs",
                             "AveragePool",
                             "BatchNormalization",
                             "Ceil",
                             "Clip",
                             "Dropout",
                             "Elu",
                             "Exp",
                             "Floor",
                             "GRU",
                             "Gemm",
                             "GlobalLpPool",
                             "HardSigmoid",
                             "InstanceNormalization",
                             "LSTM",
                             "LeakyRelu",
                             "Log",
                             "LpPool",
                             "Max",
                             "Mean",
                             "Min",
                             "Neg",
                             "Pad",
                             "RNN",
                             "Reciprocal",
                             "Relu",
                             "Selu",
                             "Sigmoid",
                             "Split",
                             "Sqrt",
                             "Sum",
                             "Tanh",
                             "ThresholdedRelu"})
      all.emplace(name, Converter(name, 1, unchanged));
    return all;
  }();
  return table;
}

}  // namespace ferrule::import::onnx
