// The coefficients are minimax fits of the relative error, on the interval that each function names.

#include <cmath>
#include <initializer_list>
#include <numbers>

#include "arith/rewrite.h"
#include "loop/passes.h"
#include "loop/portable_math.h"

namespace ferrule::loop {
namespace {

using arith::Op;

Expr f32(double value) { return arith::real(DType::F32, value); }

/// Coefficients go from the constant term up.
Expr horner(const Expr& x, std::initializer_list<double> coefficients) {
  auto next = std::rbegin(coefficients);
  Expr sum = f32(*next);
  while (++next != std::rend(coefficients)) sum = fma(sum, x, f32(*next));
  return sum;
}

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr double ln2_high = 0x1.63p-1, ln2_low = std::numbers::ln2 - ln2_high;

/// exp(x) = 2^n exp(r), with |r| <= ln(2) / 2.
Expr exp_f32(const Expr& argument) {
  // At the lower limit the first scale factor is exactly 0, which spares the CPU a slow underflow.
  Expr x = clamp(argument, f32(-176), f32(89));
  // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits, here with twice the exponent bias.
  Expr rounder = f32(0x1.8p23 + 254);
  Expr shifted = fma(x, f32(std::numbers::log2e), rounder), n = shifted - rounder;
  Expr r = fma(n, f32(-ln2_low), fma(n, f32(-ln2_high), x));
  Expr series = horner(r, {1, 1, 0.49999994, 0.166665211, 0.041668389, 0.0083687352, 0.00138145604});
  // 2^n is applied in two halves, so that subnormal and infinite results come out by themselves.
  Expr bits = bitcast(DType::U32, shifted), half = apply(Op::Shr, {bits, 1});
  auto power = [](const Expr& exponent) { return bitcast(DType::F32, apply(Op::Shl, {exponent, 23})); };
  return series * power(half) * power(bits - half);
}

/// log(x) = n ln(2) + log(1 + r), with 1 + r between sqrt(1/2) and sqrt(2).
Expr log_f32(const Expr& x) {
  Expr subnormal = x < f32(0x1p-126);
  Expr bits = bitcast(DType::I32, select(subnormal, x * f32(0x1p23), x));
  Expr exponent = apply(Op::Shr, {bits - bitcast(DType::I32, f32(std::numbers::sqrt2 / 2)), 23});
  Expr r = bitcast(DType::F32, bits - apply(Op::Shl, {exponent, 23})) - f32(1);
  Expr n = cast(DType::F32, exponent) - select(subnormal, f32(23), f32(0));
  Expr series = horner(r, {-0.499999881, 0.333333254, -0.250015825, 0.200019732, -0.166090831, 0.14181827,
                           -0.132429838, 0.12904419, -0.0762176961});
  Expr result = fma(n, f32(ln2_high), fma(r * r, series, n * f32(ln2_low)) + r);
  Expr special = select(eq(x, f32(0)), f32(-HUGE_VAL), select(x < f32(0), f32(std::nan("")), x));
  return select(f32(0) < x && x < f32(HUGE_VAL), result, special);
}

/// x P(x^2) / Q(x^2), for an odd function that has rounded to 1 by x = `limit`. Both fits keep rising
/// past the limit, so clamping a little further out saturates at exactly 1.
Expr sigmoidal(const Expr& argument, double limit, std::initializer_list<double> p,
               std::initializer_list<double> q) {
  Expr x = clamp(argument, f32(-limit * 1.15), f32(limit * 1.15)), square = x * x;
  return clamp(x * horner(square, p) / horner(square, q), f32(-1), f32(1));
}

Expr tanh_f32(const Expr& x) {
  return sigmoidal(x, 9.02, {1, 0.133797184, 0.00349403545, 2.05834967e-05, 1.33190943e-08},
                   {1, 0.467130333, 0.0258710776, 0.000328309427, 7.76202853e-07});
}

Expr erf_f32(const Expr& x) {
  return sigmoidal(x, 3.92,
                   {1.12837911, 0.190407097, 0.0527488142, 0.0037656466, 0.000284883805, 2.05008791e-06},
                   {1, 0.502076626, 0.114109382, 0.0149692753, 0.00116254343, 3.80917772e-05});
}

/// erfc(z) = exp(-z^2) t P(t), with t = 2 / (2 + z). The result has rounded to 0 by z = 10.2.
Expr erfc_f32(const Expr& x) {
  Expr z = min(apply(Op::Abs, {x}), f32(10.2)), t = f32(2) / (f32(2) + z);
  Expr series = horner(t - f32(0.5), {0.510791361, 0.687160969, 0.558939219, 0.14574106, -0.171867535,
                                      -0.103004187, 0.0953277722, 0.0483485907, -0.0591244772});
  Expr tail = exp_f32(-z * z) * (t * series);
  return select(x < f32(0), f32(2) - tail, tail);
}

std::optional<Expr> simple_power(const Expr& x, double exponent) {
  if (exponent == 0.5)
    return select(eq(x, like(x, -HUGE_VAL)), like(x, HUGE_VAL), apply(Op::Abs, {apply(Op::Sqrt, {x})}));
  if (exponent == -1) return like(x, 1) / x;
  if (exponent < 0 || exponent > 4 || exponent != std::floor(exponent)) return std::nullopt;
  Expr power = like(x, 1);
  for (int i = 0; i < exponent; ++i) power = power * x;
  return power;
}

std::optional<Expr> fast_formula(const Expr& e) {
  if (e->op == Op::Pow) return simple_power(e->args[0], as_real(e->args[1]).value_or(std::nan("")));
  if (e->dtype != DType::F32) return std::nullopt;
  switch (e->op) {
    case Op::Exp: return exp_f32(e->args[0]);
    case Op::Log: return log_f32(e->args[0]);
    case Op::Tanh: return tanh_f32(e->args[0]);
    case Op::Erf: return erf_f32(e->args[0]);
    case Op::Erfc: return erfc_f32(e->args[0]);
    default: return std::nullopt;
  }
}

Expr expand_all(const Expr& e) {
  return rewrite(e, [](const Expr& part) {
    if (std::optional<Expr> fast = fast_formula(part)) return *fast;
    std::optional<Expr> portable = portable_formula(part);
    return portable ? expand_all(*portable) : part;
  });
}

}  // namespace

void expand_math(Kernel& kernel) {
  if (kernel.on_gpu) return transform_exprs(kernel.body, expand_all);
  transform_exprs(kernel.body, [](const Expr& e) {
    return rewrite(e, [](const Expr& part) { return fast_formula(part).value_or(part); });
  });
}

}  // namespace ferrule::loop
