#include "ir/parse_scalar.h"

#include <array>
#include <charconv>

#include "arith/print.h"
#include "support/lists.h"

namespace ferrule::ir {
namespace {

using arith::Op;

struct Infix {
  std::string_view symbol;
  Op op;
  size_t level;  ///< Higher binds tighter.
};
constexpr std::array<Infix, 10> infixes = {{
    {"||", Op::Or, 0},
    {"&&", Op::And, 1},
    {"==", Op::Eq, 2},
    {"<", Op::Lt, 2},
    {"<=", Op::Le, 2},
    {"+", Op::Add, 3},
    {"-", Op::Sub, 3},
    {"*", Op::Mul, 4},
    {"/", Op::FloorDiv, 4},
    {"%", Op::FloorMod, 4},
}};

template <class T>
bool parse_number(const std::string& text, T& value) {
  auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  return problem == std::errc() && end == text.data() + text.size();
}

}  // namespace

Dim ScalarParser::literal(DType dtype) {
  Token start = lexer_.peek();
  if (dtype == DType::Bool && (lexer_.at("true") || lexer_.at("false")))
    return arith::boolean(lexer_.take().text == "true");
  std::string text = lexer_.accept("-") ? "-" : "";
  text += lexer_.take().text;
  if (double value = 0; is_float(dtype) && parse_number(text, value)) return arith::real(dtype, value);
  if (uint64_t value = 0; dtype == DType::U64 && parse_number(text, value))
    return arith::integer(dtype, static_cast<int64_t>(value));
  if (int64_t value = 0; is_integer(dtype) && dtype != DType::U64 && parse_number(text, value)) {
    if (Dim constant = arith::integer(dtype, value); constant->value == value) return constant;
  }
  throw lexer_.error(start, fmt::format("{} is not a value of {}", quote(text.substr(0, 40)), dtype));
}

Dim ScalarParser::checked_apply(const Token& at, Op op, const Dims& operands) const {
  bool chooses = op == Op::Select || op == Op::If;
  DType dtype = operands.back()->dtype;
  bool fits = std::all_of(operands.begin() + (chooses ? 1 : 0), operands.end(),
                          [&](const Dim& x) { return x->dtype == dtype; });
  if (chooses) fits = fits && operands[0]->dtype == DType::Bool;
  if (op >= Op::Sqrt && op <= Op::Expm1) fits = fits && is_float(dtype);
  if (op == Op::FloorDiv || op == Op::FloorMod || (op >= Op::Not && op <= Op::Shr))
    fits = fits && !is_float(dtype);
  if (!fits) {
    throw lexer_.error(
        at, fmt::format("{} cannot take {}", name_of(op),
                        join(operands, " and ", [](const Dim& x) { return to_string(x->dtype); })));
  }
  return apply(op, operands);
}

Dim ScalarParser::binary(size_t level) {
  if (level > infixes.back().level) return primary();
  Dim left = binary(level + 1);
  for (int length = 0;; ++length) {
    const auto* infix = std::ranges::find_if(
        infixes, [&](const Infix& i) { return i.level == level && lexer_.at(i.symbol); });
    if (infix == infixes.end()) return left;
    Token symbol = lexer_.take();
    if (length > max_depth) throw lexer_.error(symbol, "this expression is too long");
    left = checked_apply(symbol, infix->op, {left, binary(level + 1)});
  }
}

Dim ScalarParser::call(const Token& name) {
  std::optional<DType> dtype = parse_dtype(name.text);
  Dims operands;
  list(")", [&] {
    // What follows a dtype is one of its literals, or an expression to convert.
    Lexer ahead = lexer_;
    ahead.accept("-");
    bool is_number = ahead.peek().kind == TokenKind::Integer || ahead.peek().kind == TokenKind::Real ||
                     ahead.at("inf") || ahead.at("nan");
    ahead.take();
    operands.push_back(dtype && is_number && ahead.at(")") ? literal(*dtype) : expression());
  });
  if (dtype && operands.size() == 1) return cast(*dtype, operands[0]);
  auto op = arith::op_named(name.text);
  if (!op || op->second != operands.size()) {
    throw lexer_.error(name,
                       fmt::format("there is no function {} of {} sizes", quote(name.text), operands.size()));
  }
  return checked_apply(name, op->first, operands);
}

Dim ScalarParser::primary() {
  if (lexer_.at("-") || lexer_.peek().kind == TokenKind::Integer) return literal(DType::I64);
  if (lexer_.at("true") || lexer_.at("false")) return literal(DType::Bool);
  if (Token open = lexer_.peek(); lexer_.accept("(")) {
    Dims inner;
    list(")", [&] { inner.push_back(expression()); });
    if (inner.size() != 1) throw lexer_.error(open, "parentheses hold one size");
    return inner[0];
  }
  if (lexer_.peek().kind != TokenKind::Word && lexer_.peek().kind != TokenKind::Size)
    throw lexer_.unexpected("a size");
  Token name = lexer_.take();
  if (name.kind == TokenKind::Word && lexer_.accept("(")) return call(name);
  auto [known, is_new] = sizes_.try_emplace(name.text);
  if (is_new) known->second = arith::size_var(name.text);
  return known->second;
}

}  // namespace ferrule::ir
