#include "ir/text/parse_expr.h"

#include "support/stack.h"

namespace ferrule::ir {

// ---- Variables ----

void ExprParser::forget_names() {
  types.forget_names();
  close_scope(0);
  last_declared_.clear();
  aliases_.clear();
}

void ExprParser::define(const Pattern& pattern) {
  for (const Expr& var : variables_of(pattern))
    in_scope_[defined_.emplace_back(var.get<Var>().name)].push_back(var);
}

void ExprParser::close_scope(size_t depth) {
  for (; defined_.size() > depth; defined_.pop_back()) in_scope_[defined_.back()].pop_back();
}

Expr ExprParser::variable() {
  bool ignores_scope = lexer_.accept("^");
  Token name = lexer_.expect(TokenKind::Local, "a variable such as %x");
  const Exprs& visible = in_scope_[name.text];
  Expr var = ignores_scope ? last_declared_[name.text] : visible.empty() ? Expr() : visible.back();
  if (!var) throw lexer_.error(name, fmt::format("variable {} is not defined", quote(name.text)));
  return var;
}

/// It comes into scope with `define`.
Expr ExprParser::declaration() {
  if (lexer_.at("^")) return variable();
  Token name = lexer_.expect(TokenKind::Local, "a variable such as %x");
  Type type = lexer_.accept(":") ? types.type() : Type();
  return last_declared_[name.text] = Expr::make(Var{name.text, type}, lexer_.origin(name));
}

void ExprParser::free_variable() { define(declaration()); }

Pattern ExprParser::pattern() {
  require_stack();
  Origin origin = lexer_.origin(lexer_.peek());
  Patterns parts;
  auto read_parts = [&] { lexer_.list(")", [&] { parts.push_back(pattern()); }); };
  if (lexer_.accept("_")) return Pattern::make(WildcardPattern{}, origin);
  if (lexer_.accept("(")) {
    read_parts();
    return Pattern::make(TuplePattern{std::move(parts)}, origin);
  }
  if (lexer_.at("^") || lexer_.peek().kind == TokenKind::Local) return declaration();
  Token name = types.name("a pattern");
  if (lexer_.accept("(")) read_parts();
  return Pattern::make(ConstructorPattern{name.text, std::move(parts)}, origin);
}

// ---- Blocks ----

/// A pattern reads like an expression until the `=` after it, or a `:` in it.
bool ExprParser::at_binding() const {
  Lexer ahead = lexer_;
  for (int64_t depth = 0;;) {
    bool is_name = ahead.peek().kind == TokenKind::Name ||
                   (ahead.peek().kind == TokenKind::Word && is_capitalised(ahead.peek().text));
    if (ahead.at(":")) return true;
    if (ahead.accept("^") || (depth > 0 && ahead.accept(","))) continue;
    if (ahead.accept("(")) {
      ++depth;
    } else if (depth > 0 && ahead.accept(")")) {
      --depth;
    } else if (is_name || ahead.at("_") || ahead.peek().kind == TokenKind::Local) {
      ahead.take();
      if (is_name && ahead.continues_with("(")) continue;
    } else {
      return false;
    }
    if (depth == 0) return ahead.at("=") || ahead.at(":");
  }
}

Binding ExprParser::binding() {
  Pattern target = pattern();
  lexer_.expect("=");
  bool may_recurse = target.as<Var>() != nullptr && (lexer_.at("fn") || lexer_.at("fused"));
  if (may_recurse) define(target);
  Expr value = expression();
  if (!may_recurse) define(target);
  return {target, value};
}

Let ExprParser::statements(std::string_view closing, bool may_return) {
  auto at_end = [&] { return closing.empty() ? lexer_.peek().kind == TokenKind::End : lexer_.at(closing); };
  size_t outer = defined_.size();
  Let let;
  while (!let.body) {
    Token start = lexer_.peek();
    if (lexer_.at("return") && !may_return)
      throw lexer_.error(start, "only a function's last line may return; a branch gives its last expression");
    if (Lexer ahead = lexer_; start.kind == TokenKind::Alias && (ahead.take(), ahead.at("="))) {
      lexer_.take();
      lexer_.take();
      Expr named = expression();
      aliases_[start.text] = named;
    } else if (at_binding()) {
      let.bindings.push_back(binding());
    } else {
      bool is_last = lexer_.accept("return");
      Expr first = expression();
      if (lexer_.at(",")) {
        Tuple several{{first}};
        while (lexer_.accept(",") && !at_end()) several.items.push_back(expression());
        let.body = Expr::make(std::move(several), lexer_.origin(start));
      } else if (is_last || at_end()) {
        let.body = first;
      } else {
        let.bindings.push_back({{}, first});
      }
    }
  }
  if (!at_end()) throw lexer_.unexpected(closing.empty() ? "the end of the text" : quote(closing));
  lexer_.take();
  close_scope(outer);
  return let;
}

Expr ExprParser::body(std::string_view closing, bool may_return) {
  Origin origin = lexer_.origin(lexer_.peek());
  Let let = statements(closing, may_return);
  return let.bindings.empty() ? let.body : Expr::make(std::move(let), origin);
}

Expr ExprParser::block() {
  lexer_.expect("{");
  return body("}");
}

Expr ExprParser::function(const Token& start, bool fused) {
  size_t outer = defined_.size();
  Function f{.fused = fused};
  types.parameters(f.type_params);
  lexer_.expect("(");
  lexer_.list(")", [&] { define(f.params.emplace_back(declaration())); });
  if (lexer_.accept("->")) f.result_type = types.type();
  if (lexer_.accept("where")) {
    lexer_.expect("(");
    lexer_.list(")", [&] { f.constraints.push_back(types.type()); });
  }
  for (bool more = lexer_.accept("as"); more; more = lexer_.accept(","))
    f.result_names.push_back(lexer_.expect(TokenKind::String, "a name in quotes").text);
  lexer_.expect("{");
  f.body = body("}", /*may_return=*/true);
  close_scope(outer);
  return Expr::make(std::move(f), lexer_.origin(start));
}

// ---- Expressions ----

Exprs ExprParser::expressions_until(std::string_view closing) {
  Exprs items;
  lexer_.list(closing, [&] { items.push_back(expression()); });
  return items;
}

Expr ExprParser::expression() {
  Token start = lexer_.peek();
  try {
    require_stack();
  } catch (const Error& error) {
    throw lexer_.error(start, error.what());
  }
  Expr e = primary();
  while (lexer_.continues_with("(") || lexer_.continues_with("[")) {
    if (lexer_.take().text == "(") {
      e = Expr::make(Call{e, expressions_until(")")}, lexer_.origin(start));
    } else {
      e = Expr::make(Project{e, types.integer()}, lexer_.origin(start));
      lexer_.expect("]");
    }
  }
  return e;
}

Expr ExprParser::parenthesised(const Origin& origin) {
  if (lexer_.accept(")")) return Expr::make(Tuple{}, origin);
  Expr first = expression();
  if (lexer_.accept(")")) return first;
  if (!lexer_.accept(",")) throw lexer_.unexpected(R"x("," or ")")x");
  return Expr::make(Tuple{concat({first}, expressions_until(")"))}, origin);
}

