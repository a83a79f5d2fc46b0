// The coefficients are minimax fits of the relative error, on the interval that each function names.

#include <cmath>
#include <numbers>
#include <utility>

#include "arith/rewrite.h"
#include "loop/passes.h"
#include "loop/portable_math.h"

namespace ferrule::loop {
namespace {

using arith::Op;

Expr f32(double value) { return arith::real(DType::F32, value); }

/// Coefficients go from the constant term up.
Expr horner(const Expr& x, const std::vector<double>& coefficients) {
  auto next = std::rbegin(coefficients);
  Expr sum = like(x, *next);
  while (++next != std::rend(coefficients)) sum = fma(sum, x, like(x, *next));
  return sum;
}

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr double ln2_high = 0x1.63p-1, ln2_low = std::numbers::ln2 - ln2_high;

/// `sign * x / ln(2)`, rounded to an integer.
struct Octaves {
  Expr n;
  Expr bits;  ///< The low ones hold n plus a bias.

  Octaves(const Expr& x, int bias, double sign = 1) {
    // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
    Expr rounder = f32(0x1.8p23 + bias), shifted = fma(x, f32(sign * std::numbers::log2e), rounder);
    n = shifted - rounder;
    bits = bitcast(DType::U32, shifted);
  }
};

/// `exp(x) = 2^n exp(r)`, with `|r| <= ln(2) / 2`.
struct Exponential : Octaves {
  Expr series;  ///< `exp(r)`

  Exponential(const Expr& x, int bias) : Octaves(x, bias) {
    Expr r = fma(n, f32(-ln2_low), fma(n, f32(-ln2_high), x));
    series = horner(r, {1, 1, 0.49999994, 0.166665211, 0.041668389, 0.0083687352, 0.00138145604});
  }
};

Expr power_of_two(const Expr& biased) { return bitcast(DType::F32, apply(Op::Shl, {biased, 23})); }

/// 2^n is applied in two halves, so that subnormal and infinite results come out by themselves.
Expr exp_f32(const Expr& x) {
  // At the lower limit the first half is exactly 0, which spares the CPU a slow underflow.
  Exponential e(clamp(x, f32(-176), f32(89)), 2 * 127);
  Expr half = apply(Op::Shr, {e.bits, 1});
  return e.series * power_of_two(half) * power_of_two(e.bits - half);
}

/// `1 / (1 + exp(-x))`. It divides anyway, so `exp(-r)` can be Padé's ratio, whose chain of operations is
/// half as long as a polynomial's. The 1 hides any subnormal, so a single power of two serves.
Expr sigmoid_f32(const Expr& argument) {
  Expr x = clamp(argument, f32(-89), f32(80));
  Octaves octaves(x, 127, /*sign=*/-1);
  Expr r = fma(octaves.n, f32(ln2_low), fma(octaves.n, f32(ln2_high), x)), square = r * r;
  Expr even = horner(square, {1, 1.0 / 10}), odd = horner(square, {1.0 / 2, 1.0 / 120});
  Expr above = fma(-r, odd, even), below = fma(r, odd, even);
  return below / fma(above, power_of_two(octaves.bits), below);
}

/// A positive `x` as `2^n (1 + r)`, with `1 + r` between `sqrt(1/2)` and `sqrt(2)`.
struct Logarithm {
  Expr x, n, r;

  explicit Logarithm(const Expr& x) : x(x) {
    Expr subnormal = x < f32(0x1p-126);
    Expr bits = bitcast(DType::I32, select(subnormal, x * f32(0x1p23), x));
    Expr exponent = apply(Op::Shr, {bits - bitcast(DType::I32, f32(std::numbers::sqrt2 / 2)), 23});
    r = bitcast(DType::F32, bits - apply(Op::Shl, {exponent, 23})) - f32(1);
    n = cast(DType::F32, exponent) - select(subnormal, f32(23), f32(0));
  }

