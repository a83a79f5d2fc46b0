#include "kernels/cpu/rotate_rows.h"

#include <numeric>

#include "arith/rewrite.h"
#include "kernels/cpu/byte_scale.h"
#include "ops/core/common.h"
#include "ops/core/elementwise.h"

namespace ferrule::kernels {
namespace {

using arith::Op;

constexpr int lanes = RotateRows::shortest_block, scale_bytes = 4;

Expr number(double value) { return arith::real(DType::F32, value); }

/// In each stage, the elements at one distance become their sum and their difference.
Exprs transform(loop::Builder& b, Exprs vectors) {
  Expr lane = arith::lane_index(lanes);
  for (int64_t distance = 1; distance < lanes; distance *= 2) {
    Expr sign = 1 - lane / distance % 2 * 2;
    for (Expr& v : vectors)
      v = b.let("mixed", fma(v, cast(DType::F32, sign), shuffle(v, v, lane + sign * distance)));
  }
  for (size_t distance = 1; distance < vectors.size(); distance *= 2) {
    vectors = map(iota(0, std::ssize(vectors)), [&](size_t i) {
      const Expr& other = vectors[i ^ distance];
      return b.let("mixed", (i & distance) == 0 ? other + vectors[i] : other - vectors[i]);
    });
  }
  return vectors;
}

}  // namespace

int64_t RotateRows::block_for(int64_t channels) {
  return channels > 0 && channels % shortest_block == 0 ? std::gcd(channels, longest_block) : 0;
}

ir::TensorInfo RotateRows::infer(ir::TypeContext& ctx) const {
  ctx.require_rank(0, 1);
  for (size_t i = 0; i < 3; ++i) ctx.require_dtype(ctx[i].dtype == DType::F32, i, "f32");
  Expr channels = ctx[0].dim(-1);
  if (block_for(as_int(channels).value_or(0)) == 0 || ctx[1].shape != Exprs{channels} ||
      ctx[2].shape != ctx[1].shape)
    throw ctx.error("a row must be a fixed multiple of 16, with a shift and a gain for each element");
  return {DType::U8, with_entry(ctx[0].shape, ctx[0].rank() - 1, channels + scale_bytes)};
}

void RotateRows::emit(loop::Builder& b, const te::Tensors& x, const Expr& out) const {
  int64_t channels = x[0].dim(-1)->value, block = block_for(channels);
  Exprs outer = sublist(x[0].shape(), 0, x[0].rank() - 1);
  Expr rotated = b.scratch("rotated", DType::F32, channels), lane = arith::lane_index(lanes);
  b.parallel(product(outer), product(x[0].shape()), [&](const Expr& row) {
    Expr peaks = b.local("peaks", arith::integer(DType::I32, 0), lanes);
    b.loop("block", channels / block, [&](const Expr& i) {
      Exprs at = map(iota(0, block / lanes), [&](int64_t v) { return i * block + v * lanes + lane; });
      Exprs vectors = transform(
          b, map(at, [&](const Expr& c) {
            return b.let("smoothed", te::inline_reads((x[0](concat(unflatten(row, outer), {c})) - x[1]({c})) *
                                                      x[2]({c})));
          }));
      for (size_t v = 0; v < at.size(); ++v) {
        b.store(rotated, at[v], vectors[v]);
        b.assign(peaks, max(peaks, ByteScale::magnitude(vectors[v])));
      }
    });
    ByteScale found(b, peaks);
    Expr start = row * (channels + scale_bytes);
    b.loop("vector", channels / lanes, [&](const Expr& v) {
      // Floats of this size are whole numbers, whose lowest byte is the level.
      Expr shifted = fma(load(rotated, v * lanes + lane), found.inverse, number(0x1.8p23 + zero));
      b.store(out, start + v * lanes + lane, cast(DType::U8, bitcast(DType::I32, shifted)));
    });
    Expr scale = bitcast(DType::I32, found.scale);
    for (int64_t i = 0; i < scale_bytes; ++i)
      b.store(out, start + channels + i, cast(DType::U8, arith::apply(Op::Shr, {scale, 8 * i})));
  });
}

RotateRows::Rounded RotateRows::apply(const ops::Value& x, const ops::Value& shift, const ops::Value& gain) {
  ops::Value rows = ops::call(RotateRows{}, {x, shift, gain}), bits;
  auto part = [&](const ir::Dim& start, const ir::Dim& size) {
    return slice_axis(rows, x.rank() - 1, start, size);
  };
  for (int64_t i = scale_bytes; i-- > 0;) {
    ops::Value byte = cast(DType::U32, part(x.dim(-1) + i, 1));
    bits = bits ? bits * 256 + byte : byte;
  }
  return {part(0, x.dim(-1)), ops::call(ops::Bitcast{{DType::F32}}, {bits})};
}

FERRULE_OP(RotateRows, 3, 3);

}  // namespace ferrule::kernels
