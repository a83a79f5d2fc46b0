#include "passes/recognise.h"

#include "ops/core/elementwise.h"
#include "ops/core/layout.h"
#include "ops/core/reduce.h"
#include "ops/nn/norms.h"
#include "ops/quant/quantize.h"
#include "passes/integer_range.h"
#include "passes/passes.h"

namespace ferrule::passes {
namespace {

using ops::Definition;

/// The other operand, if `x` is a commutative `op` of something and a number, and that number.
std::optional<std::pair<Value, double>> split_off_number(const Value& x, const char* op) {
  Definition made(x);
  for (size_t i = 0; made.is(op) && i < 2; ++i) {
    if (std::optional<double> number = as_number(made[i]); number && made[1 - i].shape() == x.shape())
      return std::pair(made[1 - i], *number);
  }
  return std::nullopt;
}

struct Mean {
  Value terms;
  Ints axes;
};

std::optional<Mean> as_mean(const Value& x) {
  Definition quotient(x);
  if (!quotient.is("div")) return std::nullopt;
  Definition total(quotient[0]);
  std::optional<ops::Reduce> sum = total.as<ops::Reduce>();
  if (!sum || sum->combine != "add") return std::nullopt;
  std::optional<ir::Dims> count = x.builder().contents(quotient[1].atom(), 1);
  if (count != ir::Dims{cast(x.dtype(), product(permuted(total[0].shape(), sum->axes)))}) return std::nullopt;
  return Mean{total[0], sum->axes};
}

bool is_square_of(const Value& square, const Value& x) {
  Definition made(square);
  return (made.is("mul") && made[0].atom() == x.atom() && made[1].atom() == x.atom()) ||
         (made.is("pow") && made[0].atom() == x.atom() && as_number(made[1]) == 2.0);
}

/// `x / deviation`, if that is `sqrt(mean(x * x) + epsilon)`.
Value as_norm(const Value& x, const Value& deviation) {
  Definition root(deviation);
  auto sum = root.is("sqrt") ? split_off_number(root[0], "add") : std::nullopt;
  std::optional<Mean> variance = sum ? as_mean(sum->first) : std::nullopt;
  if (!variance || !is_square_of(variance->terms, x) || deviation.rank() != x.rank()) return {};
  Definition difference(x);
  std::optional<Mean> average = difference.is("sub") ? as_mean(difference[1]) : std::nullopt;
  bool centres = average && average->terms.atom() == difference[0].atom() &&
                 average->axes == variance->axes && difference[0].shape() == x.shape();
  return call(ops::Standardize{variance->axes, sum->second, centres}, {centres ? difference[0] : x});
}

/// Levels in a byte, with the fewest bits that hold them. Nothing unless `x` is small whole numbers that were
/// once integers.
std::optional<std::pair<Value, int64_t>> as_levels(Value x) {
  for (Definition made(x); is_float(x.dtype()); made = Definition(x = made[0])) {
    if (!made.as<ops::Cast>() && !made.as<ops::Declare>()) return std::nullopt;
  }
  std::optional<arith::Interval> range = integer_range(x);
  for (int64_t bits : {2, 4, 8}) {
    int64_t count = int64_t{1} << bits;
    if (lies_within(range, -count / 2, count / 2 - 1)) return std::pair(cast(DType::I8, x), bits);
    if (lies_within(range, 0, count - 1)) return std::pair(cast(DType::U8, x), bits);
  }
  return std::nullopt;
}

/// `steps * scale`, where the steps are levels or levels less a zero point.
Value as_dequantized(const Value& steps, Value scale) {
  // A scale that is repeated for each element of its block becomes one that broadcasts.
  ir::Dims shape = steps.shape();
  if (Definition merged(scale); merged.as<ops::Reshape>() && scale.shape() == shape) {
    if (Definition repeated(merged[0]); repeated.as<ops::Broadcast>())
      std::tie(shape, scale) = std::pair(merged[0].shape(), repeated[0]);
  }
  if (!is_true(scale.count() * 4 <= steps.count())) return {};

  Value zero;
  std::optional<std::pair<Value, int64_t>> levels = as_levels(steps);
  Definition difference(steps);
  if (!levels && difference.is("sub") && difference[0].shape() == steps.shape() &&
      (shape == steps.shape() || difference[1].count() == 1) && steps.dtype() == DType::F32) {
    levels = as_levels(difference[0]);
    zero = difference[1].count() == 1 ? reshape(difference[1], {}) : difference[1];
  }
  if (!levels) return {};
  return reshape(ops::Dequantize{{levels->second}}(reshape(levels->first, shape), scale, zero),
                 steps.shape());
}

/// The one scale and zero point of a `quant` layer, if those are known.
std::optional<std::pair<double, double>> grid_of(const Values& operands) {
  if (operands.size() > 3 || operands[1].dtype() != DType::F32) return std::nullopt;
  std::optional<double> scale = as_number(operands[1]),
                        zero = operands.size() > 2 ? as_number(operands[2]) : 0.0;
  bool is_ordinary = scale && zero && 0x1p-100 < *scale && *scale < 0x1p100;
  return is_ordinary ? std::optional(std::pair(*scale, *zero)) : std::nullopt;
}

/// Whether each element of the result is one of the first operand, or 0.
bool keeps_values(const Definition& made) {
  if (auto pad = made.as<ops::Pad>()) return pad->mode != "constant" || as_number(made[1]) == 0.0;
  return made.as<ops::Reshape>() || made.as<ops::Transpose>() || made.as<ops::Slice>();
}

}  // namespace

Value recognise_moved_levels(const Site& site) {
  auto is_whole_bytes = [](const ops::Quantization& how, const Value& levels) {
    return how.bits % 8 == 0 && is_integer(levels.dtype()) && byte_size(levels.dtype()) == 1;
  };
  std::optional<ops::Dequantize> last = ir::match<ops::Dequantize>(&site.call);
  if (!last || !is_whole_bytes(*last, site.operands[0])) return {};
  // A pad's value is dequantised too, and must be seen to be 0.
  if (std::ranges::all_of(site.operands, [](const Value& x) { return as_number(x).has_value(); }))
    return last->formula(site.operands);
  Definition rounding(site.operands[0]);
  std::optional<ops::Quantize> middle = rounding.as<ops::Quantize>();
  if (!middle || middle->bits % 8 != 0) return {};
  Definition source(rounding[0]);
  while (keeps_values(source)) source = Definition(source[0]);
  std::optional<ops::Dequantize> first = source.as<ops::Dequantize>();
  auto grid = grid_of(site.operands);
  bool changes_nothing = first && is_whole_bytes(*first, source[0]) && source[0].dtype() == middle->to &&
                         grid && grid == grid_of(rounding.operands) && grid == grid_of(source.operands) &&
                         as_real(arith::real(middle->to, grid->second)) == grid->second;
  return changes_nothing ? rounding[0] : Value();
}

Value recognise_norm(const Site& site) {
  const Values& x = site.operands;
  if (site.call.op->name == "div") return as_norm(x[0], x[1]);
  for (size_t i = 0; site.call.op->name == "mul" && i < 2; ++i) {
    Definition inverse(x[i]);
    if (Value norm =
            inverse.is("div") && as_number(inverse[0]) == 1.0 ? as_norm(x[1 - i], inverse[1]) : Value())
      return norm;
  }
  return {};
}

Value recognise_dequantized_weights(const Site& site) {
  const Values& x = site.operands;
  ir::TensorInfo result = info_of(site.var);
  auto is_constant = [&](const Value& operand) { return site.builder.is_constant(operand.atom()); };
  if (site.call.op->name != "mul" || !is_float(result.dtype) || !std::ranges::all_of(x, is_constant))
    return {};
  for (size_t i = 0; i < 2; ++i) {
    if (Value weights = x[i].shape() == result.shape ? as_dequantized(x[i], x[1 - i]) : Value())
      return weights;
  }
  return {};
}

ir::Function recognise(const ir::Function& function) {
  return rewrite_calls(function, [](const Site& site) {
    for (auto* as_layer :
         {recognise_attention, recognise_norm, recognise_dequantized_weights, recognise_moved_levels}) {
      if (Value layer = as_layer(site)) return reshape(layer, info_of(site.var).shape);
    }
    return Value();
  });
}

}  // namespace ferrule::passes
