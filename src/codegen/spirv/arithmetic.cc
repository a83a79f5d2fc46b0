#include "codegen/spirv/arithmetic.h"

#include <array>
#include <bit>

#include "support/error.h"

namespace ferrule::codegen {
namespace {

using arith::Op;
using Names = std::vector<std::string>;

/// Mesa 22's own `roundEven` leaves a double above 2^24 as it is, on a CPU without AVX-512.
std::string rounded_double(const std::string& x) {
  std::string rest = fmt::format("{0} - floor({0})", x),
              is_odd = fmt::format("floor({0} * 0.5) * 2.0 != floor({0})", x);
  return fmt::format("any(bvec2({1} > 0.5, all(bvec2({1} == 0.5, {2})))) ? ceil({0}) : floor({0})", x, rest,
                     is_odd);
}

std::string float_formula(Op op, DType dtype, const Names& x) {
  switch (op) {
    case Op::Div: return x[0] + " / " + x[1];
    case Op::Fma: return fmt::format("fma({})", join(x));
    case Op::Abs: return "abs(" + x[0] + ")";
    case Op::Sqrt: return "sqrt(" + x[0] + ")";
    case Op::Floor: return "floor(" + x[0] + ")";
    case Op::Ceil: return "ceil(" + x[0] + ")";
    case Op::Round: return dtype == DType::F64 ? rounded_double(x[0]) : "roundEven(" + x[0] + ")";
    case Op::Min:
    case Op::Max:
      return fmt::format("any(bvec2({1} {2} {0}, isnan({1}))) ? {1} : {0}", x[0], x[1],
                         op == Op::Min ? '<' : '>');
    default: FERRULE_UNREACHABLE();
  }
}

std::string bool_formula(Op op, const Names& x) {
  switch (op) {
    case Op::Not: return "!" + x[0];
    case Op::Min:
    case Op::And: return x[0] + " && " + x[1];
    case Op::Max:
    case Op::Or: return x[0] + " || " + x[1];
    case Op::Xor: return x[0] + " != " + x[1];
    case Op::Lt: return fmt::format("!{} && {}", x[0], x[1]);
    case Op::Le: return fmt::format("!{} || {}", x[0], x[1]);
    default: FERRULE_UNREACHABLE();
  }
}

/// A divisor of 0 counts as 1, and dividing by -1 wraps. GLSL's `%` is only for numbers that are not
/// negative.
std::string division_formula(const arith::Expr& e, DType dtype, const std::string& a, const std::string& b) {
  bool wants_quotient = e->op == Op::Div || e->op == Op::FloorDiv;
  const char* type = glsl_type(dtype);
  if (!is_signed(dtype) || (e->args[0]->bounds.lo >= 0 && e->args[1]->bounds.lo >= 0)) {
    return fmt::format("{0}{3}({1}) {2} {0}{3}(max({4}, {3}(1)))", is_signed(dtype) ? "u" : "", a,
                       wants_quotient ? '/' : '%', type, b);
  }
  std::string quotient =
      fmt::format("(abs({1}) == {2}(1) ? {0} * {1} : {0} / ({1} == {2}(0) ? {2}(1) : {1}))", a, b, type);
  std::string remainder = fmt::format("({} - {} * {})", a, quotient, b);
  if (e->op == Op::Div || e->op == Op::Rem) return wants_quotient ? quotient : remainder;
  std::string rounded_up = fmt::format("{2}({0} != {2}(0) && ({0} ^ {1}) < {2}(0))", remainder, b, type);
  return wants_quotient ? quotient + " - " + rounded_up
                        : fmt::format("{} + {} * {}", remainder, rounded_up, b);
}

/// A count of the width or more shifts every bit out.
std::string shift_formula(Op op, DType dtype, const std::string& a, const std::string& count) {
  int width = 8 * byte_size(dtype);
  std::string fits =
      fmt::format("{}{}({}) < {}u", is_signed(dtype) ? "u" : "", glsl_type(dtype), count, width);
  if (op == Op::Shr && is_signed(dtype))
    return fmt::format("{} >> ({} ? int({}) : {})", a, fits, count, width - 1);
  return fmt::format("{} ? {} {} int({}) : {}(0)", fits, a, op == Op::Shl ? "<<" : ">>", count,
                     glsl_type(dtype));
}

std::string integer_formula(const arith::Expr& e, DType dtype, const Names& x) {
  switch (e->op) {
    case Op::Abs: return is_signed(dtype) ? "abs(" + x[0] + ")" : x[0];
    case Op::Fma: return fmt::format("{} * {} + {}", x[0], x[1], x[2]);
    case Op::Min: return fmt::format("min({})", join(x));
    case Op::Max: return fmt::format("max({})", join(x));
    case Op::Not: return "~" + x[0];
    case Op::And: return join(x, " & ");
    case Op::Or: return join(x, " | ");
    case Op::Xor: return join(x, " ^ ");
    case Op::Shl:
    case Op::Shr: return shift_formula(e->op, dtype, x[0], x[1]);
    default: return division_formula(e, dtype, x[0], x[1]);
  }
}

}  // namespace

const char* glsl_type(DType dtype) {
  constexpr std::array names = {"",        "bool",    "int8_t",   "int16_t",  "int32_t",
                                "int64_t", "uint8_t", "uint16_t", "uint32_t", "uint64_t",
                                "",        "",        "float",    "double"};
  FERRULE_ASSERT(!is_half(dtype));
  return names[static_cast<size_t>(dtype)];
}

std::string glsl_constant(const arith::Expr& constant, DType dtype) {
  auto bits = static_cast<uint64_t>(constant->value);
  if (dtype == DType::Bool) return bits != 0 ? "true" : "false";
  if (dtype == DType::F32)
    return fmt::format("uintBitsToFloat({:#x}u)",
                       std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(bits))));
  if (dtype == DType::F64) return fmt::format("uint64BitsToDouble({:#x}ul)", bits);
  return fmt::format("{}({:#x}ul)", glsl_type(dtype), bits);
}

