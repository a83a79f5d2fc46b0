#include "import/gather.h"
#include "import/onnx/converters.h"
#include "ops/formulas.h"
#include "ops/nn/linear.h"
#include "ops/quant/decode.h"
#include "ops/quant/quantize.h"

namespace ferrule::import::onnx {
namespace {

/// A scale or a zero point, laid along `axis` of `x` if it is a vector with one for each place there.
Value laid_out(const Value& parameter, const Value& x, int64_t axis, int64_t block = 0) {
  if (!parameter) return {};
  if (parameter.count() == 1) return reshape(parameter, {});
  return parameter.rank() > 1 || block > 0 ? parameter : along_axis(parameter, axis, x.rank());
}

/// Null if there is no such input.
Value numbers_of(Node& n, size_t i) { return n.has_input(i) ? decoded(n.item(i)) : Value(); }

/// Input `i` less its zero point, which is input `zero`.
Value centred(Node& n, size_t i, size_t zero, int64_t axis = 0) {
  Value levels = decoded(n.item(i));
  return ops::centred(levels, laid_out(numbers_of(n, zero), levels, axis));
}

/// The scales of integer products are multiplied together, for which 16 bits are too few.
Value scale_of(Node& n, size_t i) { return cast(DType::F32, decoded(n.item(i))); }

Value scaled(const Value& sums, const Value& scale, int64_t axis = 0) {
  return ops::Dequantize()(sums, laid_out(scale, sums, axis), {});
}

int64_t bits_of(const ElementType& type) { return type.is_float() || type.bits() >= 8 ? 0 : type.bits(); }

/// The real values of input `i`, which its scale and its zero point follow.
Value real_input(Node& n, size_t i, int64_t axis = 0, int64_t block = 0) {
  Value levels = decoded(n.item(i));
  ops::Dequantize op{{bits_of(ElementType::of(n.item(i))), block > 0 ? axis : 0, block}};
  return op(levels, laid_out(decoded(n.item(i + 1)), levels, axis, block),
            laid_out(numbers_of(n, i + 2), levels, axis, block));
}

/// `zero` may be null.
Item to_levels(const Value& x, const Value& scale, const Value& zero, const ElementType& type,
               ops::Quantization how = {}, bool saturates = true) {
  if (type.is_float()) {
    Value steps = cast(DType::F32, x) / how.spread(cast(DType::F32, scale), x);
    return type.convert(zero ? steps + how.spread(cast(DType::F32, zero), x) : steps, {saturates});
  }
  how.bits = bits_of(type);
  return type.convert(ops::Quantize{how, how.bits > 0 && type.range().first < 0 ? DType::I8 : type.storage()}(
      x, scale, zero));
}

/// By the zero point that is input `zero`. Without one, the type is that of input `like`.
Item to_output_levels(Node& n, const Value& y, const Value& scale, size_t zero, size_t like) {
  return to_levels(y, scale, n.has_input(zero) ? reshape(decoded(n.item(zero)), {}) : Value(),
                   ElementType::of(n.item(n.has_input(zero) ? zero : like)));
}

/// The same, for numbers that the output's scale has already divided.
Item steps_to_levels(Node& n, const Value& steps, size_t zero) {
  return to_output_levels(n, steps, steps.scalar(1.0), zero, 0);
}

/// By the scale that is input `scale`, and the zero point after it.
Item quantized_result(Node& n, const Value& y, size_t scale, size_t like = 0) {
  return to_output_levels(n, y, reshape(decoded(n.item(scale)), {}), scale + 1, like);
}

int64_t block_of(Node& n) { return n.int_attr("block_size", 0) == 0 ? 0 : n.count_attr("block_size"); }

Item quantize_linear(Node& n) {
  int64_t axis = n.int_attr("axis", 1), block = block_of(n), declared = n.int_attr("output_dtype", 0),
          precision = n.int_attr("precision", 0);
  ElementType type = n.has_input(2)  ? ElementType::of(n.item(2))
                     : declared != 0 ? ElementType::numbered(declared)
                                     : DType::U8;
  Value x = n.input(0), scale = decoded(n.item(1));
  if (precision != 0 || !is_float(scale.dtype()))
    scale = cast(precision != 0 ? dtype_of(precision) : DType::F32, scale);
  return to_levels(x, laid_out(scale, x, axis, block), laid_out(numbers_of(n, 2), x, axis, block), type,
                   {0, block > 0 ? axis : 0, block}, n.flag("saturate", true));
}

Value dequantize_linear(Node& n) {
  Value y = real_input(n, 0, n.int_attr("axis", 1), block_of(n));
  int64_t declared = n.int_attr("output_dtype", 0);
  return declared != 0 ? cast(dtype_of(declared), y) : y;
}

Items quantize_dynamically(Node& n) {
  auto [levels, scale, zero] = quantize_to_fit(n.input(0));
  return {levels, scale, zero};
}

/// Exact for integers.
Value centred_product(Node& n, size_t a, size_t a_zero, size_t b, size_t b_zero) {
  return multiply_matrices(centred(n, a, a_zero, -2), centred(n, b, b_zero, -1));
}

Item quantized_matmul(Node& n) {
  Value sums = centred_product(n, 0, 2, 3, 5);
  Value scale =
      laid_out(scale_of(n, 1), sums, -2) * laid_out(scale_of(n, 4), sums, -1) / reshape(scale_of(n, 6), {});
  return steps_to_levels(n, ops::Dequantize()(sums, scale, {}), 7);
}

Item quantized_conv(Node& n) {
  Value sums =
      n.convert_as("Conv", {centred(n, 0, 2), centred(n, 3, 5), n.has_input(8) ? n.item(8) : Item()})[0]
          .tensor();
  return steps_to_levels(n, scaled(sums, scale_of(n, 1) * scale_of(n, 4) / scale_of(n, 6), 1), 7);
}

Item quantized_gemm(Node& n) {
  auto operand = [&](size_t i, bool is_transposed) {
    n.require_rank(n.input(i), 2, 2);
    Value x = centred(n, i, i + 2, is_transposed ? 0 : 1);
    return is_transposed ? swap_axes(x, 0, 1) : x;
  };
  Value sums = call("matmul", {operand(0, n.flag("transA")), operand(3, n.flag("transB"))});
  sums = n.plus_input(sums, 6);
  Value scale = scale_of(n, 1) * scale_of(n, 4) * n.float_attr("alpha", 1);
  if (!n.has_input(7)) return scaled(sums, scale, 1);
  return steps_to_levels(n, scaled(sums, scale / scale_of(n, 7), 1), 8);
}

Value matmul_to_float(Node& n) {
  Value y = scaled(centred_product(n, 0, 4, 1, 5), scale_of(n, 2) * scale_of(n, 3), -1);
  return n.plus_input(cast(n.input(2).dtype(), y), 6);
}

Items matmul_quantizing_input(Node& n) {
  Items a = quantize_dynamically(n), rest = n.items();
  rest.resize(5);
  return n.convert_as("com.microsoft.MatMulIntegerToFloat",
                      {a[0], rest[1], a[1], rest[2], a[2], rest[3], rest[4]});
}

Value matmul_with_blocks(Node& n) {
  constexpr int64_t int8_accuracy = 4;
  n.require_attr("weight_prepacked", 0);
  Value x = n.int_attr("accuracy_level", 0) == int8_accuracy ? call(ops::AllowRounding(), {n.input(0)})
                                                             : n.input(0);
  n.refuse_input(4, "g_idx");
  int64_t depth = n.count_attr("K"), columns = n.count_attr("N"), bits = n.count_attr("bits", 4),
          block = n.count_attr("block_size");
  auto by_column = [&](size_t i) { return reshape(n.input(i), {columns, n.input(i).count() / columns}); };
  Dim blocks = ceil_div(depth, block);
  Value levels = slice_axis(unpack_bytes(by_column(1), bits), 1, 0, depth);
  Value zeros = !n.has_input(3)                ? levels.scalar(Dim(1 << (bits - 1)))
                : is_float(n.input(3).dtype()) ? by_column(3)
                                               : slice_axis(unpack_bytes(by_column(3), bits), 1, 0, blocks);
  Value weights = ops::Dequantize{{bits, 1, block}}(levels, by_column(2), zeros);
  return n.plus_input(call(ops::Linear(), {x, cast(x.dtype(), weights)}), 5);
}

Value gather_from_blocks(Node& n) {
  int64_t bits = n.count_attr("bits", 4), block = n.count_attr("block_size", 128),
          rank = stored(n.item(0)).rank();
  int64_t axis = resolve_axis(n.int_attr("gather_axis", 0), rank),
          blocked = resolve_axis(n.int_attr("quantize_axis", 1), rank);
  if (axis == blocked) throw n.unsupported("gathering along the quantised axis");
  Value indices = cast(DType::I64, n.input(1)), size = n.scalar(stored(n.item(0)).dim(axis));
  Value is_inside = (-size <= indices) & (indices < size);
  indices = where(is_inside, floor_mod(indices, size), n.scalar(0));
  bool is_packed = n.item(0).as<Encoded>() == nullptr;
  auto levels = [&](size_t i) { return is_packed ? unpack_bytes(n.input(i), bits) : decoded(n.item(i)); };
  Value table = levels(0), scales = n.input(2), zeros = table.scalar(Dim(is_packed ? 1 << (bits - 1) : 0));
  if (n.has_input(3)) zeros = slice_axis(levels(3), rank - 1, 0, scales.dim(-1));
  ops::Dequantize op{{is_packed ? bits : bits_of(ElementType::of(n.item(0))), blocked, block}};
  Value x = gather(op(table, scales, zeros), indices, axis);
  return where(reshape(is_inside, concat(indices.shape(), Dims(rank - 1 - axis, 1))), x, x.scalar(0.0));
}

/// The standard operator `op`, on the real values of the first `count` quantised inputs.
auto through_reals(const char* op, int64_t count) {
  return [=](Node& n) {
    bool is_channels_last = n.flag("channels_last");
    Items inputs = map(iota(0, count), [&](int64_t i) {
      return Item(is_channels_last ? channels_first(require_axes(real_input(n, 3 * i), 2))
                                   : real_input(n, 3 * i));
    });
    Value y = n.convert_as(op, inputs)[0].tensor();
    return quantized_result(n, is_channels_last ? channels_last(y) : y, 3 * count);
  };
}

Item quantized_concat(Node& n) {
  Items parts =
      map(iota(0, std::ssize(n.items(2)) / 3), [&](int64_t i) { return Item(real_input(n, 2 + 3 * i)); });
  return quantized_result(n, n.convert_as("Concat", parts)[0].tensor(), 0, 2);
}

Item quantized_softmax(Node& n) {
  Value x = real_input(n, 0);
  int64_t axis = resolve_axis(n.int_attr("axis", -1), x.rank());
  Value rows = n.int_attr("opset") < 13 ? merge_axes(x, axis, x.rank()) : x;
  return quantized_result(n, reshape(exp(log_softmax(rows, axis)), x.shape()), 3);
}

Items quantized_attention(Node& n) {
  Items rest = n.items();
  rest.resize(9);
  Value projected = scaled(centred_product(n, 0, 6, 1, 7), scale_of(n, 3) * scale_of(n, 4), -1);
  return n.convert_as("com.microsoft.Attention", {projected, {}, rest[2], rest[5], rest[8]});
}

/// The weights are [direction, input, gates]. The LSTM's converter rounds the activations.
Items quantized_lstm(Node& n) {
  auto weights = [&](size_t i, size_t scale) {
    n.require_rank(n.input(i), 3, 3);
    auto parameter = [&](size_t k) {
      Value given = require_axes(n.input(k), 1);
      return reshape(given, {given.dim(0), 1, given.count() / given.dim(0)});
    };
    return swap_axes(ops::Dequantize()(n.input(i), parameter(scale), parameter(scale + 1)), 1, 2);
  };
  Item input_weights = weights(1, 8), hidden_weights = weights(2, 10);
  return n.convert_as("LSTM", concat({n.item(0), input_weights, hidden_weights}, sublist(n.items(), 3, 8)));
}

}  // namespace

Converters quantized_converters() {
  return {
      {"ConvInteger", 10, [](Node& n) { return n.convert_as("Conv", {centred(n, 0, 2), centred(n, 1, 3)}); }},
      {"DequantizeLinear", 10, dequantize_linear},
      {"DynamicQuantizeLinear", 11, quantize_dynamically},
      {"MatMulInteger", 10, [](Node& n) { return centred_product(n, 0, 2, 1, 3); }},
      {"QLinearConv", 10, quantized_conv},
      {"QLinearMatMul", 10, quantized_matmul},
      {"QuantizeLinear", 10, quantize_linear},
      {"com.microsoft.DequantizeLinear", 1, dequantize_linear},
      {"com.microsoft.DynamicQuantizeLSTM", 1, quantized_lstm},
      {"com.microsoft.DynamicQuantizeMatMul", 1, matmul_quantizing_input},
      {"com.microsoft.GatherBlockQuantized", 1, gather_from_blocks},
      {"com.microsoft.MatMulIntegerToFloat", 1, matmul_to_float},
      {"com.microsoft.MatMulNBits", 1, matmul_with_blocks},
      {"com.microsoft.QAttention", 1, quantized_attention},
      {"com.microsoft.QGemm", 1, quantized_gemm},
      {"com.microsoft.QLinearAdd", 1, through_reals("Add", 2)},
      {"com.microsoft.QLinearAveragePool", 1, through_reals("AveragePool", 1)},
      {"com.microsoft.QLinearConcat", 1, quantized_concat},
      {"com.microsoft.QLinearGlobalAveragePool", 1, through_reals("GlobalAveragePool", 1)},
      {"com.microsoft.QLinearLeakyRelu", 1, through_reals("LeakyRelu", 1)},
      {"com.microsoft.QLinearMul", 1, through_reals("Mul", 2)},
      {"com.microsoft.QLinearSigmoid", 1, through_reals("Sigmoid", 1)},
      {"com.microsoft.QLinearSoftmax", 1, quantized_softmax},
      {"com.microsoft.QLinearWhere", 1,
       [](Node& n) {
         return quantized_result(n, where(n.input(0), real_input(n, 1), real_input(n, 4)), 7, 1);
       }},
      {"com.microsoft.QuantizeLinear", 1, quantize_linear},
  };
}

}  // namespace ferrule::import::onnx
