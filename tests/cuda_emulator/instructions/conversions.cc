// `cvt`. A double holds any float exactly, so floats pass through one and are still rounded only once.

#include <algorithm>
#include <cmath>

#include "decoder.h"
#include "float_formats.h"

namespace emulator {
namespace {

bool is_float(const Type& type) { return type.kind == 'f' || type.kind == 'n'; }

FloatFormat format_of(const Type& type) {
  if (type.name.starts_with("f16")) return f16_format;
  if (type.name.starts_with("bf16")) return bf16_format;
  return type.bits == 32 ? f32_format : f64_format;
}

/// Cuts a register to an integer type, and extends that to 64 bits.
auto integer_reader(const Type& type) {
  uint64_t mask = low_bits(type.bits), sign = type.kind == 's' ? uint64_t{1} << (type.bits - 1) : 0;
  return [=](uint64_t bits) { return ((bits & mask) ^ sign) - sign; };
}

auto float_reader(const Type& type) {
  return [width = type.bits, is_f16 = type.name == "f16"](uint64_t bits) -> double {
    if (width == 16) return is_f16 ? widen_f16(bits) : widen_bf16(bits);
    return width == 32 ? from_bits<float>(bits) : from_bits<double>(bits);
  };
}

double whole_number(double x, Rounding rounding) {
  if (rounding == Rounding::NearestEven) return std::nearbyint(x);
  return rounding == Rounding::Down ? std::floor(x) : rounding == Rounding::Up ? std::ceil(x) : std::trunc(x);
}

Rounding float_rounding(Decoder& d) { return static_cast<Rounding>(d.require_any({"rn", "rz", "rm", "rp"})); }
Rounding integer_rounding(Decoder& d) {
  return static_cast<Rounding>(d.require_any({"rni", "rzi", "rmi", "rpi"}));
}

/// The function takes a register's bits, and gives bits.
void convert_with(Decoder& d, const Type& to, auto function) {
  Register result = d.destination(to.bits, Fit::OrWider);
  d.compute<uint64_t>(function, result, d.source(d.type.bits, Fit::OrWider));
}

void integer_to_integer(Decoder& d, const Type& to) {
  convert_with(
      d, to, [read = integer_reader(d.type), cut = integer_reader(to)](uint64_t x) { return cut(read(x)); });
}

void integer_to_float(Decoder& d, const Type& to) {
  Rounding rounding = float_rounding(d);
  bool is_signed = d.type.kind == 's';
  convert_with(d, to, [=, read = integer_reader(d.type), format = format_of(to)](uint64_t x) {
    bool is_negative = is_signed && from_bits<int64_t>(read(x)) < 0;
    return format.encode(is_negative, is_negative ? -read(x) : read(x), 0, rounding);
  });
}

/// It saturates. A NaN gives 0, or the top bit alone if either type has 64 bits.
void float_to_integer(Decoder& d, const Type& to) {
  Rounding rounding = integer_rounding(d);
  int value_bits = to.kind == 's' ? to.bits - 1 : to.bits;
  double limit = std::ldexp(1.0, value_bits), lowest = to.kind == 's' ? -limit : 0;
  uint64_t for_nan =
      std::max(to.bits, d.type.bits) == 64 ? integer_reader(to)(uint64_t{1} << (to.bits - 1)) : 0;
  convert_with(d, to, [=, read = float_reader(d.type)](uint64_t x) {
    double whole = std::max(whole_number(read(x), rounding), lowest);
    if (std::isnan(whole)) return for_nan;
    if (whole >= limit) return low_bits(value_bits);
    return whole < 0 ? to_bits(static_cast<int64_t>(whole)) : static_cast<uint64_t>(whole);
  });
}

void float_to_float(Decoder& d, const Type& to) {
  bool rounds_to_whole = to.name == d.type.name, is_exact = to.bits > d.type.bits;
  Rounding rounding = rounds_to_whole ? integer_rounding(d)
                      : is_exact      ? Rounding::NearestEven
                                      : float_rounding(d);
  convert_with(d, to, [=, read = float_reader(d.type), format = format_of(to)](uint64_t x) {
    return format.encode(rounds_to_whole ? whole_number(read(x), rounding) : read(x), rounding);
  });
}

void floats_to_pair(Decoder& d, const Type& to) {
  auto rounding = static_cast<Rounding>(d.require_any({"rn", "rz"}));
  d.by_width<float>([=, format = format_of(to)]<class T>(T high, T low) -> uint32_t {
    return format.encode(high, rounding) << 16 | format.encode(low, rounding);
  });
}

void float_to_tf32(Decoder& d) {
  d.require("rna");
  d.by_width<float>(
      []<class T>(T x) -> uint32_t { return tf32_format.encode(x, Rounding::NearestAway) << tf32_padding; });
}

void convert(Decoder& d) {
  Type to = d.take_type();
  bool is_packed = to.kind == 'n' && to.bits == 32;
  if (to.kind == 'b' || to.kind == 'p' || (d.type.kind == 'n' && d.type.bits == 32) ||
      (is_packed && d.type.kind != 'f'))
    fail(Status::InvalidPtx, "there is no conversion from .{} to .{}", d.type.name, to.name);
  if (is_packed) return to.name == "tf32" ? float_to_tf32(d) : floats_to_pair(d, to);
  if (is_float(d.type)) return is_float(to) ? float_to_float(d, to) : float_to_integer(d, to);
  is_float(to) ? integer_to_float(d, to) : integer_to_integer(d, to);
}

constexpr Opcode conversion_table[] = {{"cvt", "usfn", convert}};

}  // namespace

Opcodes conversion_opcodes() { return conversion_table; }

}  // namespace emulator
