#include "ir/scalar.h"

#include "arith/print.h"
#include "support/lists.h"

namespace ferrule::ir {
namespace {

using arith::Op;

bool operands_fit(Op op, const Dims& operands) {
  bool chooses = op == Op::Select || op == Op::If;
  DType dtype = operands.back()->dtype;
  if (chooses && operands[0]->dtype != DType::Bool) return false;
  if (op >= Op::Sqrt && op <= Op::Expm1 && !is_float(dtype)) return false;
  if ((op == Op::FloorDiv || op == Op::FloorMod || (op >= Op::Not && op <= Op::Shr)) && is_float(dtype))
    return false;
  return std::all_of(operands.begin() + (chooses ? 1 : 0), operands.end(),
                     [&](const Dim& x) { return x->dtype == dtype; });
}

/// The algebra recurses, and writing a formula out repeats what it shares.
void require_modest(const Dim& dim, int& budget) {
  if (--budget < 0) throw Error(ErrorKind::Unsupported, "this formula is too long");
  for (const Dim& arg : dim->args) require_modest(arg, budget);
}

Error misfit(std::string_view name, const Dims& operands) {
  return {ErrorKind::Type, "{} cannot take {}", name,
          join(operands, " and ", [](const Dim& x) { return to_string(x->dtype); })};
}

DType wider_of(DType a, DType b) {
  if (a > b) std::swap(a, b);
  if (a == DType::F16 && b == DType::BF16) return DType::F32;
  if (!is_signed(a) || !is_unsigned(b)) return b;
  return std::max(a, b == DType::U8 ? DType::I16 : b == DType::U16 ? DType::I32 : DType::I64);
}

}  // namespace

DType common_dtype(const std::vector<MixedOperand>& operands) {
  DType strong = DType::Unknown, weak = DType::Unknown;
  bool has_index = false;
  for (const auto& [value, is_weak] : operands) {
    bool is_position = is_index(value) && !is_weak;
    has_index = has_index || is_position;
    DType& kind = is_weak || is_position ? weak : strong;
    kind = wider_of(kind, value->dtype);
  }
  if (is_float(weak) && !is_float(strong)) return DType::F32;
  if (strong <= DType::Bool) return std::max(strong, weak);
  return has_index && is_integer(strong) && strong != DType::U64 ? wider_of(strong, DType::I32) : strong;
}

Dim convert(const MixedOperand& operand, DType dtype) {
  Dim converted = cast(dtype, operand.value);
  if (operand.is_weak && is_integer(dtype) && is_integer(operand.value->dtype) &&
      as_real(converted) != as_real(operand.value))
    throw Error(ErrorKind::Value, "{} is out of range for {}", operand.value, numpy_name(dtype));
  return converted;
}

Dim apply_mixed(std::string_view name, std::vector<MixedOperand> operands) {
  auto named = arith::op_named(name);
  if (!named || named->second != operands.size())
    throw Error(ErrorKind::Value, "there is no function {} of {} operands", quote(name), operands.size());
  Op op = named->first;
  Dims converted;
  if (op == Op::Select || op == Op::If) {
    converted.push_back(cast(DType::Bool, operands[0].value));
    operands.erase(operands.begin());
  }
  DType dtype = common_dtype(operands);
  if (!is_float(dtype) && op >= Op::Floor && op <= Op::Round) return operands[0].value;
  if (!is_float(dtype) && (op == Op::Div || (op >= Op::Sqrt && op <= Op::Expm1))) dtype = DType::F32;
  if (dtype == DType::Bool && (op < Op::Min || op == Op::Fma || op == Op::Shl || op == Op::Shr))
    dtype = DType::I32;
  for (const MixedOperand& operand : operands) converted.push_back(convert(operand, dtype));
  if (is_float(dtype) && (op == Op::FloorDiv || op == Op::FloorMod)) {
    const Dim &a = converted[0], &b = converted[1], truncated = apply(Op::Rem, converted);
    Dim remainder =
        select(!eq(truncated, 0) && apply(Op::Xor, {truncated < 0, b < 0}), truncated + b, truncated);
    return op == Op::FloorMod ? remainder : apply(Op::Round, {(a - remainder) / b});
  }
  if (!operands_fit(op, converted)) throw misfit(name, converted);
  return apply(op, converted);
}

Dim apply_checked(std::string_view name, const Dims& operands) {
  int budget = 4000;
  for (const Dim& operand : operands) require_modest(operand, budget);
  if (contains(operands, any_size())) throw Error(ErrorKind::Value, "? cannot be part of a formula");
  if (std::optional<DType> dtype = parse_dtype(name); dtype && operands.size() == 1)
    return cast(*dtype, operands[0]);
  auto named = arith::op_named(name);
  bool is_chain = named && (named->first == Op::Add || named->first == Op::Mul) && operands.size() > 2;
  if (!named || (named->second != operands.size() && !is_chain))
    throw Error(ErrorKind::Value, "there is no function {} of {} sizes", quote(name), operands.size());
  if (!operands_fit(named->first, operands)) throw misfit(name, operands);
  if (!is_chain) return apply(named->first, operands);
  return std::accumulate(operands.begin() + 1, operands.end(), operands[0],
                         [&](const Dim& a, const Dim& b) { return apply(named->first, {a, b}); });
}

}  // namespace ferrule::ir
