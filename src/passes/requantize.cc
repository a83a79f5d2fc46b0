// Between two quantised layers, a model scales the sums, adds to them, divides by the next scale, rounds, and
// often dequantises at once to add a residual. An epilogue that did all that would rival a short sum.

#include "ops/core/elementwise.h"
#include "passes/integer_range.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using ops::Definition;

bool holds(DType dtype, const Rounding& rounding) {
  return is_integer(dtype) && as_real(arith::real(dtype, rounding.lowest)) == rounding.lowest &&
         as_real(arith::real(dtype, rounding.highest)) == rounding.highest;
}

class Requantizer {
 public:
  explicit Requantizer(const ir::Function& function) {
    for (const ir::Binding& binding : function.bindings()) {
      for (const ir::Expr& arg : arguments_of(binding.value)) ++earlier_uses_[arg];
    }
    for (const ir::Expr& result : function.results()) ++earlier_uses_[result];
  }

  Value rewrite(const Site& site) {
    Value result = site.call.op->name == "round" ? round_without_dividing(site.operands[0])
                   : ir::match<ops::Cast>(&site.call) && info_of(site.var).dtype == DType::F32
                       ? stay_in_floats(site.operands[0])
                       : Value();
    if (!result) result = site.repeat(site.operands);
    uses_[result.atom()] += earlier_uses_[site.var];
    return result;
  }

 private:
  /// What has other uses is in memory, and should be read from there.
  bool has_one_use(const Value& x) { return uses_[x.atom()] == 1; }

  Value round_without_dividing(const Value& steps) {
    Definition quotient(steps);
    if (!quotient.is("div") || !has_one_use(steps) || steps.dtype() != DType::F32 ||
        steps.shape() != quotient[0].shape())
      return {};
    // Far from 1, dividing the factors could overflow.
    double scale = as_number(quotient[1]).value_or(0);
    Value divided = 0x1p-40 < scale && scale < 0x1p40 ? divide(quotient[0], scale, /*reach=*/6) : Value();
    return divided ? call("round", {divided}) : Value();
  }

  /// Moves the division into the constants that `x` is made with. Nothing if `x` may be exact, as an input
  /// is, and so must be rounded from the exact quotient.
  Value divide(const Value& x, double scale, int reach) {
    auto is_constant = [](const Value& v) { return v.builder().is_constant(v.atom()); };
    auto apart = [&](const Value& v) { return is_constant(v) ? v / scale : v * (1 / scale); };
    Definition made(x);
    if (made.call == nullptr || is_constant(x) || reach == 0) return {};
    bool is_product = made.is("mul"), is_free = has_one_use(x);
    for (size_t i = 0; is_product && is_free && i < 2; ++i) {
      if (is_constant(made[i])) return made[1 - i] * apart(made[i]);
      if (Value factor = has_one_use(made[i]) ? divide(made[i], scale, reach - 1) : Value())
        return made[1 - i] * factor;
    }
    if (is_free && (made.is("add") || made.is("sub") || made.is("maximum") || made.is("minimum"))) {
      Value a = divide(made[0], scale, reach - 1), b = divide(made[1], scale, reach - 1);
      return a || b ? call(made.call->op->name, {a ? a : apart(made[0]), b ? b : apart(made[1])}) : Value();
    }
    return is_product || made.is("div") || made.call->op->fusion == ir::Fusion::Contraction ? apart(x)
                                                                                            : Value();
  }

  /// For levels that are only made to be dequantised, `centred` as the floats that they were rounded in.
  Value stay_in_floats(const Value& centred) {
    Definition difference(centred);
    Value wide = difference.is("sub") ? difference[0] : centred;
    std::optional<double> zero = difference.is("sub") ? as_number(difference[1]) : 0.0;
    Definition widened(wide);
    if (!zero || wide.dtype() != DType::I32 || !widened.as<ops::Cast>() || wide.shape() != centred.shape())
      return {};
    Definition levels(widened[0]);
    std::optional<Rounding> rounding = levels.as<ops::Cast>() ? as_rounding(levels[0]) : std::nullopt;
    if (!rounding || rounding->zero != zero || rounding->whole.dtype() != DType::F32 ||
        !holds(widened[0].dtype(), *rounding) || !has_one_use(centred) || !has_one_use(wide) ||
        !has_one_use(widened[0]))
      return {};
    return minimum(maximum(rounding->whole, rounding->lowest - *zero), rounding->highest - *zero);
  }

  std::unordered_map<ir::Expr, int64_t> earlier_uses_,
      uses_;  ///< In the function as it was, and as it becomes.
};

}  // namespace

ir::Function requantize(const ir::Function& function) {
  Requantizer requantizer(function);
  return rewrite_calls(function, [&](const Site& site) { return requantizer.rewrite(site); });
}

}  // namespace ferrule::passes
