#include "import/onnx/element_type.h"

#include <array>
#include <cmath>

#include "ops/core/elementwise.h"
#include "ops/core/indexing.h"
#include "ops/formulas.h"

namespace ferrule::import::onnx {

struct NarrowFormat {
  enum Kind : uint8_t {
    Unsigned,
    Signed,
    Finite,     ///< A float whose every code is a number.
    OneNan,     ///< The highest magnitude is NaN.
    NanAtZero,  ///< What would be -0 is NaN.
    Ieee,       ///< The highest exponent is for infinity and NaN.
    Power,      ///< An exponent alone. The highest is NaN.
  };
  std::string_view name;
  int bits;
  Kind kind;
  int fraction_bits = 0, bias = 0;

  int sign_bit() const { return 1 << (bits - 1); }
  /// The code of the greatest finite number.
  int greatest() const {
    return sign_bit() - 1 - (kind == Ieee ? 1 << fraction_bits : kind == OneNan ? 1 : 0);
  }
  int nan() const { return kind == OneNan || kind == Ieee ? sign_bit() - 1 : sign_bit(); }

  double float_of(int code) const {
    if (kind == Power) return code == 255 ? NAN : std::ldexp(1, code - bias);
    int magnitude = code % sign_bit(), exponent = magnitude >> fraction_bits, unit = 1 << fraction_bits;
    double value = std::ldexp(magnitude % unit + (exponent > 0 ? unit : 0),
                              std::max(exponent, 1) - bias - fraction_bits);
    if (magnitude > greatest()) value = kind == Ieee && magnitude == greatest() + 1 ? HUGE_VAL : NAN;
    if (kind == NanAtZero && code == nan()) return NAN;
    return code >= sign_bit() ? -value : value;
  }
};

namespace {

constexpr std::array<std::string_view, 17> wide_names = {
    "undefined", "float32", "uint8",   "int8",   "uint16", "int16",     "int32",      "int64",   "string",
    "bool",      "float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"};

/// They are numbered on from the wide ones.
constexpr std::array<NarrowFormat, 12> narrow_formats = {{
    {"float8_e4m3fn", 8, NarrowFormat::OneNan, 3, 7},
    {"float8_e4m3fnuz", 8, NarrowFormat::NanAtZero, 3, 8},
    {"float8_e5m2", 8, NarrowFormat::Ieee, 2, 15},
    {"float8_e5m2fnuz", 8, NarrowFormat::NanAtZero, 2, 16},
    {"uint4", 4, NarrowFormat::Unsigned},
    {"int4", 4, NarrowFormat::Signed},
    {"float4_e2m1fn", 4, NarrowFormat::Finite, 1, 1},
    {"float8_e8m0fnu", 8, NarrowFormat::Power, 0, 127},
    {"uint2", 2, NarrowFormat::Unsigned},
    {"int2", 2, NarrowFormat::Signed},
    {"float6_e2m3fn", 6, NarrowFormat::Finite, 3, 1},
    {"float6_e3m2fn", 6, NarrowFormat::Finite, 2, 3},
}};

/// Reads and writes the exponents of an f32 or an f64.
struct FloatBits {
  explicit FloatBits(DType dtype)
      : real(dtype == DType::F64 ? dtype : DType::F32),
        whole(dtype == DType::F64 ? DType::I64 : DType::I32),
        fraction_bits(dtype == DType::F64 ? 52 : 23),
        bias(dtype == DType::F64 ? 1023 : 127) {}

  Value bits_of(const Value& x) const { return call(ops::Bitcast{{whole}}, {cast(real, x)}); }
  Value exponent_of(const Value& magnitude) const {
    Value bits = bits_of(magnitude);
    return call("shr", {bits, bits.scalar(fraction_bits)}) - bias;
  }
  Value power_of_two(const Value& exponent) const {
    return call(ops::Bitcast{{real}}, {call("shl", {exponent + bias, exponent.scalar(fraction_bits)})});
  }

