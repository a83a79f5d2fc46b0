// These have TensorFlow's distributions, but not its numbers.

#include <cmath>
#include <numbers>

#include "import/tensorflow/node.h"
#include "ops/arrange.h"
#include "ops/formulas.h"
#include "support/hash.h"

namespace ferrule::import::tensorflow {
namespace {

/// 64 random bits for each element: SplitMix64 at the element's position, from a key that is new in each run.
Value random_bits(Node& n, const Dims& shape) {
  int64_t first = n.int_attr("seed", 0), second = n.int_attr("seed2", 0);
  Dim seed = first == 0 && second == 0 ? 0 : static_cast<int64_t>(hash_combine(first, second) | 1);
  Value key(n.builder(), call_registered(n.builder(), "ferrule.random_key", {n.scalar(seed).atom()},
                                         ir::TensorInfo{DType::I64}.type()));
  auto word = [&](uint64_t bits) { return n.scalar(arith::integer(DType::U64, static_cast<int64_t>(bits))); };
  auto stir = [&](const Value& z, uint64_t shift) { return call("xor", {z, call("shr", {z, word(shift)})}); };
  Value z = cast(DType::U64, key) +
            cast(DType::U64, ops::positions(n.builder(), product(shape))) * word(0x9E3779B97F4A7C15);
  return reshape(stir(stir(stir(z, 30) * word(0xBF58476D1CE4E5B9), 27) * word(0x94D049BB133111EB), 31),
                 shape);
}

/// In [0, 1), with no more bits than `dtype` holds exactly.
Value uniform(Node& n, DType dtype, const Dims& shape) {
  int digits = dtype == DType::F64 ? 53 : dtype == DType::F32 ? 24 : dtype == DType::F16 ? 11 : 8;
  Value bits = random_bits(n, shape);
  return cast(dtype, cast(accumulator_of(dtype), call("shr", {bits, bits.scalar(64 - digits)})) *
                         std::ldexp(1, -digits));
}

Value uniform_integers(Node& n) {
  Value low = n.scalar_input(1), span = cast(DType::U64, n.scalar_input(2)) - cast(DType::U64, low);
  return low + cast(low.dtype(), call("rem", {random_bits(n, n.sizes(0)), span}));
}

/// By the method of Box and Muller.
Value standard_normal(Node& n) {
  DType dtype = n.type_attr("dtype"), wide = accumulator_of(dtype);
  Dims shape = n.sizes(0);
  Value radius = sqrt(-2 * log(1 - uniform(n, wide, shape)));
  return cast(dtype, radius * call("cos", {uniform(n, wide, shape) * (2 * std::numbers::pi)}));
}

/// The largest logit, after Gumbel noise is added to each.
Value multinomial(Node& n) {
  n.require_rank(n.input(0), 2, 2);
  Value logits = insert_axis(cast(DType::F64, n.input(0)), 1);
  Value noise = -log(-log(uniform(n, DType::F64, with_entry(logits.shape(), 1, n.size(1)))));
  return cast(n.type_attr("output_dtype", DType::I64), drop_axes(position_of("max", logits + noise, 2), {2}));
}

}  // namespace

Converters random_converters() {
  return {
      {"Multinomial", multinomial},
      {"RandomStandardNormal", standard_normal},
      {"RandomUniform", [](Node& n) { return uniform(n, n.type_attr("dtype"), n.sizes(0)); }},
      {"RandomUniformInt", uniform_integers},
  };
}

}  // namespace ferrule::import::tensorflow
