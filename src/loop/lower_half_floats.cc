#include <array>

#include "arith/rewrite.h"
#include "loop/passes.h"
#include "support/lists.h"

namespace ferrule::loop {
namespace {

using arith::Op;

Expr u32(int64_t value) { return arith::integer(DType::U32, value); }
Expr shift_left(const Expr& x, int by) { return apply(Op::Shl, {x, by}); }
Expr shift_right(const Expr& x, int by) { return apply(Op::Shr, {x, by}); }

Expr widen(DType half, const Expr& stored) {
  Expr bits = cast(DType::U32, stored);
  if (half == DType::BF16) return bitcast(DType::F32, shift_left(bits, 16));
  Expr magnitude = bits && 0x7FFF, moved = shift_left(magnitude, 13);
  Expr subnormal =
      bitcast(DType::U32, cast(DType::F32, cast(DType::I32, magnitude)) * arith::real(DType::F32, 0x1p-24));
  Expr wide = select(magnitude < 0x400, subnormal,
                     moved + select(magnitude < 0x7C00, u32(112 << 23), u32(224 << 23)));
  return bitcast(DType::F32, wide || shift_left(bits && 0x8000, 16));
}

/// Drops the low `count` bits, rounding to nearest even.
Expr round_off(const Expr& bits, int count) {
  return shift_right(bits + ((1 << (count - 1)) - 1) + (shift_right(bits, count) && 1), count);
}

Expr narrow(DType half, const Expr& value) {
  Expr bits = bitcast(DType::U32, value);
  if (half == DType::BF16) return cast(DType::U16, select(is_nan(value), u32(0x7FFF), round_off(bits, 16)));
  Expr magnitude = bits && 0x7FFFFFFF;
  // Adding 0.5 makes the hardware round at the last place of an f16 subnormal.
  Expr subnormal = bitcast(DType::U32, bitcast(DType::F32, magnitude) + like(value, 0.5)) - 0x3F000000;
  Expr normal = min(round_off(magnitude - (112 << 23), 13), 0x7C00);
  Expr finite = select(magnitude < (113 << 23), subnormal, normal) || (shift_right(bits, 16) && 0x8000);
  return cast(DType::U16, select(is_nan(value), u32(0x7FFF), finite));
}

class HalfLowering {
 public:
  HalfLowering(bool converts_f16, bool rounds_bf16)
      : converts_f16_(converts_f16), rounds_bf16_(rounds_bf16) {}

  /// A 16-bit float comes back as its bits.
  Expr lower(const Expr& e) {
    if (auto known = done_.find(e); known != done_.end()) return known->second;
    return done_[e] = compute(e);
  }

 private:
  Expr compute(const Expr& e) {
    bool gives_half = is_half(e->dtype);
    if (gives_half && e->op == Op::Const) return bitcast(DType::U16, e);
    if (gives_half && e->op == Op::Var) return arith::data_var(e->name, DType::U16, e->lanes);
    if (e->op == Op::Bitcast) return bitcast(gives_half ? DType::U16 : e->dtype, lower(e->args[0]));
    bool only_moves =
        contains(std::array{Op::Load, Op::Select, Op::If, Op::Shuffle, Op::Dot, Op::DotSquare}, e->op);
    Exprs args = map(e->args, [&](const Expr& arg) {
      return is_half(arg->dtype) && !only_moves ? to_f32(arg->dtype, lower(arg)) : lower(arg);
    });
    if (!gives_half || only_moves) return with_args(e, args);
    return from_f32(e->dtype, e->op == Op::Cast ? cast(DType::F32, args[0]) : with_args(e, args));
  }

  Expr to_f32(DType half, const Expr& bits) const {
    bool has_instruction = half == DType::F16 && converts_f16_ && !is_const(bits);
    return has_instruction ? cast(DType::F32, bitcast(half, bits)) : widen(half, bits);
  }
  Expr from_f32(DType half, const Expr& value) const {
    bool has_instruction = (half == DType::F16 ? converts_f16_ : rounds_bf16_) && !is_const(value);
    return has_instruction ? bitcast(DType::U16, cast(half, value)) : narrow(half, value);
  }

  bool converts_f16_, rounds_bf16_;
  arith::Substitution done_;
};

}  // namespace

void lower_half_floats(Kernel& kernel, const Target& target) {
  HalfLowering lowering(kernel.on_gpu ? target.device == "cuda" : target.converts_f16(),
                        kernel.on_gpu && target.has_tensor_cores());
  for (Expr& buffer : kernel.buffers) buffer = lowering.lower(buffer);
  for (Scratch& array : kernel.scratch) array.buffer = lowering.lower(array.buffer);
  transform_exprs(kernel.body, [&](const Expr& e) { return lowering.lower(e); });
}

}  // namespace ferrule::loop