  DType real, whole;
  double fraction_bits, bias;
};

/// Counts the steps of the last place from zero, rounding to even. A carry runs into the exponent by itself.
Value encode_float(const NarrowFormat& format, const Value& input, bool saturates) {
  FloatBits wide(input.dtype());
  Value x = cast(wide.real, input), magnitude = minimum(abs(x), 2 * format.float_of(format.greatest()));
  Value exponent = maximum(wide.exponent_of(magnitude), 1 - format.bias);
  Value steps = call("round", {magnitude * wide.power_of_two(format.fraction_bits - exponent)});
  Value code = (exponent + (format.bias - 1)) * (1 << format.fraction_bits) + cast(wide.whole, steps);
  // In each format that has one, the code for overflow is the next after the greatest.
  code = minimum(code, format.greatest() + (saturates || format.kind == NarrowFormat::Finite ? 0 : 1));
  Value is_negative = wide.bits_of(x) < 0;
  if (format.kind == NarrowFormat::NanAtZero) is_negative = is_negative & (0 < code);
  code = where(is_nan(x), code.scalar(Dim(format.nan())), code);
  return where(is_negative, code | code.scalar(Dim(format.sign_bit())), code);
}

Value encode_power(const NarrowFormat& format, const Value& x, const Narrowing& how) {
  FloatBits wide(DType::F64);  // The least power is below the normal range of an f32.
  Value magnitude = abs(cast(wide.real, x)), exponent = wide.exponent_of(magnitude);
  Value below = wide.power_of_two(exponent);
  if (how.power_rounding != "down")
    exponent = exponent +
               cast(wide.whole, how.power_rounding == "up" ? below < magnitude : below * 1.5 <= magnitude);
  Value code = minimum(maximum(exponent + format.bias, 0), how.saturates ? 254 : 255);
  return where(is_finite(magnitude), code, code.scalar(255.0));
}

}  // namespace

ElementType ElementType::numbered(int64_t number) {
  int64_t narrow = number < 0 ? -1 : number - std::ssize(wide_names);
  if (narrow >= 0 && narrow < std::ssize(narrow_formats)) return ElementType(narrow_formats[narrow]);
  std::string name =
      number >= 0 && narrow < 0 ? std::string(wide_names[number]) : fmt::format("number {}", number);
  if (std::optional<DType> dtype = parse_dtype(name)) return *dtype;
  if (name != "string") throw Error(ErrorKind::Unsupported, "element type {} is not supported", name);
  ElementType type = DType::I64;
  type.is_string_ = true;
  return type;
}

ElementType ElementType::of(const Item& tensor) {
  const auto* encoded = tensor.as<Encoded>();
  if (encoded == nullptr) return tensor.tensor().dtype();
  if (encoded->type == "string") return strings();
  return ElementType(*std::ranges::find(narrow_formats, encoded->type, &NarrowFormat::name));
}

std::string_view ElementType::encoded_name() const {
  return narrow_ != nullptr ? narrow_->name : is_string_ ? "string" : "";
}

int64_t ElementType::bits() const {
  return narrow_ != nullptr ? narrow_->bits : int64_t{8} * byte_size(dtype_);
}

bool ElementType::is_float() const {
  return narrow_ != nullptr ? narrow_->kind > NarrowFormat::Signed : ferrule::is_float(dtype_);
}

std::pair<double, double> ElementType::range() const {
  double count = std::ldexp(1, static_cast<int>(bits()));
  bool has_sign = narrow_ != nullptr ? narrow_->kind == NarrowFormat::Signed : is_signed(dtype_);
  return has_sign ? std::pair(-count / 2, count / 2 - 1) : std::pair(0.0, count - 1);
}

Item ElementType::hold(const Value& stored) const {
  return encoded_name().empty() ? Item(stored) : Item(Encoded{stored, encoded_name()});
}

Item ElementType::convert(const Value& x, const Narrowing& how) const {
  if (is_string_) throw Error(ErrorKind::Unsupported, "numbers cannot be cast to strings");
  if (narrow_ == nullptr) return round_to(dtype_, x);
  if (!is_float() && ferrule::is_float(x.dtype())) {
    // ONNX leaves the result open where it is out of range. This is ml_dtypes' choice.
    Value fits = (range().first - 1 < x) & (x < range().second + 1);
    return convert(cast(DType::I32, where(fits, x, x.scalar(0.0))));
  }
  Value code = narrow_->kind == NarrowFormat::Power ? encode_power(*narrow_, x, how)
               : is_float()                         ? encode_float(*narrow_, x, how.saturates)
                                                    : cast(DType::I32, x);
  return hold(cast(dtype_, code & code.scalar(Dim((1 << narrow_->bits) - 1))));
}

const Value& stored(const Item& tensor) {
  const auto* encoded = tensor.as<Encoded>();
  return encoded != nullptr ? encoded->bits : tensor.tensor();
}

Value decoded(const Item& tensor) {
  const NarrowFormat* format = ElementType::of(tensor).narrow_;
  if (format == nullptr) return tensor.tensor();
  int64_t codes = int64_t{1} << format->bits;
  Value code = stored(tensor) & stored(tensor).scalar(Dim(codes - 1));
  if (format->kind == NarrowFormat::Unsigned) return code;
  if (format->kind == NarrowFormat::Signed)
    return cast(DType::I8, call("xor", {code, code.scalar(Dim(format->sign_bit()))})) - format->sign_bit();
  Dims table = map(iota(0, codes),
                   [&](int64_t i) { return arith::real(DType::F32, format->float_of(static_cast<int>(i))); });
  return call(ops::Take{0},
              {{code.builder(), ir::make_constant(DType::F32, {codes}, table)}, cast(DType::I32, code)});
}

DType dtype_of(int64_t number) {
  ElementType type = ElementType::numbered(number);
  if (type.encoded_name().empty()) return type.storage();
  throw Error(ErrorKind::Unsupported, "element type {} is not supported here", type.encoded_name());
}

}  // namespace ferrule::import::onnx