  /// `result`, unless `x` has no finite logarithm.
  Expr or_special(const Expr& result) const {
    Expr special = select(eq(x, f32(0)), f32(-HUGE_VAL), select(x < f32(0), f32(std::nan("")), x));
    return select(f32(0) < x && x < f32(HUGE_VAL), result, special);
  }
};

Expr log_f32(const Expr& x) {
  Logarithm log(x);
  Expr series = horner(log.r, {-0.499999881, 0.333333254, -0.250015825, 0.200019732, -0.166090831, 0.14181827,
                               -0.132429838, 0.12904419, -0.0762176961});
  return log.or_special(fma(log.n, f32(ln2_high), fma(log.r * log.r, series, log.n * f32(ln2_low)) + log.r));
}

/// `a ^ y` for an `a` that is not negative. An error in `y log(a)` grows with its size, so that is in f64.
/// The series are Taylor's.
Expr wide_power(const Expr& a, const Expr& y) {
  using std::numbers::ln2;
  Logarithm log(a);
  Expr r = cast(DType::F64, log.r), s = r / (2 + r);
  Expr atanh = s * horner(s * s, {1, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11});
  Expr log2 = fma(atanh, like(s, 2 / ln2), cast(DType::F64, log.or_special(log.n)));
  Expr t = clamp(cast(DType::F64, y) * log2, -160, 130);
  Expr rounder = like(t, 0x1.8p52 + 1023), shifted = t + rounder;
  Expr series = horner((t - (shifted - rounder)) * like(t, ln2),
                       {1, 1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320});
  Expr power = series * bitcast(DType::F64, apply(Op::Shl, {bitcast(DType::U64, shifted), 52}));
  return select(eq(y, 0) || eq(a, 1), f32(1), cast(DType::F32, power));
}

/// Up to here, the product of the number of half turns and the first part of pi is exact.
constexpr double largest_quick_angle = 0x1p18;

/// `sin(x + phase * pi)`, for a phase of 0 or 1/2. Whole half turns come off in f64.
Expr quick_sine(const Expr& x, double phase) {
  constexpr double pi_first = 0x1.921fb544p1, pi_rest = 0x1.0b4611a626331p-33;
  Expr rounder = f32(0x1.8p23), shifted = fma(x, f32(std::numbers::inv_pi), f32(phase)) + rounder;
  Expr n = cast(DType::F64, shifted - rounder - f32(phase));
  Expr r = cast(DType::F32, fma(n, like(n, -pi_rest), fma(n, like(n, -pi_first), cast(DType::F64, x))));
  Expr sine =
      r * horner(r * r, {1, -0.166666666, 0.00833333016, -0.000198407462, 2.75192518e-06, -2.37832302e-08});
  Expr sign = apply(Op::Shl, {bitcast(DType::U32, shifted), 31});
  return bitcast(DType::F32, apply(Op::Xor, {bitcast(DType::U32, sine), sign}));
}

/// The C library is called only for a vector that holds an angle too large for `quick`.
Expr unless_angle_is_large(const Expr& call, const Expr& quick) {
  Expr is_large = f32(largest_quick_angle) < apply(Op::Abs, {call->args[0]});
  return select(is_large, if_then_else(any_lane(is_large), call, f32(0)), quick);
}

/// x P(x^2) / Q(x^2), for an odd function that has rounded to 1 by x = `limit`. Both fits keep rising
/// past the limit, so clamping a little further out saturates at exactly 1.
struct Sigmoidal {
  double limit;
  std::vector<double> p, q;

