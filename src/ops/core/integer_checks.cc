#include "ops/core/integer_checks.h"

#include <set>

#include "ops/core/common.h"
#include "ops/core/layout.h"
#include "runtime/fault.h"

namespace ferrule::ops {
namespace {

using runtime::Fault;

/// Copies the second operand of an integer operator, and fails on an element that cannot play its role. It
/// fuses with nothing, so it sees each element just once, however little of the result is used.
struct IntegerCheck {
  static constexpr const char* name = "int.check";
  static constexpr Fusion fusion = Fusion::Opaque;
  std::string role = "divisor";  ///< Or `exponent`.
  Exprs beside;                  ///< The first operand's shape. If that is empty, anything passes.
  static void fields(auto&& f) {
    f("role", &IntegerCheck::role);
    f("beside", &IntegerCheck::beside);
  }

  Fault fault() const { return role == "divisor" ? Fault::ZeroDivisor : Fault::NegativePower; }
  Expr refuses(const Expr& element) const {
    return (fault() == Fault::ZeroDivisor ? eq(element, 0) : element < 0) && 0 < product(beside);
  }

  TensorInfo infer(TypeContext& ctx) const {
    if (role != "divisor" && role != "exponent")
      throw ctx.error("the role is divisor or exponent, not {}", quote(role));
    if (!std::ranges::all_of(beside, [](const Expr& size) { return size->dtype == DType::I64; }))
      throw ctx.error("sizes must be i64, and {} are not", bracketed(beside));
    ctx.require_dtype(is_integer(ctx[0].dtype), 0, "an integer");
    return ctx[0];
  }

  void emit(loop::Builder& b, const Tensors& x, const Expr& out) const {
    Expr count = product(x[0].shape());
    Tensor elements = te::reshape(x[0], {count});
    b.parallel(count, count, [&](const Expr& i) {
      Expr element = b.let("element", te::inline_reads(elements({i})));
      // An index into one element: 0 passes, and 1 does not.
      Expr zero = checked(cast(DType::I64, refuses(element)), 1, runtime::status_of(fault()));
      b.store(out, i, element + cast(element->dtype, zero));
    });
  }
};

/// Whether `x` only repeats the elements of a constant, all of which pass.
bool is_known_to_pass(const IntegerCheck& check, const Value& x) {
  ir::Builder& builder = x.builder();
  const ir::OpCall* source = builder.definition(x.atom());
  if (ir::match<Broadcast>(source) || ir::match<Reshape>(source))
    return is_known_to_pass(check, {builder, source->args[0]});
  ir::Expr computed = builder.compute_now(x.atom());
  const auto* constant = computed.as<ir::Constant>();
  if (constant == nullptr) return false;
  std::set<int64_t> signs;  // Nothing else about an element matters.
  for (int64_t i = 0, count = constant->value.count(); i < count; ++i)
    signs.insert(std::clamp<int64_t>(read_integer(x.dtype(), constant->value.element(i)), -1, 1));
  return std::ranges::all_of(signs, [&](int64_t sign) { return is_false(check.refuses(sign)); });
}

Value apply_check(const IntegerCheck& check, const Value& x) {
  if (!is_integer(x.dtype()) || product(check.beside) == 0 || is_known_to_pass(check, x)) return x;
  std::optional<Exprs> elements = x.builder().contents(x.atom());
  if (!elements) return call(check, {x});
  // These are sizes, which must stay formulas. Even a plain zero waits, as its branch may never be taken.
  for (const Expr& element : *elements)
    x.builder().require_later({!check.refuses(element), error_of(check.fault()).what()});
  return x;
}

struct CheckedDivisor {
  static constexpr const char* name = "int.divisor";
  static void fields(auto&& /*f*/) {}

  static Value formula(const Values& x) { return checked_divisor(x[0], x[1]); }
};

}  // namespace

Value checked_divisor(const Value& dividend, const Value& divisor) {
  return apply_check({"divisor", dividend.shape()}, divisor);
}

Value checked_exponent(const Value& base, const Value& exponent) {
  return is_signed(exponent.dtype()) ? apply_check({"exponent", base.shape()}, exponent) : exponent;
}

FERRULE_OP(IntegerCheck, 1, 1);
FERRULE_COMPOSITE(CheckedDivisor, 2, 2);

}  // namespace ferrule::ops
