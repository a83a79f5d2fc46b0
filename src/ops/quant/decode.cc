#include "ops/quant/decode.h"

#include "ops/arrange.h"

namespace ferrule::ops {
namespace {

/// Where each of `count` fields of `bits` starts, along `axis`.
Value field_offsets(const Value& words, int64_t count, int64_t bits, int64_t axis) {
  ir::Builder& b = words.builder();
  Exprs offsets = map(iota(0, count), [&](int64_t i) { return arith::integer(words.dtype(), i * bits); });
  return along_axis({b, b.values(words.dtype(), {count}, offsets)}, axis, words.rank());
}

Value low_bits_set(const Value& like, int64_t bits) { return like.scalar(Expr((int64_t{1} << bits) - 1)); }

}  // namespace

TensorInfo Decode::infer(TypeContext& ctx) const {
  int64_t rank = std::ssize(shape);
  if (to == DType::Unknown || (bits != 0 && bits != 2 && bits != 4) || block < 0)
    throw ctx.error("it needs a dtype, 0, 2 or 4 bits, and a block that is not negative");
  ctx.require_dtype(bits == 0 || (is_integer(ctx[0].dtype) && byte_size(ctx[0].dtype) == bits / 2), 0,
                    "an integer that four levels fill");
  if (ctx.operands().size() > 1 && !is_float(to)) throw ctx.error("scaled levels are floats, not {}", to);
  for (int64_t axis : {word_axis, block_axis}) ctx.require_axis(axis, rank);
  for (size_t i = 0; i < ctx.operands().size(); ++i) {
    ctx.require_length(ctx[i].shape.size(), rank, "the shape of an operand");
    for (int64_t axis = 0; axis < rank; ++axis) {
      int64_t run = i == 0 ? (bits > 0 && axis == word_axis ? levels_per_word : 1)
                           : (block > 0 && axis == block_axis ? block : 1);
      if (i == 0 || ctx[i].dim(axis) != 1)
        ctx.unify(ctx[i].dim(axis), ceil_div(shape[axis], run), "the stored and the decoded sizes");
    }
  }
  if (order.empty()) return {to, shape};
  if (!std::ranges::is_permutation(order, iota(0, rank)))
    throw ctx.error("its order must name each axis once");
  return {to, permuted(shape, order)};
}

Tensor Decode::compute(const Tensors& x, const Exprs& result) const {
  using arith::Op;
  auto level_at = [&](const Index& i) {
    if (bits == 0) return x[0](i);
    Expr word = cast(DType::I32, x[0](with_entry(i, word_axis, i[word_axis] / levels_per_word)));
    Expr below = cast(DType::I32, i[word_axis] % levels_per_word * bits);
    if (!is_signed(x[0].dtype())) return apply(Op::Shr, {word, below}) && (int64_t{1} << bits) - 1;
    return apply(Op::Shr, {apply(Op::Shl, {word, 32 - bits - below}), 32 - bits});
  };
  auto parameter_at = [&](const Tensor& parameter, Index i) {
    if (block > 0) i[block_axis] = i[block_axis] / block;
    for (int64_t axis = 0; axis < parameter.rank(); ++axis) {
      if (parameter.dim(axis) == 1) i[axis] = 0;
    }
    return parameter(i);
  };
  return te::compute(result, [&](const Index& wanted) {
    Index i = order.empty() ? wanted : permuted(wanted, inverse_permutation(order));
    Expr steps = level_at(i);
    if (x.size() == 1) return cast(to, steps);
    steps = cast(DType::I32, steps);
    if (x.size() > 2) {
      Expr zero = parameter_at(x[2], i);
      DType dtype = is_float(zero->dtype) ? DType::F32 : DType::I32;
      steps = cast(dtype, steps) - cast(dtype, zero);
    }
    DType wide = accumulator_of(to);
    Expr real = cast(wide, steps) * cast(wide, parameter_at(x[1], i));
    return cast(to, x.size() > 3 ? real + cast(wide, parameter_at(x[3], i)) : real);
  });
}

TensorInfo LookUp::infer(TypeContext& ctx) const {
  ctx.require_dtype(is_integer(ctx[0].dtype) && byte_size(ctx[0].dtype) == 1, 0, "i8 or u8");
  ctx.require_length(ctx[1].shape.size(), 1, "the shape of the table");
  ctx.unify(ctx[1].dim(0), levels, "the sizes of the table and of a byte");
  return {ctx[1].dtype, ctx[0].shape};
}

Tensor LookUp::compute(const Tensors& x, const Exprs& result) const {
  return te::compute(result,
                     [&](const Index& i) { return x[1]({cast(DType::I64, cast(DType::U8, x[0](i)))}); });
}

Value pack_levels(const Value& levels, int64_t bits, int64_t axis) {
  constexpr int64_t count = Decode::levels_per_word;
  Expr words = ceil_div(levels.dim(axis), count);
  Exprs by_word = with_entry(levels.shape(), axis, words);
  Value padded = pad_axis(levels, axis, 0, words * count - levels.dim(axis));
  by_word.insert(by_word.begin() + axis + 1, count);
  Value fields = cast(bits == 4 ? DType::U16 : DType::U8, reshape(padded, by_word));
  fields = call("shl", {fields & low_bits_set(fields, bits), field_offsets(fields, count, bits, axis + 1)});
  Value packed = drop_axes(reduce("add", fields, {axis + 1}), {axis + 1});
  return is_signed(levels.dtype()) ? cast(bits == 4 ? DType::I16 : DType::I8, packed) : packed;
}

Value unpack_bytes(const Value& bytes, int64_t bits) {
  if (bits != 2 && bits != 4 && bits != 8)
    throw Error(ErrorKind::Unsupported, "weights of {} bits are not supported", bits);
  if (bytes.dtype() != DType::U8)
    throw Error(ErrorKind::Type, "packed weights must be u8, not {}", bytes.dtype());
  if (bits == 8) return bytes;
  int64_t rank = require_axes(bytes, 1).rank();
  Value column = insert_axis(bytes, rank);
  Value fields =
      call("shr", {column, field_offsets(column, 8 / bits, bits, rank)}) & low_bits_set(bytes, bits);
  return merge_axes(fields, rank - 1, rank + 1);
}

FERRULE_OP(Decode, 1, 4);
FERRULE_OP(LookUp, 2, 2);

}  // namespace ferrule::ops
