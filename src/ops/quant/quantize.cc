#include "ops/quant/quantize.h"

#include <cmath>

#include "ops/core/indexing.h"

namespace ferrule::ops {
namespace {

int64_t level_bits(int64_t bits, DType dtype) {
  int64_t all = int64_t{8} * byte_size(dtype);
  if (bits < 0 || bits > all) throw Error(ErrorKind::Value, "a level of {} cannot have {} bits", dtype, bits);
  return bits == 0 ? all : bits;
}

Values with_optional(Values operands, const Value& last) {
  return last ? concat(std::move(operands), {last}) : operands;
}

}  // namespace

Value Quantization::spread(const Value& parameter, const Value& x) const {
  if (block < 0) throw Error(ErrorKind::Value, "a block cannot have {} elements", block);
  if (block == 0 || parameter.count() == 1) return parameter;
  int64_t along = resolve_axis(axis, x.rank());
  Value full = with_rank(parameter, x.rank()), places = positions(x.builder(), x.dim(along));
  x.builder().require(eq(full.dim(along), ceil_div(x.dim(along), block)),
                      fmt::format("{} elements in blocks of {} cannot have {} scales or zero points",
                                  x.dim(along), block, full.dim(along)));
  return call(Take{along}, {full, call("floordiv", {places, places.scalar(Expr(block))})});
}

Value Dequantize::formula(const Values& operands) const {
  Value levels = low_bits(operands[0], bits), scale = widened(require_float(operands[1]));
  Value steps = centred(levels, operands.size() > 2 ? spread(operands[2], levels) : Value());
  Value real = cast(scale.dtype(), steps) * spread(scale, levels);
  if (operands.size() > 3) real = real + spread(cast(scale.dtype(), operands[3]), levels);
  return cast(operands[1].dtype(), reshape(real, levels.shape()));
}

Value Dequantize::operator()(const Value& levels, const Value& scale, const Value& zero) const {
  return call(*this, with_optional({levels, scale}, zero));
}

Value Quantize::formula(const Values& operands) const {
  if (!is_integer(to)) throw Error(ErrorKind::Type, "levels must be integers, not {}", to);
  Value scale = widened(require_float(operands[1])), x = cast(scale.dtype(), operands[0]);
  Value levels = call("round", {x / spread(scale, x)});
  if (operands.size() > 2 && as_number(operands[2]) != 0.0)
    levels = levels + cast(x.dtype(), spread(operands[2], x));
  double count = std::ldexp(1, static_cast<int>(level_bits(bits, to))),
         lowest = is_signed(to) ? -count / 2 : 0;
  return cast(to, minimum(maximum(reshape(levels, x.shape()), lowest), lowest + count - 1));
}

Value Quantize::operator()(const Value& x, const Value& scale, const Value& zero) const {
  return call(*this, with_optional({x, scale}, zero));
}

Value low_bits(const Value& levels, int64_t bits) {
  Expr spare = int64_t{8} * byte_size(levels.dtype()) - level_bits(bits, levels.dtype());
  if (spare == 0) return levels;
  return call("shr", {call("shl", {require_integer(levels), levels.scalar(spare)}), levels.scalar(spare)});
}

Value centred(const Value& levels, const Value& zero) {
  DType dtype = is_integer(levels.dtype()) && (!zero || is_integer(zero.dtype())) ? DType::I32 : DType::F32;
  return zero ? cast(dtype, levels) - cast(dtype, zero) : cast(dtype, levels);
}

Quantized quantize_to_fit(const Value& x) {
  // One reduction finds both extremes, a part at a time, so that `x` comes from memory once.
  constexpr int64_t parts = 16;
  Expr length = ceil_div(x.count(), parts);
  Value padded = pad_axis(reshape(x, {x.count()}), 0, 0, parts * length - x.count());
  Value signs = reshape(cast(x.dtype(), positions(x.builder(), 2)) * 2 - 1, {2, 1});
  Value peaks = reduce("max", reduce("max", reshape(padded, {parts, 1, length}) * signs, {2}), {0});
  auto peak = [&](int64_t i) { return maximum(reshape(slice_axis(peaks, 1, i, 1), {}), 0); };
  Value low = -peak(0), high = peak(1);
  Value scale = where(equal(low, high), x.scalar(1.0), (high - low) / 255),
        zero = Quantize()(-low, scale, {});
  return {Quantize()(x, scale, zero), scale, zero};
}

FERRULE_LAYER(AllowRounding, 1, 1, Opaque);
FERRULE_LAYER(Dequantize, 2, 4, Opaque);
FERRULE_LAYER(Quantize, 2, 3, Opaque);

}  // namespace ferrule::ops
