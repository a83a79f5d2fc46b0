#include "arith/fold.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "arith/intern.h"
#include "support/error.h"

namespace ferrule::arith {
namespace {

double real_value(const Expr& constant) {
  if (is_float(constant->dtype)) return std::bit_cast<double>(constant->value);
  if (constant->dtype == DType::U64) return static_cast<double>(static_cast<uint64_t>(constant->value));
  return static_cast<double>(constant->value);
}

std::optional<double> fold_real(Op op, double a, double b, double c) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Mul: return a * b;
    case Op::Sub: return a - b;
    case Op::Neg: return -a;
    case Op::Abs: return std::abs(a);
    case Op::Div: return a / b;
    case Op::Rem: return std::fmod(a, b);
    case Op::Min: return b < a || std::isnan(b) ? b : a;
    case Op::Max: return a < b || std::isnan(b) ? b : a;
    case Op::Fma: return std::fma(a, b, c);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Round: return std::nearbyint(a);
    case Op::Exp: return std::exp(a);
    case Op::Log: return std::log(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Erfc: return std::erfc(a);
    case Op::Lgamma: return std::lgamma(a);
    case Op::Pow: return std::pow(a, b);
    case Op::Atan2: return std::atan2(a, b);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Tan: return std::tan(a);
    case Op::Asin: return std::asin(a);
    case Op::Acos: return std::acos(a);
    case Op::Atan: return std::atan(a);
    case Op::Sinh: return std::sinh(a);
    case Op::Cosh: return std::cosh(a);
    case Op::Asinh: return std::asinh(a);
    case Op::Acosh: return std::acosh(a);
    case Op::Atanh: return std::atanh(a);
    case Op::Log1p: return std::log1p(a);
    case Op::Expm1: return std::expm1(a);
    case Op::Eq: return a == b;
    case Op::Lt: return a < b;
    case Op::Le: return a <= b;
    default: return std::nullopt;
  }
}

/// Works in 128 bits, where no 64-bit operand, signed or not, overflows a division or compares wrongly.
std::optional<__int128> fold_integer(Op op, DType dtype, __int128 a, __int128 b, __int128 c) {
  __int128 divisor = b == 0 ? 1 : b, remainder = a % divisor;
  bool rounded_up = remainder != 0 && (remainder < 0) != (divisor < 0);
  uint64_t wrapped_product = static_cast<uint64_t>(a) * static_cast<uint64_t>(b);
  bool shifts_out = b < 0 || b >= __int128{8} * byte_size(dtype);
  switch (op) {
    case Op::Add: return a + b;
    case Op::Mul: return wrapped_product;
    case Op::Fma: return wrapped_product + c;
    case Op::Sub: return a - b;
    case Op::Neg: return -a;
    case Op::Abs: return a < 0 ? -a : a;
    case Op::Div: return a / divisor;
    case Op::Rem: return remainder;
    case Op::FloorDiv: return a / divisor - (rounded_up ? 1 : 0);
    case Op::FloorMod: return remainder + (rounded_up ? divisor : 0);
    case Op::Min: return std::min(a, b);
    case Op::Max: return std::max(a, b);
    case Op::Eq: return a == b;
    case Op::Lt: return a < b;
    case Op::Le: return a <= b;
    case Op::Not: return dtype == DType::Bool ? a ^ 1 : ~a;
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::Shl: return shifts_out ? 0 : a << b;
    case Op::Shr: return a >> (shifts_out ? 127 : b);
    default: return std::nullopt;
  }
}

}  // namespace

Expr integer(DType dtype, int64_t value) {
  if (is_float(dtype)) return real(dtype, static_cast<double>(value));
  value = dtype == DType::Bool ? static_cast<int64_t>(value != 0) : read_integer(dtype, &value);
  return intern({.dtype = dtype, .value = value});
}

Expr real(DType dtype, double value) {
  if (dtype == DType::Bool) return boolean(value != 0);
  if (dtype == DType::U64 && value >= 0x1p63 && value < 0x1p64)
    return integer(dtype, static_cast<int64_t>(value - 0x1p64));
  if (is_integer(dtype))
    return integer(dtype, std::abs(value) < 0x1p63 ? static_cast<int64_t>(value) : INT64_MIN);
  int64_t stored = 0;
  write_float(dtype, value, &stored);
  return intern({.dtype = dtype, .value = std::bit_cast<int64_t>(read_float(dtype, &stored))});
}

Expr::Expr(int64_t value) : Expr(intern({.value = value})) {}

Expr identity_of(Op op, DType dtype) {
  if (op == Op::Add || op == Op::Mul) return integer(dtype, op == Op::Add ? 0 : 1);
  FERRULE_ASSERT(op == Op::Min || op == Op::Max);
  if (is_float(dtype)) return real(dtype, op == Op::Min ? HUGE_VAL : -HUGE_VAL);
  int64_t lowest = is_signed(dtype) ? INT64_MIN >> (64 - 8 * byte_size(dtype)) : 0;
  return integer(dtype, op == Op::Min ? ~lowest : lowest);
}

Expr read_constant(DType dtype, const void* from) {
  return is_float(dtype) ? real(dtype, read_float(dtype, from)) : integer(dtype, read_integer(dtype, from));
}

void write_constant(const Expr& constant, void* to) {
  FERRULE_ASSERT(is_const(constant));
  if (is_float(constant->dtype)) {
    write_float(constant->dtype, real_value(constant), to);
  } else {
    write_integer(constant->dtype, constant->value, to);
  }
}

std::optional<int64_t> as_int(const Expr& e) {
  return is_const(e) && !is_float(e->dtype) ? std::optional(e->value) : std::nullopt;
}

std::optional<double> as_real(const Expr& e) {
  return is_const(e) ? std::optional(real_value(e)) : std::nullopt;
}

std::optional<Expr> fold(Op op, DType dtype, const Exprs& constants) {
  const Expr& first = constants[0];
  if (op == Op::Cast) {
    return is_float(first->dtype) || is_float(dtype) ? real(dtype, real_value(first))
                                                     : integer(dtype, first->value);
  }
  if (op == Op::Bitcast) {
    int64_t bits = 0;
    write_constant(first, &bits);
    return read_constant(dtype, &bits);
  }
  auto operand = [&](size_t i) -> const Expr& { return constants[std::min(i, constants.size() - 1)]; };
  if (is_float(first->dtype)) {
    std::optional<double> value =
        fold_real(op, real_value(first), real_value(operand(1)), real_value(operand(2)));
    return value ? std::optional(real(dtype, *value)) : std::nullopt;
  }
  auto wide = [&](size_t i) -> __int128 {
    return first->dtype == DType::U64 ? __int128{static_cast<uint64_t>(operand(i)->value)}
                                      : __int128{operand(i)->value};
  };
  std::optional<__int128> value = fold_integer(op, first->dtype, wide(0), wide(1), wide(2));
  return value ? std::optional(integer(dtype, static_cast<int64_t>(*value))) : std::nullopt;
}

}  // namespace ferrule::arith
