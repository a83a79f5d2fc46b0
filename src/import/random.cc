#include "import/random.h"

#include <cmath>
#include <numbers>

#include "import/list.h"
#include "ops/arrange.h"
#include "ops/core/order.h"
#include "ops/formulas.h"

namespace ferrule::import {

/// SplitMix64 at each element's position, from a key that the runtime gives.
Value RandomSource::bits(const Dims& shape) const {
  auto word = [this](uint64_t value) {
    return Value(builder_, builder_.scalar(arith::integer(DType::U64, static_cast<int64_t>(value))));
  };
  ir::Expr seed = cast(DType::I64, word(seed_ ? *seed_ | 1 : 0)).atom();
  Value key(builder_,
            call_registered(builder_, "ferrule.random_key", {seed}, ir::TensorInfo{DType::I64}.type()));
  auto stir = [&](const Value& z, uint64_t shift) { return call("xor", {z, call("shr", {z, word(shift)})}); };
  Value z = cast(DType::U64, key) +
            cast(DType::U64, ops::positions(builder_, product(shape))) * word(0x9E3779B97F4A7C15);
  return reshape(stir(stir(stir(z, 30) * word(0xBF58476D1CE4E5B9), 27) * word(0x94D049BB133111EB), 31),
                 shape);
}

Value RandomSource::uniform(DType dtype, const Dims& shape) const {
  if (!is_float(dtype)) throw Error(ErrorKind::Type, "random numbers must be floats, not {}", dtype);
  int digits = dtype == DType::F64 ? 53 : dtype == DType::F32 ? 24 : dtype == DType::F16 ? 11 : 8;
  Value words = bits(shape);
  return cast(dtype, cast(accumulator_of(dtype), call("shr", {words, words.scalar(64 - digits)})) *
                         std::ldexp(1, -digits));
}

/// By the method of Box and Muller.
Value RandomSource::normal(DType dtype, const Dims& shape) const {
  Value radius = sqrt(-2 * log(1 - uniform(accumulator_of(dtype), shape)));
  return cast(dtype, radius * call("cos", {uniform(radius.dtype(), shape) * (2 * std::numbers::pi)}));
}

/// Each draw is a point among the running totals of the classes' weights.
Value RandomSource::classes(const Value& logits, const Dim& count) const {
  Value peak = reduce("max", logits, {1});
  Value weights = where(equal(logits, peak), logits.scalar(1.0), exp(logits - peak));
  Value totals = running_totals("add", cast(DType::F64, weights), 1, /*exclusive=*/false);
  Dim last = logits.dim(1) - 1;
  Value points = uniform(DType::F64, {logits.dim(0), count}) * slice_axis(totals, 1, last, 1);
  Value found = call(ops::Bisect{.right = true}, {totals, points});
  return minimum(found, found.scalar(last));
}

}  // namespace ferrule::import
