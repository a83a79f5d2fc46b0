#include "ir/text/parse_type.h"

#include "ir/values_op.h"
#include "support/overloaded.h"
#include "support/stack.h"

namespace ferrule::ir {

void TypeParser::forget_names() {
  scalars.forget_sizes();
  type_vars_.clear();
}

bool TypeParser::at_name() const {
  const Token& next = lexer_.peek();
  return next.kind == TokenKind::Name || (next.kind == TokenKind::Word && is_capitalised(next.text));
}

Token TypeParser::name(std::string_view what) {
  if (!at_name()) throw lexer_.unexpected(what);
  return lexer_.take();
}

DType TypeParser::dtype() {
  if (lexer_.accept("unknown")) return DType::Unknown;
  std::optional<DType> named = parse_dtype(lexer_.peek().text);
  if (!named || lexer_.peek().kind != TokenKind::Word) throw lexer_.unexpected("a dtype such as f32");
  lexer_.take();
  return *named;
}

Ints TypeParser::integers() {
  Ints values;
  lexer_.expect("[");
  lexer_.list("]", [&] { values.push_back(integer()); });
  return values;
}

Dims TypeParser::dims(bool of_any_dtype) {
  Dims sizes;
  lexer_.expect("[");
  lexer_.list("]", [&] {
    Token start = lexer_.peek();
    DType type = sizes.emplace_back(lexer_.accept("?") ? any_size() : scalars.expression())->dtype;
    if (type != DType::I64 && !of_any_dtype)
      throw lexer_.error(start, fmt::format("a size must be an i64, not {}", type));
  });
  return sizes;
}

bool TypeParser::at_number() const {
  TokenKind kind = lexer_.peek().kind;
  return kind == TokenKind::Integer || kind == TokenKind::Real ||
         std::ranges::any_of(std::array{"-", "true", "false", "inf", "nan"},
                             [this](const char* word) { return lexer_.at(word); });
}

Dim TypeParser::number() {
  if (lexer_.at("true") || lexer_.at("false")) return scalars.literal(DType::Bool);
  Lexer ahead = lexer_;
  ahead.accept("-");
  return scalars.literal(ahead.peek().kind == TokenKind::Integer ? DType::I64 : DType::F64);
}

Attr TypeParser::attr(const OpDef& op, const AttrSpec& spec) {
  if (spec.admits(Attr()) && lexer_.accept("none")) return {};
  return std::visit(
      Overloaded{
          [&](std::monostate) -> Attr { return any_attr(); },
          [&](bool) -> Attr { return is_true(scalars.literal(DType::Bool)); },
          [&](int64_t) -> Attr { return integer(); },
          [&](double) -> Attr { return as_real(scalars.literal(DType::F64)).value_or(0); },
          [&](const std::string&) -> Attr { return lexer_.expect(TokenKind::String, "text in quotes").text; },
          [&](DType) -> Attr { return dtype(); },
          [&](const Ints&) -> Attr { return lexer_.at("[") ? integers() : Ints{integer()}; },
          [&](const Dims&) -> Attr { return dims(op.name == Values::name); }},
      spec.example);
}

/// An attribute whose spelling tells its type.
Attr TypeParser::any_attr() {
  if (lexer_.accept("none")) return {};
  if (lexer_.accept("shape")) return dims(/*of_any_dtype=*/true);
  if (lexer_.at("[")) return integers();
  if (lexer_.peek().kind == TokenKind::String) return lexer_.take().text;
  if (!at_number()) return dtype();
  Dim value = number();
  if (value->dtype == DType::Bool) return is_true(value);
  return value->dtype == DType::I64 ? Attr(value->value) : Attr(as_real(value).value_or(0));
}

Type TypeParser::type_var(Kind usual) {
  Token name = lexer_.expect(TokenKind::TypeVar, "a type parameter such as 'a");
  std::optional<Kind> stated;
  if (lexer_.accept(":")) {
    stated = parse_kind(lexer_.peek().text);
    if (!stated) throw lexer_.unexpected("a kind: Type, Shape, ShapeVar, BaseType or Constraint");
    lexer_.take();
  }
  Type& var = type_vars_[name.text];
  if (!var) var = Type::make(TypeVar{name.text, stated.value_or(usual)}, lexer_.origin(name));
  if (Kind kind = var.get<TypeVar>().stands_for; stated.value_or(kind) != kind)
    throw lexer_.error(name, fmt::format("'{} is already of kind {}", printable(name.text), kind));
  return var;
}

void TypeParser::parameters(Types& types, Dims* sizes) {
  if (!lexer_.accept("<")) return;
  lexer_.list(">", [&] {
    if (sizes != nullptr && lexer_.peek().kind != TokenKind::TypeVar) return sizes->push_back(scalars.size());
    types.push_back(type_var(Kind::Type));
  });
}

Types TypeParser::constraints() {
  if (!lexer_.continues_with("where")) return {};
  lexer_.take();
  lexer_.expect("(");
  return types_until(")");
}

Types TypeParser::types_until(std::string_view closing) {
  Types items;
  lexer_.list(closing, [&] { items.push_back(type()); });
  return items;
}

ShapeType TypeParser::shape(Ref* variable) {
  Lexer ahead = lexer_;
  ahead.expect("[");
  Token first = ahead.take();
  bool has_variable =
      variable != nullptr && (first.kind == TokenKind::Local || first.kind == TokenKind::TypeVar ||
                              (first.kind == TokenKind::Symbol && first.text == "^"));
  bool is_open =
      (first.kind == TokenKind::Symbol && first.text == "...") || (first.text == "rank" && ahead.at("="));
  if (!has_variable && !is_open) {
    Dims sizes = dims();
    return {sizes, std::ssize(sizes)};
  }
  lexer_.take();
  ShapeType open;
  if (has_variable)
    *variable = first.kind == TokenKind::TypeVar ? Ref(type_var(Kind::Shape)) : Ref(variable_());
  if (!has_variable || lexer_.accept(",")) {
    if (!lexer_.accept("...")) {
      lexer_.expect("rank");
      lexer_.expect("=");
      open.rank = integer();
    }
  }
  lexer_.expect("]");
  return open;
}

Type TypeParser::tensor(TensorType tensor, const Token& start) {
  auto [dims, rank] = shape(&tensor.shape_var);
  tensor.dims = std::move(dims);
  tensor.rank = rank;
  if (lexer_.continues_with("on") && lexer_.accept("on"))
    tensor.device = lexer_.expect(TokenKind::String, "a device in quotes").text;
  return Type::make(std::move(tensor), lexer_.origin(start));
}

Type TypeParser::function(const Token& start) {
  FuncType function;
  parameters(function.type_params, &function.size_params);
  lexer_.expect("(");
  function.params = types_until(")");
  lexer_.expect("->");
  function.result = type();
  function.constraints = constraints();
  return Type::make(std::move(function), lexer_.origin(start));
}

Type TypeParser::relation(const Token& name) {
  TypeRelation relation{name.text};
  auto add_types = [&](auto... stops) {
    while (!(lexer_.at(stops) || ...)) {
      relation.args.push_back(type());
      if (!(lexer_.at(stops) || ...)) lexer_.expect(",");
    }
  };
  lexer_.expect("(");
  add_types("->");
  relation.inputs = std::ssize(relation.args);
  lexer_.take();
  add_types(";", ")");
  lexer_.accept(";");
  lexer_.list(")", [&] {
    bool is_quoted = lexer_.peek().kind == TokenKind::String;
    Token key = lexer_.expect(is_quoted ? TokenKind::String : TokenKind::Word, "an attribute");
    lexer_.expect("=");
    relation.attrs.push_back({key.text, any_attr()});
  });
  return Type::make(std::move(relation), lexer_.origin(name));
}

Type TypeParser::definition(const Token& start) {
  TypeDef definition;
  parameters(definition.type_params);
  lexer_.expect("{");
  lexer_.list("}", [&] {
    std::string constructor = name("a constructor such as Leaf").text;
    definition.constructors.push_back({constructor, lexer_.accept("(") ? types_until(")") : Types()});
  });
  return Type::make(std::move(definition), lexer_.origin(start));
}

Type TypeParser::type() {
  require_stack();
  Token start = lexer_.peek();
  Origin origin = lexer_.origin(start);
  if (lexer_.accept("_")) return {};
  if (at_number()) return Type(Expr::make(Number{number()}, origin));  // An operand of a relation.
  if (start.kind == TokenKind::TypeVar) {
    Lexer ahead = lexer_;
    ahead.take();
    Type var = type_var(ahead.continues_with("[") ? Kind::BaseType : Kind::Type);
    return lexer_.continues_with("[") ? tensor({.dtype_var = var}, start) : var;
  }
  if (lexer_.accept("(")) {
    if (lexer_.accept(")")) return Type::make(TupleType{}, origin);
    Type first = type();
    if (lexer_.accept(")")) return first;
    lexer_.expect(",");
    return Type::make(TupleType{concat({first}, types_until(")"))}, origin);
  }
  if (lexer_.accept("fn")) return function(start);
  if (lexer_.accept("type")) return definition(start);

  bool is_name = at_name();
  if (!is_name && start.kind != TokenKind::Word) throw lexer_.unexpected("a type");
  lexer_.take();
  if (lexer_.continues_with("(")) return relation(start);
  if (is_name) {
    bool has_args = lexer_.continues_with("[") && lexer_.accept("[");
    return Type::make(DataType{start.text, has_args ? types_until("]") : Types()}, origin);
  }
  if (start.text == "shape") return Type::make(shape(), origin);
  if (start.text == "array" || start.text == "ref") {
    lexer_.expect("[");
    Type inner = type();
    lexer_.expect("]");
    return start.text == "array" ? Type::make(ArrayType{inner}, origin) : Type::make(RefType{inner}, origin);
  }
  std::optional<DType> dtype = start.text == "tensor" ? DType::Unknown : parse_dtype(start.text);
  if (!dtype) throw lexer_.error(start, fmt::format("there is no type {}", quote(start.text)));
  return tensor({*dtype}, start);
}

}  // namespace ferrule::ir
