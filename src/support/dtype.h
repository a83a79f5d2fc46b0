#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "ferrule/dtype.h"

namespace ferrule {

constexpr bool is_signed(DType t) { return t >= DType::I8 && t <= DType::I64; }
constexpr bool is_unsigned(DType t) { return t >= DType::U8 && t <= DType::U64; }
constexpr bool is_integer(DType t) { return is_signed(t) || is_unsigned(t); }
constexpr bool is_float(DType t) { return t >= DType::F16 && t <= DType::F64; }
constexpr bool is_half(DType t) { return t == DType::F16 || t == DType::BF16; }

/// The type in which sums and products of `t` are carried.
constexpr DType accumulator_of(DType t) { return is_half(t) ? DType::F32 : t; }

/// The short name of the text form: `f32`.
std::string to_string(DType t);
/// The name that numpy uses: `float32`.
std::string_view numpy_name(DType t);
/// Takes either name.
std::optional<DType> parse_dtype(std::string_view name);

/// Reads or writes one element at an address of any alignment. The `integer` pair is for integers and
/// bools (a u64 keeps its bits), and the `float` pair for floats, rounding to nearest even.
int64_t read_integer(DType t, const void* from);
void write_integer(DType t, int64_t value, void* to);
double read_float(DType t, const void* from);
void write_float(DType t, double value, void* to);

}  // namespace ferrule
