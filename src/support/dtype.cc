#include "support/dtype.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "support/error.h"

namespace ferrule {
namespace {

static_assert(std::endian::native == std::endian::little);

struct DTypeInfo {
  std::string_view name, numpy_name;
  int bytes;
};
constexpr std::array<DTypeInfo, 14> dtypes = {{
    {"?", "unknown", 0},
    {"bool", "bool", 1},
    {"i8", "int8", 1},
    {"i16", "int16", 2},
    {"i32", "int32", 4},
    {"i64", "int64", 8},
    {"u8", "uint8", 1},
    {"u16", "uint16", 2},
    {"u32", "uint32", 4},
    {"u64", "uint64", 8},
    {"f16", "float16", 2},
    {"bf16", "bfloat16", 2},
    {"f32", "float32", 4},
    {"f64", "float64", 8},
}};

const DTypeInfo& info(DType t) { return dtypes.at(static_cast<size_t>(t)); }

/// A 16-bit float with `fraction` bits after the point.
struct HalfFormat {
  int fraction, bias;

  explicit HalfFormat(DType t) : fraction(t == DType::F16 ? 10 : 7), bias((1 << (14 - fraction)) - 1) {}
  int infinity() const { return (2 * bias + 1) << fraction; }

  double decode(int bits) const {
    int magnitude = bits & 0x7FFF, exponent = std::max(magnitude >> fraction, 1);
    double value = std::ldexp(magnitude - ((exponent - 1) << fraction), exponent - bias - fraction);
    if (magnitude >= infinity()) value = magnitude == infinity() ? INFINITY : NAN;
    return (bits & 0x8000) != 0 ? -value : value;
  }

  int encode(double value) const {
    int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isnan(value)) return 0x7FFF;
    if (std::isinf(value)) return sign | infinity();
    int exponent = value == 0 ? 1 : std::max(std::ilogb(value) + bias, 1);
    // A significand that rounds up to 2 carries into the exponent by itself.
    auto significand =
        static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), bias + fraction - exponent)));
    return sign | std::min(((exponent - 1) << fraction) + significand, infinity());
  }
};

}  // namespace

int byte_size(DType t) { return info(t).bytes; }
std::string to_string(DType t) { return std::string(info(t).name); }
std::string_view numpy_name(DType t) { return info(t).numpy_name; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 1; i < dtypes.size(); ++i) {
    if (name == dtypes[i].name || name == dtypes[i].numpy_name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int64_t read_integer(DType t, const void* from) {
  int64_t value = 0;
  std::memcpy(&value, from, byte_size(t));
  if (t == DType::Bool) return value != 0 ? 1 : 0;
  int unused = 64 - 8 * byte_size(t);
  return is_signed(t) ? value << unused >> unused : value;
}

void write_integer(DType t, int64_t value, void* to) { std::memcpy(to, &value, byte_size(t)); }

double read_float(DType t, const void* from) {
  FERRULE_ASSERT(is_float(t));
  int64_t bits = read_integer(t, from);
  if (t == DType::F64) return std::bit_cast<double>(bits);
  if (t == DType::F32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  return HalfFormat(t).decode(static_cast<int>(bits));
}

void write_float(DType t, double value, void* to) {
  FERRULE_ASSERT(is_float(t));
  int64_t bits = t == DType::F64   ? std::bit_cast<int64_t>(value)
                 : t == DType::F32 ? std::bit_cast<int32_t>(static_cast<float>(value))
                                   : HalfFormat(t).encode(value);
  write_integer(t, bits, to);
}

}  // namespace ferrule
