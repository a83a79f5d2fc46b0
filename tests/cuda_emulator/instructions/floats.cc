// Arithmetic on floats. An approximate instruction gives the host's result, which is within its bounds.

#include <cmath>
#include <limits>

#include "decoder.h"
#include "float_formats.h"

namespace emulator {
namespace {

float flushed(float x) {
  return std::abs(x) < std::numeric_limits<float>::min() ? std::copysign(0.0F, x) : x;
}

/// A GPU keeps no payload in f32. Code that rounds by adding to a float's bits can overflow on this NaN
/// alone.
float canonical(float x) { return std::isnan(x) ? from_bits<float>(0x7FFFFFFF) : x; }

template <class, class T>
using Each = T;

template <class... Floats>
void arithmetic(Decoder& d, auto function) {
  if (d.type.kind == 'n') {
    if (d.type.name != "f16") d.refuse_type();
    return d.lanewise([=](Each<Floats, uint16_t>... x) -> uint16_t {
      return f16_format.encode(function(double{widen_f16(x)}...), Rounding::NearestEven);
    });
  }
  if (d.type.bits == 64)
    return d.lanewise([=](Each<Floats, double>... x) -> double { return function(x...); });
  if (d.take("ftz"))
    return d.lanewise([=](Floats... x) { return canonical(flushed(function(flushed(x)...))); });
  d.lanewise([=](Floats... x) { return canonical(function(x...)); });
}

void unary(Decoder& d, auto function) { arithmetic<float>(d, function); }
void binary(Decoder& d, auto function) { arithmetic<float, float>(d, function); }

/// Without `.rn`, the assembler is free to fuse a product with a sum. The emulator never does.
void basic(Decoder& d, auto function) {
  d.take("rn");
  binary(d, function);
}

void fused_multiply_add(Decoder& d) {
  d.require("rn");
  arithmetic<float, float, float>(d, [](auto a, auto b, auto c) { return std::fma(a, b, c); });
}

void divide(Decoder& d) {
  if (d.type.bits == 32 && d.take("approx"))
    return d.lanewise([ftz = d.take("ftz")](float a, float b) {
      // The reciprocal of a divisor beyond 2^126 is lost.
      return canonical(ftz ? flushed(flushed(a) * flushed(1 / flushed(b))) : a * flushed(1 / b));
    });
  if (d.type.bits == 64 || !d.take("full")) d.require("rn");
  binary(d, std::divides());
}

void exact_or_approximate(Decoder& d, auto function) {
  d.require_any({"rn", "approx"});
  unary(d, function);
}

void approximate(Decoder& d, auto function) {
  if (d.type.bits != 32) d.refuse_type();
  d.require("approx");
  unary(d, function);
}

/// A number wins over a NaN, except with `.NaN`. Negative zero is below positive zero.
template <bool IsMax>
void extremum(Decoder& d) {
  binary(d, [keeps_nan = d.type.bits == 32 && d.take("NaN")](auto a, auto b) {
    if (std::isunordered(a, b)) return std::isnan(a) == keeps_nan ? a : b;
    bool is_below = a == b ? std::signbit(a) : a < b;
    return is_below == IsMax ? b : a;
  });
}

void copy_sign(Decoder& d) {
  d.by_width<float, double>([]<class T>(T sign, T magnitude) { return std::copysign(magnitude, sign); });
}

constexpr Opcode float_table[] = {
    {"add", "fn", [](Decoder& d) { basic(d, std::plus()); }},
    {"sub", "fn", [](Decoder& d) { basic(d, std::minus()); }},
    {"mul", "fn", [](Decoder& d) { basic(d, std::multiplies()); }},
    {"fma", "f", fused_multiply_add},
    {"div", "f", divide},
    {"neg", "fn", [](Decoder& d) { unary(d, std::negate()); }},
    {"abs", "fn", [](Decoder& d) { unary(d, [](auto x) { return std::abs(x); }); }},
    {"min", "f", extremum<false>},
    {"max", "f", extremum<true>},
    {"copysign", "f", copy_sign},
    {"rcp", "f", [](Decoder& d) { exact_or_approximate(d, [](auto x) { return 1 / x; }); }},
    {"sqrt", "f", [](Decoder& d) { exact_or_approximate(d, [](auto x) { return std::sqrt(x); }); }},
    {"rsqrt", "f", [](Decoder& d) { approximate(d, [](auto x) { return 1 / std::sqrt(x); }); }},
    {"ex2", "f", [](Decoder& d) { approximate(d, [](auto x) { return std::exp2(x); }); }},
    {"lg2", "f", [](Decoder& d) { approximate(d, [](auto x) { return std::log2(x); }); }},
};

}  // namespace

Opcodes float_opcodes() { return float_table; }

}  // namespace emulator
