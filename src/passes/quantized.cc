// The sum of (a - p)(b - q) is that of a b, less p times that of b, less q times that of a - p. With constant
// weights the second term is one number for each column, and q is mostly 0.

#include "passes/quantized.h"

#include "arith/rewrite.h"
#include "ops/core/elementwise.h"
#include "ops/core/layout.h"
#include "ops/core/window.h"
#include "ops/quant/quantize.h"
#include "passes/integer_range.h"

namespace ferrule::passes {
namespace {

using arith::Interval;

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

bool is_level(DType dtype) { return is_integer(dtype) && byte_size(dtype) <= 2; }

Interval levels_of(DType dtype) {
  int64_t count = int64_t{1} << (8 * byte_size(dtype)), lowest = is_signed(dtype) ? -count / 2 : 0;
  return {lowest, lowest + count - 1};
}

bool is_among_levels(const Value& zero, DType dtype) {
  return is_integer(zero.dtype()) &&
         lies_within(integer_range(zero), levels_of(dtype).lo, levels_of(dtype).hi);
}

/// Looks at most `reach` calls back.
std::optional<ScaledLevels> as_quantized(const Value& x, int reach = 8) {
  const ir::OpCall* call = x.builder().definition(x.atom());
  if (call == nullptr || call->args.empty() || reach == 0) return std::nullopt;
  Value source(x.builder(), call->args[0]), other(x.builder(), call->args.back());
  if (ir::match<ops::Cast>(call) && is_level(source.dtype())) return ScaledLevels{source};
  if (auto how = ir::match<ops::Dequantize>(call)) {
    Value scale(x.builder(), call->args[1]), zero = call->args.size() > 2 ? other : Value();
    bool is_plain = how->block == 0 && how->bits % 8 == 0 && call->args.size() < 4 &&
                    is_level(source.dtype()) && (!zero || is_among_levels(zero, source.dtype()));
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
  if (call->op->name == "sub" && x.dtype() == DType::I32 && !q->zero &&
      is_among_levels(other, q->levels.dtype()))
    return ScaledLevels{q->levels, other};
  return std::nullopt;
}

/// The same values, with levels of another dtype.
ScaledLevels with_levels_of(DType dtype, const ScaledLevels& q) {
  DType own = q.levels.dtype();
  int64_t shift = byte_size(dtype) == byte_size(own) ? levels_of(dtype).lo - levels_of(own).lo : 0;
  if (shift == 0)
    return {cast(dtype, q.levels), q.zero && !lies_within(integer_range(q.zero), 0, 0) ? q.zero : Value(),
            q.scale};
  Value wide = cast(DType::I32, q.levels), offset = wide.scalar(ir::Dim(shift));
  bool is_centred = q.zero && lies_within(integer_range(q.zero), -shift, -shift);
  return {cast(dtype, wide + offset), is_centred ? Value() : q.zero ? q.zero + offset : offset, q.scale};
}

Interval range_of(const Value& levels) { return integer_range(levels).value_or(levels_of(levels.dtype())); }

/// Of the levels less their zero point, and of 0.
Interval centred_range(const ScaledLevels& q) {
  Interval levels = range_of(q.levels), zero = q.zero ? range_of(q.zero) : Interval{0, 0};
  return {std::min<int64_t>(levels.lo - zero.hi, 0), std::max<int64_t>(levels.hi - zero.lo, 0)};
}

int64_t magnitude(const Interval& range) { return std::max(-range.lo, range.hi); }

/// A matmul or a convolution whose zero points and scales all stay the same along the sum.
class QuantizedProduct {
 public:
  QuantizedProduct(const Site& site, ScaledLevels left, ScaledLevels right, const Target& target)
      : conv_(ir::match<ops::Conv>(&site.call)),
        left_(std::move(left)),
        right_(std::move(right)),
        target_(target),
        summed_(conv_ ? iota(0, right_.levels.rank() - 1) : Ints{right_.levels.rank() - 2}) {}

  /// Whether every sum fits an i32, as it would a float.
  bool fits() const {
    int64_t terms = as_int(product(permuted(right_.levels.shape(), summed_))).value_or(INT32_MAX);
    if (has_bytes() && terms <= 1 << 15) return true;
    ScaledLevels b = signed_right();
    int64_t largest = largest_sum(b.levels, summed_, centred_range(left_));
    int64_t by_zero = b.zero ? std::min<int64_t>(terms, INT32_MAX) * magnitude(range_of(b.zero)) : 0;
    return largest <= INT32_MAX &&
           by_zero <= (INT32_MAX - largest) / std::max<int64_t>(magnitude(centred_range(left_)), 1);
  }

  /// The sums in i32, or nothing if no kernel takes them.
  Value sums(const IntegerKernels& kernels) const {
    if (!has_bytes() && !target_.dots_shorts()) return {};
    if (Value by_patches = use_winograd(kernels)) return by_patches;
    if (!has_bytes()) return multiply(DType::I16, DType::I16, kernels);
    if (target_.adds_byte_pairs() && (has_safe_pairs() || repays_splitting())) {
      if (Value in_pairs = multiply(has_safe_pairs() ? DType::U8 : left_.levels.dtype(), DType::I8, kernels))
        return in_pairs;
    }
    return multiply(target_.dot_left, target_.dot_right, kernels);
  }

 private:
  bool has_bytes() const {
    return byte_size(left_.levels.dtype()) == 1 && byte_size(right_.levels.dtype()) == 1;
  }
  ScaledLevels signed_right() const {
    return with_levels_of(byte_size(right_.levels.dtype()) == 1 ? DType::I8 : DType::I16, right_);
  }
  int64_t groups() const { return conv_ ? conv_->groups : 1; }

  /// As when either operand has only 7 bits.
  bool has_safe_pairs() const {
    auto [low, high] = range_of(signed_right().levels);
    int64_t largest_pair = 2 * range_of(with_levels_of(DType::U8, left_).levels).hi;
    return INT16_MIN <= largest_pair * low && largest_pair * high <= INT16_MAX;
  }

  /// Each element of the left operand is examined once, and that must serve many products.
  bool repays_splitting() const {
    int64_t run = as_int(right_.levels.dim(-2)).value_or(0),
            columns = estimate(right_.levels.dim(-1)) / groups();
    return columns >= target_.large(64) && run >= target_.large(32) && run * columns >= target_.large(8192) &&
           std::ranges::all_of(permuted(right_.levels.shape(), summed_), arith::is_const) &&
           (!left_.zero || left_.zero.rank() == 0);
  }

  Value use_winograd(const IntegerKernels& kernels) const {
    if (!conv_ || !target_.dots_shorts() || right_.levels.dim(-2) % 2 != 0 ||
        product(sublist(right_.levels.shape(), 0, conv_->axes())) == 1)
      return {};
    ScaledLevels b = signed_right();
    if (b.zero) return {};
    Interval image = centred_range(left_);
    Value levels = cast(DType::I16, left_.levels);
    // A dot product of bytes does twice the work of one of shorts, and its long sums run nearer their peak.
    double direct_cost = !has_bytes()                 ? 1
                         : target_.has_matrix_unit    ? 0.1
                         : !target_.adds_byte_pairs() ? 0.45
                         : repays_splitting()         ? 0.8
                                                      : 1;
    return kernels.winograd(left_.zero ? levels - cast(DType::I16, left_.zero) : levels,
                            cast(DType::I16, b.levels),
                            {image, centred_range(b), largest_sum(b.levels, summed_, image)}, direct_cost);
  }

  Value multiply(DType left, DType right, const IntegerKernels& kernels) const {
    ScaledLevels a = with_levels_of(left, left_), b = with_levels_of(right, right_);
    kernels::Terms terms{4 / byte_size(left), target_.adds_byte_pairs() && byte_size(left) == 1};
    std::optional<Ints> window = ir::to_ints(sublist(b.levels.shape(), 0, conv_ ? conv_->axes() : 0));
    if ((groups() > 1 && (b.zero || b.levels.dim(-2) % terms.interleave != 0)) || (b.zero && !window))
      return {};

    Value zero = a.zero ? a.zero : cast(DType::I32, a.levels.scalar(0.0)), centre;
    if (terms.in_pairs && !has_safe_pairs()) {
      // Most levels lie near the zero point, and pairs are safe within 64 of the centre.
      auto [low, high] = levels_of(left);
      centre = clamp(zero, zero.scalar(ir::Dim(low + 64)), zero.scalar(ir::Dim(high - 63)));
    }
    Value sums = kernels.direct({a.levels, b.levels, conv_ ? cast(left, zero) : Value(), terms, centre});
    if (Value origin = centre ? zero - centre : zero; as_number(origin) != 0.0) {
      Value columns = reduce("add", cast(DType::I32, b.levels), summed_);
      sums = sums - origin * (conv_ ? reshape(columns, {columns.count()}) : columns);
    }
    if (!b.zero) return sums;
    Value rows = reduce("add", cast(DType::I32, a.levels) - zero, {a.levels.rank() - 1});
    return sums - b.zero * (conv_ ? call(ops::Pool{*conv_, window.value_or(Ints()), "add"}, {rows}) : rows);
  }

  std::optional<ops::Conv> conv_;
  ScaledLevels left_, right_;
  const Target& target_;
  Ints summed_;  ///< Axes of the right operand.
};

}  // namespace

Value multiply_quantized(const Site& site, const Target& target, const IntegerKernels& kernels) {
  DType dtype = site.operands[0].dtype();
  if (target.dot_left == DType::Unknown || (dtype != DType::I32 && dtype != DType::F32)) return {};
  std::optional<ScaledLevels> left = as_quantized(site.operands[0]), right = as_quantized(site.operands[1]);
  if (!left || !right) return {};

  bool is_conv = ir::match<ops::Conv>(&site.call).has_value();
  left = left->with(left->levels, [&](const Value& p) {
    return p.count() == 1 ? reshape(p, {}) : !is_conv && p.dim(-1) == 1 ? p : Value();
  });
  right = right->with(right->levels, [&](const Value& p) {
    if (p.count() == 1) return reshape(p, {});
    return p.count() == p.dim(-1) ? reshape(p, {p.count()}) : !is_conv && p.dim(-2) == 1 ? p : Value();
  });
  if (!left || !right) return {};
  QuantizedProduct product(site, *left, *right, target);
  Value sums = dtype == DType::I32 || product.fits() ? product.sums(kernels) : Value();
  if (!sums) return {};
  Value scale = left->scale && right->scale ? left->scale * right->scale
                : left->scale               ? left->scale
                                            : right->scale;
  return scale ? cast(dtype, sums) * scale : cast(dtype, sums);
}

Value pool_levels(const Site& site) {
  std::optional<ops::Pool> pool = ir::match<ops::Pool>(&site.call);
  std::optional<ScaledLevels> q =
      pool && pool->combine == "max" ? as_quantized(site.operands[0]) : std::nullopt;
  if (!q || !q->scale || as_number(q->scale).value_or(0) <= 0 || (q->zero && q->zero.count() != 1)) return {};
  // A window of nothing but padding gives an infinity, which no level stands for.
  for (int64_t axis = 0; axis < pool->axes(); ++axis) {
    if (pool->dilations[axis] > 1 ||
        !is_true(max(pool->before[axis], pool->after[axis]) < pool->window[axis]))
      return {};
  }
  return cast(DType::F32, ops::centred(call(*pool, {q->levels}), q->zero)) * q->scale;
}

}  // namespace ferrule::passes