Expr ExprParser::primary() {
  Token start = lexer_.peek();
  Origin origin = lexer_.origin(start);
  if (lexer_.accept("(")) return parenthesised(origin);
  if (lexer_.accept("[")) return Expr::make(Array{expressions_until("]")}, origin);
  if (lexer_.at("^") || start.kind == TokenKind::Local) return variable();
  if (types.at_number()) return Expr::make(Number{types.number()}, origin);
  if (types.at_name()) {
    lexer_.take();
    bool has_fields = lexer_.continues_with("(") && lexer_.accept("(");
    return Expr::make(Construct{start.text, has_fields ? expressions_until(")") : Exprs()}, origin);
  }
  switch (start.kind) {
    case TokenKind::Word: return parse_dtype(start.text) ? constant() : keyword(lexer_.take());
    case TokenKind::Global:
      lexer_.take();
      return Expr::make(Global{rename_global ? rename_global(start.text) : start.text}, origin);
    case TokenKind::Alias:
      if (Expr named = aliases_[lexer_.take().text]) return named;
      throw lexer_.error(start, fmt::format("&{} is not defined", printable(start.text)));
    default: throw lexer_.unexpected("an expression");
  }
}

Expr ExprParser::keyword(const Token& word) {
  auto node = [&](auto fields) { return Expr::make(std::move(fields), lexer_.origin(word)); };
  const std::string& name = word.text;
  if (name == "fn" || name == "fused") return function(word, name == "fused");
  if (name == "if") return branch(word);
  if (name == "match") return match(word);
  if (name == "shape") return node(Shape{types.dims()});
  if (name == "let") {
    lexer_.expect("{");
    return node(statements("}", false));
  }
  if (!contains(std::array{"ref", "read", "write", "narrow", "extern", "require"}, name))
    return op_call(word);

  auto text = [&] { return lexer_.expect(TokenKind::String, "text in quotes").text; };
  auto then = [&](auto read) { return lexer_.expect(","), read(); };
  auto type = [&] { return types.type(); };
  lexer_.expect("(");
  Expr e;
  if (name == "ref") e = node(RefNew{expression()});
  if (name == "read") e = node(RefRead{expression()});
  if (name == "write") e = node(RefWrite{expression(), then([&] { return expression(); })});
  if (name == "narrow") e = node(Narrow{expression(), then(type)});
  if (name == "extern") e = node(Extern{text(), then(type)});
  if (name == "require") e = node(Require{types.scalars.expression(), then(text)});
  lexer_.expect(")");
  return e;
}

