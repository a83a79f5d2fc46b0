// The sum of (a - p)(b - q) is that of a b, less p times that of b, less q times that of a - p. With constant
// weights the second term is one number for each column, and q is mostly 0.

#include "passes/quantized.h"

#include "ops/core/elementwise.h"
#include "ops/core/layout.h"
#include "ops/core/window.h"
#include "ops/quant/quantize.h"
#include "passes/integer_range.h"

namespace ferrule::passes {
namespace {

/// `(levels - zero) * scale`. Either of the last two may be missing.
struct ScaledLevels {
  Value levels, zero, scale;

  /// With `change` applied to the zero point and the scale. Nothing if it gives nothing for one.
  std::optional<ScaledLevels> with(Value moved, const std::function<Value(const Value&)>& change) const {
    ScaledLevels result{std::move(moved), zero ? change(zero) : zero, scale ? change(scale) : scale};
    bool is_whole = bool{result.zero} == bool{zero} && bool{result.scale} == bool{scale};
    return is_whole ? std::optional(result) : std::nullopt;
  }
};

bool is_byte(DType dtype) { return dtype == DType::U8 || dtype == DType::I8; }
int64_t lowest_level(DType dtype) { return dtype == DType::I8 ? -128 : 0; }

/// Looks at most `reach` calls back.
std::optional<ScaledLevels> as_quantized(const Value& x, int reach = 8) {
  const ir::OpCall* call = x.builder().definition(x.atom());
  if (call == nullptr || call->args.empty() || reach == 0) return std::nullopt;
  Value source(x.builder(), call->args[0]), other(x.builder(), call->args.back());
  if (ir::match<ops::Cast>(call) && is_byte(source.dtype())) return ScaledLevels{source};
  if (auto how = ir::match<ops::Dequantize>(call)) {
    Value scale(x.builder(), call->args[1]), zero = call->args.size() > 2 ? other : Value();
    bool is_plain = how->block == 0 && how->bits % 8 == 0 && call->args.size() < 4 &&
                    (!zero || zero.dtype() == source.dtype());
    if (!is_plain || x.dtype() != DType::F32) return std::nullopt;
    return ScaledLevels{source, zero ? cast(DType::I32, zero) : zero, scale};
  }
  if (call->op->name == "mul" && source.shape() != x.shape()) std::swap(source, other);
  if (source.dtype() != DType::I32 && source.dtype() != x.dtype()) return std::nullopt;
  std::optional<ScaledLevels> q = as_quantized(source, reach - 1);
  if (!q || ir::match<ops::Cast>(call)) return q;

  if (auto moved = ir::match<ops::Transpose>(call)) {
    return q->with(transpose(q->levels, moved->order), [&](const Value& p) {
      return p.count() == 1 ? p : transpose(with_rank(p, x.rank()), moved->order);
    });
  }
  if (ir::match<ops::Reshape>(call)) {
    return q->with(reshape(q->levels, x.shape()), [&](const Value& p) {
      if (p.count() == 1) return reshape(p, {});
      return x.rank() > 0 && p.count() == p.dim(-1) && p.dim(-1) == x.dim(-1) ? reshape(p, {p.count()})
                                                                              : Value();
    });
  }
  if (source.shape() != x.shape()) return std::nullopt;
  if (call->op->name == "mul" && x.dtype() == DType::F32)
    return ScaledLevels{q->levels, q->zero, q->scale ? q->scale * other : other};
  int64_t low = lowest_level(q->levels.dtype());
  if (call->op->name == "sub" && x.dtype() == DType::I32 && !q->zero &&
      lies_within(integer_range(other), low, low + 255))
    return ScaledLevels{q->levels, other};
  return std::nullopt;
}

/// The same values, with levels of another dtype.
ScaledLevels with_levels_of(DType dtype, const ScaledLevels& q) {
  int64_t shift = is_byte(dtype) ? lowest_level(dtype) - lowest_level(q.levels.dtype()) : 0;
  if (shift == 0)
    return {cast(dtype, q.levels), q.zero && !lies_within(integer_range(q.zero), 0, 0) ? q.zero : Value(),
            q.scale};
  Value wide = cast(DType::I32, q.levels), offset = wide.scalar(ir::Dim(shift));
  bool is_centred = q.zero && lies_within(integer_range(q.zero), -shift, -shift);
  return {cast(dtype, wide + offset), is_centred ? Value() : q.zero ? q.zero + offset : offset, q.scale};
}

}  // namespace

Value multiply_quantized(const Site& site, const Target& target, const IntegerProduct& multiply) {
  // No sum of this many products of centred bytes overflows, as none of floats would.
  constexpr int64_t most_terms = 1 << 15;
  DType dtype = site.operands[0].dtype();
  if (target.dot_left == DType::Unknown || (dtype != DType::I32 && dtype != DType::F32)) return {};
  std::optional<ScaledLevels> left = as_quantized(site.operands[0]), right = as_quantized(site.operands[1]);
  if (!left || !right) return {};

  std::optional<ops::Conv> conv = ir::match<ops::Conv>(&site.call);
  int64_t rank = right->levels.rank();
  Ints summed = conv ? iota(0, rank - 1) : Ints{rank - 2};
  if (dtype == DType::F32 && !is_true(product(permuted(right->levels.shape(), summed)) <= most_terms))
    return {};
  left = left->with(left->levels, [&](const Value& p) {
    return p.count() == 1 ? reshape(p, {}) : !conv && p.dim(-1) == 1 ? p : Value();
  });
  right = right->with(right->levels, [&](const Value& p) {
    if (p.count() == 1) return reshape(p, {});
    return p.count() == p.dim(-1) ? reshape(p, {p.count()}) : !conv && p.dim(-2) == 1 ? p : Value();
  });
  if (!left || !right) return {};
  ScaledLevels a = with_levels_of(target.dot_left, *left), b = with_levels_of(target.dot_right, *right);
  if (conv && conv->groups > 1 && (b.zero || b.levels.dim(-2) % (4 / byte_size(target.dot_left)) != 0))
    return {};

  Value sums =
      multiply(a.levels, b.levels, conv && a.zero ? cast(target.dot_left, a.zero) : a.levels.scalar(0.0));
  if (a.zero) {
    Value columns = reduce("add", cast(DType::I32, b.levels), summed);
    sums = sums - a.zero * (conv ? reshape(columns, {columns.count()}) : columns);
  }
  if (b.zero) {
    Value wide = cast(DType::I32, a.levels),
          rows = reduce("add", a.zero ? wide - a.zero : wide, {wide.rank() - 1});
    if (conv) {
      std::optional<Ints> window = ir::to_ints(sublist(b.levels.shape(), 0, conv->axes()));
      if (!window) return {};
      rows = call(ops::Pool{*conv, *window, "add"}, {rows});
    }
    sums = sums - b.zero * rows;
  }
  Value scale = a.scale && b.scale ? a.scale * b.scale : a.scale ? a.scale : b.scale;
  return scale ? cast(dtype, sums) * scale : cast(dtype, sums);
}

}  // namespace ferrule::passes