std::string glsl_cast(DType from, DType to, const std::string& value) {
  if (from == to) return value;
  if (to == DType::Bool) return fmt::format("!({} == {}(0))", value, glsl_type(from));
  // Mesa 22 compares the result of the plain conversion wrongly with a constant.
  if (from == DType::I32 && (to == DType::I64 || to == DType::U64))
    return fmt::format("{0}(packInt2x32(ivec2({1}, {1} >> 31)))", glsl_type(to), value);
  // As on a CPU, a float goes through a wide signed integer, and then wraps.
  if (is_float(from) && is_integer(to) && to != DType::U64)
    return fmt::format("{}({}({}))", glsl_type(to), to == DType::I64 || to == DType::U32 ? "int64_t" : "int",
                       value);
  return fmt::format("{}({})", glsl_type(to), value);
}

std::string glsl_bitcast(DType from, DType to, const std::string& value) {
  if (to == DType::F32) return fmt::format("uintBitsToFloat(uint({}))", value);
  if (to == DType::F64) return fmt::format("uint64BitsToDouble(uint64_t({}))", value);
  const char* bits_of = from == DType::F32   ? "floatBitsToUint"
                        : from == DType::F64 ? "doubleBitsToUint64"
                                             : "";
  return fmt::format("{}({}({}))", glsl_type(to), bits_of, value);
}

std::string glsl_arithmetic(const arith::Expr& e, DType dtype, const Names& x) {
  if (e->op == Op::Eq) return join(x, " == ");
  if (dtype == DType::Bool) return bool_formula(e->op, x);
  switch (e->op) {
    case Op::Add: return join(x, " + ");
    case Op::Sub: return join(x, " - ");
    case Op::Mul: return join(x, " * ");
    case Op::Neg: return "-" + x[0];
    case Op::Lt: return join(x, " < ");
    case Op::Le: return join(x, " <= ");
    default: return is_float(dtype) ? float_formula(e->op, dtype, x) : integer_formula(e, dtype, x);
  }
}

}  // namespace ferrule::codegen
