#include <bit>
#include "import/onnx/converters.h"
#include "import/random.h"

namespace ferrule::import::onnx {
namespace {

RandomSource source_of(Node& n, bool has_integer_seed = false) {
  if (!n.has_attr("seed")) return {n.builder(), std::nullopt};
  return {n.builder(), std::bit_cast<uint64_t>(has_integer_seed ? static_cast<double>(n.int_attr("seed"))
                                                                : n.float_attr("seed"))};
}

DType result_dtype(Node& n) {
  return n.has_attr("dtype") ? dtype_of(n.int_attr("dtype"))
         : n.has_input(0)    ? n.input(0).dtype()
                             : DType::F32;
}

Dims result_shape(Node& n) { return n.has_input(0) ? n.input(0).shape() : ir::to_dims(n.ints_attr("shape")); }

Value draw_normal(Node& n) {
  Value x = source_of(n).normal(result_dtype(n), result_shape(n));
  return x * n.float_attr("scale", 1) + n.float_attr("mean", 0);
}

Value draw_uniform(Node& n) {
  double low = n.float_attr("low", 0);
  Value x = source_of(n).uniform(result_dtype(n), result_shape(n));
  return x * (n.float_attr("high", 1) - low) + low;
}

/// One for each element of `x`. They are finer than a 16-bit float, so that a small chance is right.
Value draws_like(RandomSource source, const Value& x) {
  return cast(x.dtype(), source.uniform(accumulator_of(x.dtype()), x.shape()));
}

Value bernoulli(Node& n) { return cast(result_dtype(n), draws_like(source_of(n), n.input(0)) < n.input(0)); }

Value multinomial(Node& n) {
  n.require_rank(n.input(0), 2, 2);
  Value classes = source_of(n).classes(n.input(0), n.count_attr("sample_size", 1));
  return cast(n.has_attr("dtype") ? result_dtype(n) : DType::I32, classes);
}

Items dropout(Node& n) {
  n.ignore("ratio");
  RandomSource source = source_of(n, /*has_integer_seed=*/true);
  Value x = n.input(0),
        is_training = n.has_input(2) ? n.scalar_input(2, "training_mode") : n.scalar(arith::boolean(false));
  if (all_elements(is_training) == Dims{arith::boolean(false)})
    return {x, broadcast(n.opset() < 10 ? x.scalar(1.0) : n.scalar(arith::boolean(true)), x.shape())};
  Value ratio = n.has_input(1) ? cast(x.dtype(), n.scalar_input(1, "ratio")) : x.scalar(0.5);
  ratio = where(is_training, ratio, x.scalar(0.0));
  Value is_kept = ratio <= draws_like(source, x);
  return {where(is_kept, x / (1 - ratio), x.scalar(0.0)), is_kept};
}

}  // namespace

Converters random_converters() {
  return {
      {"Bernoulli", 15, bernoulli},           {"Dropout", 7, dropout},
      {"Multinomial", 7, multinomial},        {"RandomNormal", 1, draw_normal},
      {"RandomNormalLike", 1, draw_normal},   {"RandomUniform", 1, draw_uniform},
      {"RandomUniformLike", 1, draw_uniform},
  };
}

}  // namespace ferrule::import::onnx
