#include "ir/text/parse_scalar.h"

#include <array>
#include <charconv>

#include "arith/print.h"
#include "ir/scalar.h"
#include "support/lists.h"

namespace ferrule::ir {
namespace {

using arith::Op;

struct Infix {
  std::string_view symbol;
  Op op;
  size_t level;  ///< Higher binds tighter.
  bool swaps = false;
};
constexpr std::array<Infix, 12> infixes = {{
    {"||", Op::Or, 0},
    {"&&", Op::And, 1},
    {"==", Op::Eq, 2},
    {"<", Op::Lt, 2},
    {"<=", Op::Le, 2},
    {">", Op::Lt, 2, true},
    {">=", Op::Le, 2, true},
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
  if (lexer_.peek().kind == TokenKind::String) throw lexer_.unexpected("a number");
  text += lexer_.take().text;
  if (double value = 0; is_float(dtype) && parse_number(text, value)) return arith::real(dtype, value);
  if (uint64_t value = 0; dtype == DType::U64 && parse_number(text, value))
    return arith::integer(dtype, static_cast<int64_t>(value));
  if (int64_t value = 0; is_integer(dtype) && dtype != DType::U64 && parse_number(text, value)) {
    if (Dim constant = arith::integer(dtype, value); constant->value == value) return constant;
  }
  throw lexer_.error(start, fmt::format("{} is not a value of {}", quote(text.substr(0, 40)), dtype));
}

Dim ScalarParser::apply_at(const Token& at, std::string_view name, const Dims& operands) const {
  try {
    return apply_checked(name, operands);
  } catch (const Error& error) {
    throw lexer_.error(at, error.what());
  }
}

Dim ScalarParser::binary(size_t level) {
  if (level > infixes.back().level) {
    if (++depth_ > max_depth)
      throw lexer_.error(lexer_.peek(), fmt::format("this size is nested more than {} deep", max_depth));
    Dim operand = primary();
    --depth_;
    return operand;
  }
  Dim left = binary(level + 1);
  while (true) {
    const auto* infix = std::ranges::find_if(
        infixes, [&](const Infix& i) { return i.level == level && lexer_.at(i.symbol); });
    if (infix == infixes.end()) return left;
    Token symbol = lexer_.take();
    Dim right = binary(level + 1);
    left = apply_at(symbol, name_of(infix->op), infix->swaps ? Dims{right, left} : Dims{left, right});
  }
}

Dim ScalarParser::call(const Token& name) {
  std::optional<DType> dtype = parse_dtype(name.text);
  Dims operands;
  lexer_.list(")", [&] {
    // What follows a dtype is one of its literals, or an expression to convert.
    Lexer ahead = lexer_;
    ahead.accept("-");
    bool is_number = ahead.peek().kind == TokenKind::Integer || ahead.peek().kind == TokenKind::Real ||
                     ahead.at("inf") || ahead.at("nan");
    ahead.take();
    operands.push_back(dtype && is_number && ahead.at(")") ? literal(*dtype) : expression());
  });
  return apply_at(name, name.text, operands);
}

Dim ScalarParser::primary() {
  if (lexer_.at("-") || lexer_.peek().kind == TokenKind::Integer) return literal(DType::I64);
  if (lexer_.at("true") || lexer_.at("false")) return literal(DType::Bool);
  if (Token open = lexer_.peek(); lexer_.accept("(")) {
    Dims inner;
    lexer_.list(")", [&] { inner.push_back(expression()); });
    if (inner.size() != 1) throw lexer_.error(open, "parentheses hold one size");
    return inner[0];
  }
  if (Lexer ahead = lexer_; ahead.take().kind != TokenKind::Word || !ahead.continues_with("(")) return size();
  Token name = lexer_.take();
  lexer_.take();
  return call(name);
}

Dim ScalarParser::size() {
  if (lexer_.peek().kind != TokenKind::Word && lexer_.peek().kind != TokenKind::Size)
    throw lexer_.unexpected("a size");
  Token name = lexer_.take();
  auto [known, is_new] = sizes_.try_emplace(name.text);
  if (is_new) known->second = arith::size_var(name.text);
  return known->second;
}

}  // namespace ferrule::ir