  /// `offset + f(scale * argument)`. The scale goes into the coefficients.
  Expr operator()(const Expr& argument, double scale = 1, double offset = 0) const {
    Expr x = clamp(argument, f32(-limit * 1.15 / scale), f32(limit * 1.15 / scale)), square = x * x;
    auto polynomial = [&](std::vector<double> coefficients, double power) {
      for (double& coefficient : coefficients) coefficient *= std::exchange(power, power * scale * scale);
      return horner(square, coefficients);
    };
    Expr above = polynomial(p, scale), below = polynomial(q, 1);
    return clamp(offset == 0 ? x * above / below : fma(above, x / below, f32(offset)), f32(offset - 1),
                 f32(offset + 1));
  }
};

const Sigmoidal tanh_f32 = {9.02,
                            {1, 0.133797184, 0.00349403545, 2.05834967e-05, 1.33190943e-08},
                            {1, 0.467130333, 0.0258710776, 0.000328309427, 7.76202853e-07}};
const Sigmoidal erf_f32 = {
    3.92,
    {1.12837911, 0.190407097, 0.0527488142, 0.0037656466, 0.000284883805, 2.05008791e-06},
    {1, 0.502076626, 0.114109382, 0.0149692753, 0.00116254343, 3.80917772e-05}};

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

Expr expand_for_gpu(const Expr& e) {
  return rewrite(e, [](const Expr& part) {
    if (std::optional<Expr> fast = fast_formula(part)) return *fast;
    std::optional<Expr> portable = portable_formula(part);
    return portable ? expand_for_gpu(*portable) : part;
  });
}

/// What is left to the C library is f64, `rem` and `lgamma`.
Expr expand_for_cpu(const Expr& e) {
  return rewrite(e, [](const Expr& part) {
    if (std::optional<Expr> fast = fast_formula(part)) return *fast;
    if (part->dtype != DType::F32 || part->args.empty()) return part;
    const Expr &x = part->args.front(), &y = part->args.back();
    switch (part->op) {
      case Op::Rem:
      case Op::Lgamma: return part;
      case Op::Pow: return with_sign_of_power(x, y, wide_power(apply(Op::Abs, {x}), y));
      case Op::Sin: return unless_angle_is_large(part, quick_sine(x, 0));
      case Op::Cos: return unless_angle_is_large(part, quick_sine(x, 0.5));
      case Op::Tan: return unless_angle_is_large(part, quick_sine(x, 0) / quick_sine(x, 0.5));
      default: break;
    }
    std::optional<Expr> portable = portable_formula(part);
    return portable ? expand_for_cpu(*portable) : part;
  });
}

/// The `x` of `1 + op(x)` in f32, in either order. Undefined for anything else.
Expr under_one_plus(Op op, const Expr& e) {
  for (size_t i = 0; e->op == Op::Add && e->args.size() == 2 && i < 2; ++i) {
    if (e->args[i] == f32(1) && e->args[1 - i]->op == op) return e->args[1 - i]->args[0];
  }
  return {};
}

/// Far below zero, a GELU's `1 + erf(x)` keeps few digits. A GPU can afford the exponential that keeps them
/// all.
Expr without_cancelling(const Expr& e) {
  return rewrite(e, [](const Expr& part) {
    Expr x = under_one_plus(Op::Erf, part);
    return x.defined() ? apply(Op::Erfc, {-x}) : part;
  });
}

/// As a factor a little below 1, such as a GELU's, and the rest.
std::pair<double, Expr> split_scale(const Expr& x) {
  for (size_t i = x->op == Op::Div ? 1 : 0;
       (x->op == Op::Mul || x->op == Op::Div) && x->args.size() == 2 && i < 2; ++i) {
    double number = as_real(x->args[i]).value_or(HUGE_VAL), scale = x->op == Op::Div ? 1 / number : number;
    if (0.5 < scale && scale < 1) return {scale, x->args[1 - i]};
  }
  return {1, x};
}

/// Activations span several operators, and are found before any of those is expanded.
Expr expand_activations(const Expr& e) {
  return rewrite(e, [](const Expr& part) {
    for (auto [op, function] : {std::pair(Op::Erf, &erf_f32), std::pair(Op::Tanh, &tanh_f32)}) {
      if (Expr x = under_one_plus(op, part); x.defined()) {
        auto [scale, rest] = split_scale(x);
        return (*function)(rest, scale, 1);
      }
    }
    Expr x = part->op == Op::Div && part->args[0] == f32(1) ? under_one_plus(Op::Exp, part->args[1]) : Expr();
    return x.defined() ? sigmoid_f32(x->op == Op::Neg ? x->args[0] : -x) : part;
  });
}

}  // namespace

Expr softmax_weight(const Expr& x) {
  if (x->dtype != DType::F32) return apply(Op::Exp, {x});
  // At the limit the power of two is exactly 0.
  Exponential e(max(x, f32(-88)), 127);
  return e.series * power_of_two(e.bits);
}

void expand_math(Kernel& kernel) {
  transform_exprs(kernel.body, [&](const Expr& e) {
    return kernel.on_gpu ? expand_for_gpu(without_cancelling(e)) : expand_for_cpu(expand_activations(e));
  });
}

}  // namespace ferrule::loop
