// Each formula serves both f32 and f64: it reduces its argument, and takes as many terms of a series as the
// dtype needs. None relies on a fused multiply-add, which Vulkan does not promise.

#include "loop/portable_math.h"

#include <array>
#include <cmath>
#include <numbers>

#include "loop/team.h"

namespace ferrule::loop {
namespace {

using arith::Op;
using std::numbers::pi;

template <class T>
T by_width(const Expr& x, const T& for_f32, const T& for_f64) {
  return x->dtype == DType::F32 ? for_f32 : for_f64;
}
int fraction_bits(const Expr& x) { return by_width(x, 23, 52); }
int exponent_bias(const Expr& x) { return by_width(x, 127, 1023); }

Expr of(Op op, const Expr& x) { return apply(op, {x}); }
Expr shl(const Expr& x, const Expr& by) { return apply(Op::Shl, {x, cast(x->dtype, by)}); }
Expr shr(const Expr& x, const Expr& by) { return apply(Op::Shr, {x, cast(x->dtype, by)}); }
Expr infinity(const Expr& x) { return like(x, HUGE_VAL); }
Expr not_a_number(const Expr& x) { return like(x, std::nan("")); }
Expr has_sign(const Expr& x) { return cast(DType::Bool, shr(to_bits(x), 8 * byte_size(x->dtype) - 1)); }
Expr negated_if(const Expr& condition, const Expr& x) { return select(condition, -x, x); }
Expr is_whole(const Expr& x) { return eq(of(Op::Floor, x), x); }

/// The sum of `coefficient(n) * x^n` for n below `terms`.
Expr series(const Expr& x, int terms, double (*coefficient)(int)) {
  Expr sum = like(x, coefficient(terms - 1));
  for (int n = terms - 2; n >= 0; --n) sum = fma(sum, x, like(x, coefficient(n)));
  return sum;
}
double alternating(int n) { return n % 2 == 0 ? 1 : -1; }
double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

/// A finite `|x|` as `digits * 2^exponent`, in a u64 and an i32.
struct Unpacked {
  Expr digits, exponent;

