#include "arith/print.h"

#include <array>

#include "support/lists.h"
#include "support/text.h"

namespace ferrule::arith {
namespace {

struct Spelling {
  std::string_view name;
  size_t operands = 0;  ///< 0 for what `apply` does not build.
  std::string_view infix = {};
  int precedence = 0;
};

constexpr std::array<Spelling, static_cast<size_t>(Op::DotSquare) + 1> spellings = {{
    {"const"},
    {"var"},
    {"lanes"},
    {"add", 2, " + ", 4},
    {"mul", 2, " * ", 5},
    {"sub", 2, " - ", 4},
    {"neg", 1},
    {"abs", 1},
    {"div", 2},
    {"rem", 2},
    {"floordiv", 2, " / ", 5},
    {"floormod", 2, " % ", 5},
    {"min", 2},
    {"max", 2},
    {"fma", 3},
    {"sqrt", 1},
    {"floor", 1},
    {"ceil", 1},
    {"round", 1},
    {"exp", 1},
    {"log", 1},
    {"tanh", 1},
    {"erf", 1},
    {"erfc", 1},
    {"lgamma", 1},
    {"pow", 2},
    {"atan2", 2},
    {"sin", 1},
    {"cos", 1},
    {"tan", 1},
    {"asin", 1},
    {"acos", 1},
    {"atan", 1},
    {"sinh", 1},
    {"cosh", 1},
    {"asinh", 1},
    {"acosh", 1},
    {"atanh", 1},
    {"log1p", 1},
    {"expm1", 1},
    {"eq", 2, " == ", 3},
    {"lt", 2, " < ", 3},
    {"le", 2, " <= ", 3},
    {"not", 1},
    {"and", 2, " && ", 2},
    {"or", 2, " || ", 1},
    {"xor", 2},
    {"shl", 2},
    {"shr", 2},
    {"select", 3},
    {"if", 3},
    {"cast"},
    {"bitcast"},
    {"checked"},
    {"read"},
    {"reduce"},
    {"reduce_lanes"},
    {"shuffle"},
    {"load"},
    {"translate"},
    {"dot"},
    {"dot_square"},
}};
static_assert(spellings.back().name == "dot_square");

struct ScalarPrinter {
  const std::function<std::string(const Expr&)>& name_var;

  std::string list(const Exprs& args) const {
    return join(args, ", ", [&](const Expr& arg) { return print(arg, 0); });
  }

  /// Parenthesised if it binds less tightly than `context`.
  std::string print(const Expr& e, int context) const {
    const Spelling& spelling = spellings[static_cast<size_t>(e->op)];
    switch (e->op) {
      case Op::Const:
        return e->dtype == DType::I64 || e->dtype == DType::Bool
                   ? literal(e)
                   : fmt::format("{}({})", e->dtype, literal(e));
      case Op::Var: return name_var(e);
      case Op::Lane: return fmt::format("lanes({})", e->lanes);
      case Op::Cast: return fmt::format("{}({})", e->dtype, list(e->args));
      case Op::Bitcast: return fmt::format("bitcast_{}({})", e->dtype, list(e->args));
      case Op::Load: return fmt::format("{}[{}]", print(e->args[0], 0), print(e->args[1], 0));
      case Op::Reduce:
      case Op::ReduceLanes:
        return fmt::format("{}_{}({})", spelling.name, name_of(static_cast<Op>(e->value)), list(e->args));
      default: break;
    }
    if (spelling.infix.empty()) return fmt::format("{}({})", spelling.name, list(e->args));
    std::string text = print(e->args[0], spelling.precedence);
    for (const Expr& arg : sublist(e->args, 1, std::ssize(e->args))) {
      bool subtracts = e->op == Op::Add && is_index(e) &&
                       as_int(arg->op == Op::Mul ? arg->args.back() : arg) < std::optional(0) &&
                       is_const(arg->op == Op::Mul ? arg->args.back() : arg);
      text += subtracts ? " - " : spelling.infix;
      text += print(subtracts ? -arg : arg, spelling.precedence + 1);
    }
    return spelling.precedence < context ? "(" + text + ")" : text;
  }
};

}  // namespace

std::string_view name_of(Op op) { return spellings[static_cast<size_t>(op)].name; }

std::optional<std::pair<Op, size_t>> op_named(std::string_view name) {
  const auto* found = std::ranges::find(spellings, name, &Spelling::name);
  if (found == spellings.end() || found->operands == 0) return std::nullopt;
  return std::pair(static_cast<Op>(found - spellings.begin()), found->operands);
}

std::string literal(const Expr& constant) {
  if (constant->dtype == DType::Bool) return is_true(constant) ? "true" : "false";
  if (constant->dtype == DType::U64) return std::to_string(static_cast<uint64_t>(constant->value));
  if (!is_float(constant->dtype)) return std::to_string(constant->value);
  double value = as_real(constant).value_or(0);
  std::string text = fmt::format("{}", static_cast<float>(value));
  // The text is read as a double and then rounded, which in rare cases lands on a neighbour.
  if (real(constant->dtype, std::strtod(text.c_str(), nullptr)) != constant) text = fmt::format("{}", value);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

std::string to_string(const Expr& e, const std::function<std::string(const Expr&)>& name_var) {
  return ScalarPrinter{name_var}.print(e, 0);
}

std::string to_string(const Expr& e) {
  return to_string(e, [](const Expr& var) { return var->name; });
}

}  // namespace ferrule::arith