Expr ExprParser::branch(const Token& start) {
  If node{expression(), block()};
  lexer_.expect("else");
  node.else_branch = lexer_.at("if") ? expression() : block();
  return Expr::make(std::move(node), lexer_.origin(start));
}

Expr ExprParser::match(const Token& start) {
  bool partial = lexer_.accept("?");
  Match node{expression(), {}, partial};
  lexer_.expect("{");
  while (!lexer_.accept("}")) {
    size_t outer = defined_.size();
    Pattern fits = pattern();
    define(fits);
    lexer_.expect("=>");
    node.clauses.push_back({fits, lexer_.at("{") ? block() : expression()});
    close_scope(outer);
    lexer_.accept(",");
  }
  return Expr::make(std::move(node), lexer_.origin(start));
}

Expr ExprParser::constant() {
  Token start = lexer_.peek();
  DType type = types.dtype();
  Ints shape = types.integers();
  auto wrong_size = [&] {
    return lexer_.error(start, fmt::format("the contents do not fill {}{}", type, bracketed(shape)));
  };
  lexer_.expect("{");
  if (lexer_.at("..."))
    throw lexer_.error(start, "this constant's contents were left out when the text was printed");
  if (lexer_.peek().kind != TokenKind::String) {
    Dims elements;
    lexer_.list("}", [&] { elements.push_back(types.scalars.literal(type)); });
    if (runtime::dense_bytes(type, shape) != std::ssize(elements) * byte_size(type)) throw wrong_size();
    return make_constant(type, shape, elements);
  }
  std::optional<runtime::Tensor> value = tensor_from_hex(type, shape, lexer_.take().text);
  if (!value) throw wrong_size().hint("each byte is two hexadecimal digits");
  lexer_.expect("}");
  return make_constant(std::move(*value));
}

Expr ExprParser::op_call(const Token& name) {
  const OpDef* op = find_op(name.text);
  if (op == nullptr) throw lexer_.error(name, fmt::format("there is no operator {}", quote(name.text)));
  OpCall call{op, op->defaults()};
  lexer_.expect("(");
  lexer_.list(")", [&] {
    if (Lexer ahead = lexer_; ahead.take().kind != TokenKind::Word || !ahead.at("="))
      return call.args.push_back(expression());
    Token attribute = lexer_.take();
    lexer_.take();
    size_t position = 0;
    try {
      position = op->attr_position(attribute.text);
    } catch (const Error& error) {
      throw lexer_.error(attribute, error.what());
    }
    call.attrs[position] = types.attr(*op, op->attrs[position]);
  });
  return Expr::make(std::move(call), lexer_.origin(name));
}

}  // namespace ferrule::ir