  explicit Unpacked(const Expr& x) {
    Expr bits = cast(DType::U64, to_bits(of(Op::Abs, x)));
    Expr biased = max(cast(DType::I32, shr(bits, fraction_bits(x))), 1);
    digits = bits - shl(cast(DType::U64, biased - 1), fraction_bits(x));
    exponent = biased - (exponent_bias(x) + fraction_bits(x));
  }
};

/// `x * 2^n`, in two steps so that each factor is a normal number.
Expr scaled(const Expr& x, const Expr& n) {
  auto power = [&](const Expr& e) {
    return from_bits(x->dtype, shl(cast(unsigned_like(x->dtype), e + exponent_bias(x)), fraction_bits(x)));
  };
  return x * power(shr(n, 1)) * power(n - shr(n, 1));
}

// ---- Exponentials and logarithms ----

constexpr double ln2_first = 0x1.62e42feep-1, ln2_rest = 0x1.a39ef35793c76p-33;

Expr small_expm1(const Expr& x) {
  return fma(x * x, series(x, by_width(x, 8, 15), [](int n) { return 1 / factorial(n + 2); }), x);
}

Expr exp_f64(const Expr& argument) {
  Expr x = clamp(argument, -750, 710), n = of(Op::Round, x * like(x, std::numbers::log2e));
  return scaled(1 + small_expm1(x - n * like(x, ln2_first) - n * like(x, ln2_rest)), cast(DType::I32, n));
}

/// log(1 + r) = 2 atanh(s), with s = r / (2 + r).
Expr log_f64(const Expr& x) {
  Expr subnormal = x < like(x, 0x1p-1022),
       bits = bitcast(DType::I64, select(subnormal, x * like(x, 0x1p52), x));
  Expr exponent = shr(bits - bitcast(DType::I64, like(x, std::numbers::sqrt2 / 2)), 52);
  Expr r = bitcast(DType::F64, bits - shl(exponent, 52)) - 1, s = r / (2 + r);
  Expr n = cast(DType::F64, exponent) - select(subnormal, like(x, 52), 0);
  Expr tail = s * s * series(s * s, 11, [](int k) { return 2.0 / (2 * k + 3); });
  Expr result = n * like(x, ln2_first) + (r - (s * (r - tail) - n * like(x, ln2_rest)));
  return select(0 < x && x < infinity(x), result,
                select(eq(x, 0), -infinity(x), select(x < 0, not_a_number(x), x)));
}

Expr expm1_of(const Expr& x) {
  return select(eq(x, 0), x, select(of(Op::Abs, x) < like(x, 0.5), small_expm1(x), of(Op::Exp, x) - 1));
}

/// The quotient undoes the rounding of 1 + x.
Expr log1p_of(const Expr& x) {
  Expr u = 1 + x;
  return select(eq(u, 1) || eq(u, infinity(x)), x, of(Op::Log, u) * (x / (u - 1)));
}

/// exp(a) / 2, without overflowing early.
Expr half_exp(const Expr& a) {
  Expr root = of(Op::Exp, a * like(a, 0.5));
  return root * like(a, 0.5) * root;
}

Expr sinh_of(const Expr& x) {
  Expr a = of(Op::Abs, x), t = expm1_of(a);
  return negated_if(has_sign(x), select(a < 40, (t + t / (t + 1)) * like(x, 0.5), half_exp(a)));
}

Expr cosh_of(const Expr& x) {
  Expr half = half_exp(of(Op::Abs, x));
  return half + like(x, 0.25) / half;
}

Expr tanh_of(const Expr& x) {
  Expr t = expm1_of(2 * min(of(Op::Abs, x), 40));
  return negated_if(has_sign(x), t / (t + 2));
}

/// log(1 + `excess`), or log(2 * `a`) where the two agree and the first may overflow.
Expr area(const Expr& a, const Expr& excess) {
  Expr is_large = a > (1 << 28);
  return log1p_of(select(is_large, a, excess)) + select(is_large, like(a, std::numbers::ln2) - 1 / a, 0);
}

Expr asinh_of(const Expr& x) {
  Expr a = of(Op::Abs, x);
  return negated_if(has_sign(x), area(a, a + a * a / (1 + of(Op::Sqrt, 1 + a * a))));
}

Expr acosh_of(const Expr& x) {
  return select(x < 1, not_a_number(x), area(x, x - 1 + of(Op::Sqrt, (x - 1) * (x + 1))));
}

Expr atanh_of(const Expr& x) {
  Expr a = of(Op::Abs, x);
  return negated_if(has_sign(x), log1p_of(2 * a / (1 - a)) * like(x, 0.5));
}

/// Small whole exponents multiply, so that integers come out exact.
Expr pow_of(const Expr& x, const Expr& y) {
  constexpr int bits = 6;
  Expr a = of(Op::Abs, x), count = cast(DType::I32, of(Op::Abs, y)), square = a, power = like(x, 1);
  for (int bit = 0; bit < bits; ++bit, square = square * square)
    power = select(cast(DType::Bool, count && (1 << bit)), power * square, power);
  Expr multiplies = is_whole(y) && of(Op::Abs, y) < (1 << bits);
  Expr magnitude = select(multiplies, select(y < 0, 1 / power, power),
                          select(eq(a, 1) && !is_nan(y), a, of(Op::Exp, y * of(Op::Log, a))));
  return with_sign_of_power(x, y, select(eq(x, 1), x, magnitude));
}

// ---- Angles ----

/// The bits of 1 / (2 pi), after two words of zeros.
constexpr std::array<uint64_t, 21> turns_per_radian = {0,
                                                       0,
                                                       0x28BE60DB9391054A,
                                                       0x7F09D5F47D4D3770,
                                                       0x36D8A5664F10E410,
                                                       0x7F9458EAF7AEF158,
                                                       0x6DC91B8E909374B8,
                                                       0x01924BBA82746487,
                                                       0x3F877AC72C4A69CF,
                                                       0xBA208D7D4BAED121,
                                                       0x3A671C09AD17DF90,
                                                       0x4E64758E60D4CE7D,
                                                       0x272117E2EF7E4A0E,
                                                       0xC7FE25FFF7816603,
                                                       0xFBCBC462D6829B47,
                                                       0xDB4D9FB3C9F2C26D,
                                                       0xD3D18FD9A797FA8B,
                                                       0x5D49EEB1FAF97C5E,
                                                       0xCF41CE7DE294A4BA,
                                                       0x9AFED7EC47E35742,
                                                       0x1580CC11BF1EDAEA};

/// The upper word of the product of two u64s.
Expr high_product(const Expr& a, const Expr& b) {
  auto high = [](const Expr& x) { return shr(x, 32); };
  auto low = [](const Expr& x) { return x && int64_t{0xFFFFFFFF}; };
  Expr cross = high(a) * low(b) + high(low(a) * low(b));
  return high(a) * high(b) + high(cross) + high(low(a) * high(b) + low(cross));
}

/// The angle `a` less its whole turns, as two words after the point of a turn. Of the bits of 1 / (2 pi),
/// only those that land just after the point matter.
std::pair<Expr, Expr> fraction_of_turn(const Expr& a) {
  Unpacked parts(a);
  Expr position = parts.exponent + 128, first = shr(position, 6), skipped = position && 63;
  auto word = [&](int n) {
    Expr chosen = arith::integer(DType::U64, 0);
    for (int i = 2; i < by_width(a, 7, 21); ++i)
      chosen = select(eq(first, i - n), arith::integer(DType::U64, static_cast<int64_t>(turns_per_radian[i])),
                      chosen);
    return chosen;
  };
  auto window = [&](int n) { return shl(word(n), skipped) || shr(word(n + 1), 64 - skipped); };
  const Expr &m = parts.digits, middle = m * window(1), second = middle + high_product(m, window(2));
  return {m * window(0) + high_product(m, window(1)) + cast(DType::U64, second < middle), second};
}

/// The sine of `|x|` plus some quarter turns.
Expr shifted_sine(const Expr& x, int quarters) {
  Expr a = of(Op::Abs, x);
  auto [phase, fine] = fraction_of_turn(a);
  Expr quadrant = cast(DType::I32, shr(phase + shl(arith::integer(DType::U64, 1), 61), 62));
  Expr r = cast(x->dtype, bitcast(DType::I64, shl(phase, 2)));
  r = by_width(x, r, r + cast(x->dtype, fine) * like(x, 0x1p-62)) * like(x, pi * 0x1p-65);
  // Near zero, subtracting pi / 2 in parts keeps more bits. The first two have exact products with n.
  Expr n = of(Op::Round, a * like(x, 2 / pi)), is_near = a < like(x, by_width(x, 0.78, 1e6));
  Expr near =
      a - n * like(x, 0x1.921fb544p0) - n * like(x, 0x1.0b4611a6p-34) - n * like(x, 0x1.3198a2e037073p-69);
  r = select(is_near, near, r);
  quadrant = select(is_near, cast(DType::I32, n), quadrant) + quarters;

  int terms = by_width(x, 5, 9);
  Expr sine =
      fma(r * r * r, series(r * r, terms, [](int k) { return -alternating(k) / factorial(2 * k + 3); }), r);
  Expr cosine = series(r * r, terms + 1, [](int k) { return alternating(k) / factorial(2 * k); });
  Expr result =
      negated_if(cast(DType::Bool, quadrant && 2), select(cast(DType::Bool, quadrant && 1), cosine, sine));
  return select(a < infinity(x), result, not_a_number(x));
}

Expr sin_of(const Expr& x) { return negated_if(has_sign(x), shifted_sine(x, 0)); }

Expr atan2_of(const Expr& y, const Expr& x) {
  Expr across = of(Op::Abs, x), up = of(Op::Abs, y), most = max(across, up);
  Expr slope = select(eq(across, up), select(eq(most, 0), most, 1), min(across, up) / most);
  // Past tan(pi / 8), turn back by pi / 4.
  Expr turns = slope > like(x, std::numbers::sqrt2 - 1), t = select(turns, (slope - 1) / (slope + 1), slope);
  Expr tail = series(t * t, by_width(x, 8, 20), [](int k) { return -alternating(k) / (2 * k + 3); });
  Expr angle = fma(t * t * t, tail, t) + select(turns, like(x, pi / 4), 0);
  angle = select(up > across, like(x, pi / 2) - angle, angle);
  return negated_if(has_sign(y), select(has_sign(x), like(x, pi) - angle, angle));
}

/// The other side of a right triangle whose hypotenuse is 1.
Expr other_side(const Expr& x) { return of(Op::Sqrt, (1 - x) * (1 + x)); }

// ---- The rest ----

/// For `|x|` up to 1.5.
Expr small_erf(const Expr& x) {
  return x * series(x * x, 26, [](int k) {
           return alternating(k) * 2 * std::numbers::inv_sqrtpi / (factorial(k) * (2 * k + 1));
         });
}

/// From 1.5 on, by Laplace's continued fraction with its levels taken two at a time.
Expr large_erfc(const Expr& argument) {
  Expr x = min(argument, 30), twice_square = 2 * x * x, rest = like(x, 0);
  for (int k = 48; k > 0; --k) rest = (2 * k * (2 * k - 1)) / (twice_square + (4 * k + 1) - rest);
  return of(Op::Exp, -x * x) * (x * like(x, 2 * std::numbers::inv_sqrtpi) / (twice_square + 1 - rest));
}

Expr erf_of(const Expr& x) {
  return if_then_else(of(Op::Abs, x) < like(x, 1.5), small_erf(x),
                      negated_if(x < 0, 1 - large_erfc(of(Op::Abs, x))));
}

Expr erfc_of(const Expr& x) {
  Expr tail = large_erfc(of(Op::Abs, x));
  return if_then_else(of(Op::Abs, x) < like(x, 1.5), 1 - small_erf(x), select(x < 0, 2 - tail, tail));
}

/// Stirling's series, once the recurrence has made the argument large enough, and reflection below zero.
Expr lgamma_of(const Expr& x) {
  Expr z = of(Op::Abs, x), skipped = like(x, 1);
  for (int least = by_width(x, 4, 12), i = 0; i < least; ++i) {
    skipped = select(z < least, skipped * z, skipped);
    z = select(z < least, z + 1, z);
  }
  Expr correction = series(1 / (z * z), by_width(x, 4, 7), [](int k) {
    return std::array{
        1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188, -691.0 / 360360, 1.0 / 156}[k];
  });
  Expr positive = (z - like(x, 0.5)) * (of(Op::Log, z) - 1) + like(x, (std::log(2 * pi) - 1) / 2) +
                  correction / z - of(Op::Log, skipped);
  Expr sine = shifted_sine(like(x, pi) * (x - of(Op::Round, x)), 0);
  Expr negative = like(x, std::log(pi)) - of(Op::Log, sine) - of(Op::Log, -x) - positive;
  Expr finite = select(eq(x, 1) || eq(x, 2), 0, if_then_else(x < 0, negative, positive));
  return select(eq(z, infinity(x)) || (x <= 0 && is_whole(x)), infinity(x), finite);
}

/// Long division of the digits, which is exact.
Expr remainder_of(const Expr& x, const Expr& y) {
  Unpacked a(x), b(y);
  int at_once = 63 - fraction_bits(x), steps = 2 * exponent_bias(x) / at_once + 1;
  auto divide = [&](Expr rest, int first, int end) {
    for (int step = first; step < end; ++step)
      rest =
          apply(Op::Rem, {shl(rest, clamp(a.exponent - b.exponent - step * at_once, 0, at_once)), b.digits});
    return rest;
  };
  Expr early = divide(a.digits, 0, 2);
  Expr rest = if_then_else(a.exponent - b.exponent > 2 * at_once, divide(early, 2, steps), early);
  Expr result = negated_if(has_sign(x), scaled(cast(x->dtype, rest), b.exponent));
  Expr is_defined = of(Op::Abs, x) < infinity(x) && of(Op::Abs, y) > 0;
  return select(is_defined, select(of(Op::Abs, x) < of(Op::Abs, y), x, result), not_a_number(x));
}

}  // namespace

Expr with_sign_of_power(const Expr& x, const Expr& y, const Expr& magnitude) {
  Expr is_odd = is_whole(y) && !is_whole(y * like(y, 0.5)),
       is_complex = x < 0 && -infinity(x) < x && !is_whole(y);
  return select(is_complex, not_a_number(x), negated_if(has_sign(x) && is_odd, magnitude));
}

std::optional<Expr> portable_formula(const Expr& e) {
  if (!is_float(e->dtype) || e->args.empty()) return std::nullopt;
  const Expr &x = e->args.front(), &y = e->args.back();
  switch (e->op) {
    case Op::Rem: return remainder_of(x, y);
    case Op::Exp: return exp_f64(x);
    case Op::Log: return log_f64(x);
    case Op::Tanh: return tanh_of(x);
    case Op::Erf: return erf_of(x);
    case Op::Erfc: return erfc_of(x);
    case Op::Lgamma: return lgamma_of(x);
    case Op::Pow: return pow_of(x, y);
    case Op::Atan2: return atan2_of(x, y);
    case Op::Sin: return sin_of(x);
    case Op::Cos: return shifted_sine(x, 1);
    case Op::Tan: return sin_of(x) / shifted_sine(x, 1);
    case Op::Asin: return atan2_of(x, other_side(x));
    case Op::Acos: return atan2_of(other_side(x), x);
    case Op::Atan: return atan2_of(x, like(x, 1));
    case Op::Sinh: return sinh_of(x);
    case Op::Cosh: return cosh_of(x);
    case Op::Asinh: return asinh_of(x);
    case Op::Acosh: return acosh_of(x);
    case Op::Atanh: return atanh_of(x);
    case Op::Log1p: return log1p_of(x);
    case Op::Expm1: return expm1_of(x);
    default: return std::nullopt;
  }
}

}  // namespace ferrule::loop
