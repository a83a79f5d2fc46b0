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

}  // namespace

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
  if (!operands_fit(named->first, operands)) {
    throw Error(ErrorKind::Type, "{} cannot take {}", name,
                join(operands, " and ", [](const Dim& x) { return to_string(x->dtype); }));
  }
  if (!is_chain) return apply(named->first, operands);
  return std::accumulate(operands.begin() + 1, operands.end(), operands[0],
                         [&](const Dim& a, const Dim& b) { return apply(named->first, {a, b}); });
}

}  // namespace ferrule::ir
