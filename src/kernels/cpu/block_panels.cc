#include "kernels/cpu/block_panels.h"

#include "ops/arrange.h"
#include "ops/core/common.h"

namespace ferrule::kernels {
namespace {

/// Some bits of every level in a group.
struct Plane {
  int64_t bits;
  int64_t start;  ///< Its lowest bit in a level, and also its first word in the group.

  int64_t quads_in_a_word() const { return 8 / bits; }
  int64_t mask() const { return (int64_t{1} << bits) - 1; }
};

std::vector<Plane> planes_of(int64_t bits) {
  std::vector<Plane> planes;
  for (int64_t own = 8, start = 0; own > 0; own /= 2) {
    if ((bits & own) != 0) planes.push_back({own, std::exchange(start, start + own)});
  }
  return planes;
}

Expr shifted_up(const Expr& word, const Expr& bits) {
  return apply(arith::Op::Shl, {word, cast(DType::I32, bits)});
}
Expr shifted_down(const Expr& word, const Expr& bits) {
  return apply(arith::Op::Shr, {word, cast(DType::I32, bits)});
}
Expr byte_of(DType dtype, const Expr& quad, const Expr& k) {
  return cast(DType::F32, cast(dtype, shifted_down(quad, k % quad_length * 8)));
}

}  // namespace

ops::Value pack_groups(const ops::Value& levels, int64_t bits) {
  // Each table of shifts is small enough for the builder to know it again, so equal packings are one.
  auto spread = [](const ops::Value& fields, int64_t axis, int64_t step) {
    ir::Builder& b = fields.builder();
    int64_t count = fields.dim(axis)->value;
    Exprs shifts = map(iota(0, count), [&](int64_t i) { return arith::integer(DType::I32, i * step); });
    return ops::call(
        "shl", {fields, ops::along_axis({b, b.values(DType::I32, {count}, shifts)}, axis, fields.rank())});
  };
  ops::Values planes = map(planes_of(bits), [&](const Plane& plane) {
    ops::Value fields = reshape(levels, {levels.dim(0), levels.dim(1) / group_length, plane.bits,
                                         plane.quads_in_a_word(), quad_length});
    fields = ops::call("shr", {fields, fields.scalar(Expr(plane.start))}) & fields.scalar(Expr(plane.mask()));
    fields = spread(spread(cast(DType::I32, fields), 4, 8), 3, plane.bits);
    return drop_axes(reduce("add", fields, {3, 4}), {3, 4});
  });
  return merge_axes(concatenate(planes, 2), 1, 3);
}

void BlockPanels::check(ir::TypeContext& ctx) const {
  if (columns < 1 || depth < 1 || bits < 1 || bits > 8 || block < 1 || span() < group_length / 2)
    throw ctx.error("it needs a matrix, levels of 1 to 8 bits, and blocks of a multiple of 16");
  if (!table.empty() && (table.size() != 16 || bits != 4))
    throw ctx.error("a table has 16 levels, for 4 bits");
  ctx.require_length(ctx.operands().size(), 3 + int{has_zeros} + int{has_offsets}, "the list of operands");
  for (size_t i = 1; i < ctx.operands().size(); ++i) {
    ctx.require_dtype(ctx[i].dtype == (i == 1 ? DType::I32 : DType::F32), i, "i32 words or f32 parameters");
    ctx.require_length(ctx[i].shape.size(), 3, "the shape of the panels");
    int64_t width = as_int(ctx[1].dim(2)).value_or(0);
    if (width < 1 || width > 256) throw ctx.error("panels must have a fixed width of 1 to 256");
    Exprs wanted = {ceil_div(columns, width), i == 1 ? groups() * bits : ceil_div(depth, block), width};
    for (int64_t axis = 0; axis < 3; ++axis)
      ctx.unify(ctx[i].dim(axis), wanted[axis], "the sizes of the panels");
  }
}

Expr BlockPanels::quad(const te::Tensors& x, const Place& at, const Expr& group, const Expr& number) const {
  Expr all;
  for (const Plane& plane : planes_of(bits)) {
    Expr word = x[1]({at.panel, group * bits + plane.start + number / plane.quads_in_a_word(), at.column});
    Expr mask = arith::integer(DType::I32, plane.mask() * 0x01010101);
    word = shifted_up(shifted_down(word, number % plane.quads_in_a_word() * plane.bits) && mask, plane.start);
    all = all.defined() ? all || word : word;
  }
  if (table.empty()) return all;
  Ints words(table.size() / quad_length);
  for (size_t i = 0; i < table.size(); ++i)
    words[i / quad_length] |= (table[i] & 0xFF) << (i % quad_length * 8);
  return apply(arith::Op::Translate,
               concat({all}, map(words, [](int64_t word) { return arith::integer(DType::I32, word); })));
}

BlockPanels::Line BlockPanels::line(const te::Tensors& x, const Place& at, const Expr& k) const {
  auto parameter = [&](const te::Tensor& p) {
    return p({at.panel, min(k / block, p.dim(1) - 1), at.column});
  };
  Expr scale = parameter(x[2]), fixed = arith::real(DType::F32, zero);
  Expr shift = -(has_zeros ? parameter(x[3]) + fixed : fixed) * scale;
  return {scale, has_offsets ? shift + parameter(x.back()) : shift};
}

Expr BlockPanels::element(const te::Tensors& x, const Expr& k, const Expr& column) const {
  Place at{column / x[1].dim(2), column % x[1].dim(2)};
  auto [scale, shift] = line(x, at, k);
  return byte_of(DType::U8, quad(x, at, k / group_length, k % group_length / quad_length), k) * scale + shift;
}

ir::TensorInfo BlockLookup::infer(ir::TypeContext& ctx) const {
  check(ctx);
  ctx.require_dtype(is_integer(ctx[0].dtype), 0, "an integer");
  return {DType::F32, concat(ctx[0].shape, {depth})};
}

te::Tensor BlockLookup::compute(const te::Tensors& x, const Exprs& result) const {
  return te::compute(result, [&](const Index& i) {
    return element(x, i.back(), ops::data_index(x[0](sublist(i, 0, x[0].rank())), columns));
  });
}

ir::TensorInfo RoundSpans::infer(ir::TypeContext& ctx) const {
  ctx.require_dtype(ctx[0].dtype == DType::F32, 0, "f32");
  ctx.require_rank(0, 1);
  if ((span != group_length && span != group_length / 2) || ctx[0].dim(-1) % span != 0)
    throw ctx.error("a row must be whole spans of 16 or 32");
  return {DType::I32, with_entry(ctx[0].shape, ctx[0].rank() - 1, ctx[0].dim(-1) / span * record_words())};
}

void RoundSpans::emit(loop::Builder& b, const te::Tensors& x, const Expr& out) const {
  using arith::Op;
  Expr count = product(x[0].shape()), records = count / span;
  b.parallel(records, count, [&](const Expr& record) {
    Expr start = record * record_words(), lane = arith::lane_index(static_cast<int>(quads()));
    Exprs parts = map(iota(0, quad_length), [&](int64_t byte) {
      Index at = unflatten(record * span + lane * quad_length + byte, x[0].shape());
      return b.let("part", te::inline_reads(x[0](at)));
    });
    Expr peaks = arith::integer(DType::I32, 0), total = peaks, quads = peaks;
    for (const Expr& part : parts) peaks = max(peaks, ByteScale::magnitude(part));
    auto [scale, inverse] = ByteScale(b, peaks);
    for (int64_t byte = 0; byte < quad_length; ++byte) {
      Expr level = b.let("level", cast(DType::I32, apply(Op::Round, {parts[byte] * inverse})));
      total = total + level;
      quads = quads || shifted_up(level && 0xFF, byte * 8);
    }
    b.store(out, start + lane, quads);
    b.store(out, start + scale_word(), bitcast(DType::I32, scale));
    b.store(out, start + total_word(),
            bitcast(DType::I32, cast(DType::F32, reduce_lanes(Op::Add, total)) * scale));
  });
}

ir::TensorInfo BlockMatmul::infer(ir::TypeContext& ctx) const {
  check(ctx);
  ctx.require_dtype(ctx[0].dtype == DType::I32, 0, "i32");
  ctx.require_rank(0, 1);
  ctx.unify(ctx[0].dim(-1), groups() * group_length / span() * RoundSpans{span()}.record_words(),
            "the depths of the rows and of the panels");
  return {DType::F32, with_entry(ctx[0].shape, ctx[0].rank() - 1, Expr(columns))};
}

te::Tensor BlockMatmul::compute(const te::Tensors& x, const Exprs& result) const {
  RoundSpans rounding{span()};
  return te::compute(result, [&](const Index& i) {
    return te::reduce(arith::Op::Add, {depth}, [&](const Index& k) {
      auto word = [&](const Expr& number) {
        return x[0](with_entry(i, std::ssize(i) - 1, k[0] / span() * rounding.record_words() + number));
      };
      return byte_of(DType::I8, word(k[0] % span() / quad_length), k[0]) *
             bitcast(DType::F32, word(rounding.scale_word())) * element(x, k[0], i.back());
    });
  });
}

FERRULE_OP(BlockLookup, 3, 5);
FERRULE_OP(RoundSpans, 1, 1);
FERRULE_OP(BlockMatmul, 3, 5);

}  // namespace ferrule::kernels
