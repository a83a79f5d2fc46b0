#include <charconv>
#include <utility>

#include "ir/op.h"
#include "ir/parse_scalar.h"
#include "ir/text.h"
#include "ir/values_op.h"
#include "support/overloaded.h"

namespace ferrule::ir {
namespace {

class TextParser {
 public:
  TextParser(std::string_view text, const std::string& file) : lexer_(text, file), scalars_(lexer_) {}

  Module module() {
    lexer_.expect("ferrule");
    Token version = lexer_.peek();
    if (integer() != text_version) {
      throw lexer_.error(version,
                         fmt::format("this text has format version {}, but this Ferrule reads version {}",
                                     version.text, text_version));
    }
    Module module;
    while (lexer_.peek().kind != TokenKind::End) {
      lexer_.expect("fn");
      Token name = lexer_.expect(TokenKind::Global, "a name such as @main");
      scalars_.forget_sizes();
      if (!module.functions.emplace(name.text, function(name, false)).second) {
        throw lexer_.error(name, fmt::format("function {} is defined twice", quote(name.text)));
      }
    }
    return module;
  }

 private:
  int64_t integer() { return scalars_.literal(DType::I64)->value; }

  DType dtype() {
    std::optional<DType> named = parse_dtype(lexer_.peek().text);
    if (!named) throw lexer_.unexpected("a dtype such as f32");
    lexer_.take();
    return *named;
  }

  Dims dims(bool of_any_dtype = false) {
    Dims sizes;
    lexer_.expect("[");
    scalars_.list("]", [&] {
      Token start = lexer_.peek();
      DType type = sizes.emplace_back(scalars_.expression())->dtype;
      if (type != DType::I64 && !of_any_dtype)
        throw lexer_.error(start, fmt::format("a size must be an i64, not {}", type));
    });
    return sizes;
  }

  Ints integers() {
    Ints values;
    lexer_.expect("[");
    scalars_.list("]", [&] { values.push_back(integer()); });
    return values;
  }

  /// `%name` or `%name: type`. It comes into scope with `define`.
  Expr declaration() {
    Token name = lexer_.expect(TokenKind::Local, "a variable such as %x");
    Type type = lexer_.accept(":") ? TensorInfo{dtype(), dims()}.type() : Type();
    return Expr::make(Var{name.text, type}, lexer_.origin(name));
  }

  void define(const Expr& var) { scope_[var.get<Var>().name] = var; }

  Expr function(const Token& start, bool fused) {
    if (++depth_ > ScalarParser::max_depth) throw lexer_.error(start, "functions are nested too deep");
    auto outer_scope = fused ? std::exchange(scope_, {}) : scope_;
    Function f{.fused = fused};
    lexer_.expect("(");
    scalars_.list(")", [&] { define(f.params.emplace_back(declaration())); });
    lexer_.expect("{");
    Let let;
    while (!lexer_.accept("return")) let.bindings.push_back(statement());
    Tuple results;
    scalars_.list("}", [&] {
      results.items.push_back(expression());
      if (!lexer_.accept("as")) return;
      f.result_names.resize(results.items.size());
      f.result_names.back() = lexer_.expect(TokenKind::String, "a name in quotes").text;
    });
    let.body = Expr::make(std::move(results));
    f.body = Expr::make(std::move(let));
    scope_ = std::move(outer_scope);
    --depth_;
    return Expr::make(std::move(f), lexer_.origin(start));
  }

  Binding statement() {
    Token start = lexer_.peek();
    if (lexer_.accept("require")) {
      lexer_.expect("(");
      Require check{scalars_.expression()};
      if (check.condition->dtype != DType::Bool) throw lexer_.error(start, "require takes a condition");
      lexer_.expect(",");
      check.message = printable(lexer_.expect(TokenKind::String, "a message in quotes").text);
      lexer_.expect(")");
      return {{}, Expr::make(std::move(check), lexer_.origin(start))};
    }
    if (start.kind != TokenKind::Local) throw lexer_.unexpected("a variable, require or return");
    Expr var = declaration();
    lexer_.expect("=");
    Expr value = expression();
    define(var);
    return {var, value};
  }

  Exprs expressions_until(std::string_view closing) {
    Exprs items;
    scalars_.list(closing, [&] { items.push_back(expression()); });
    return items;
  }

  Expr expression() {
    Expr e = primary();
    while (lexer_.at("(") || lexer_.at("[")) {
      Token bracket = lexer_.take();
      if (bracket.text == "(") {
        e = Expr::make(Call{e, expressions_until(")")}, lexer_.origin(bracket));
      } else {
        e = Expr::make(Project{e, integer()}, lexer_.origin(bracket));
        lexer_.expect("]");
      }
    }
    return e;
  }

  Expr primary() {
    if (lexer_.accept("(")) return Expr::make(Tuple{expressions_until(")")});
    Token start = lexer_.peek();
    if (start.kind == TokenKind::Word && parse_dtype(start.text)) return constant();
    if (start.kind != TokenKind::Word && start.kind != TokenKind::Local && start.kind != TokenKind::Global)
      throw lexer_.unexpected("an expression");
    lexer_.take();
    if (start.kind == TokenKind::Global) return Expr::make(Global{start.text}, lexer_.origin(start));
    if (start.kind == TokenKind::Word)
      return start.text == "fn" || start.text == "fused" ? function(start, start.text == "fused")
                                                         : op_call(start);
    auto var = scope_.find(start.text);
    if (var == scope_.end())
      throw lexer_.error(start, fmt::format("variable {} is not defined", quote(start.text)));
    return var->second;
  }

  Expr constant() {
    Token start = lexer_.peek();
    DType type = dtype();
    Ints shape = integers();
    std::optional<int64_t> size = runtime::dense_bytes(type, shape);
    auto wrong_size = [&] {
      return lexer_.error(start, fmt::format("the contents do not fill {}{}", type, bracketed(shape)));
    };
    lexer_.expect("{");
    if (lexer_.at("."))
      throw lexer_.error(start, "this constant's contents were left out when the text was printed");
    if (lexer_.peek().kind != TokenKind::String) {
      Dims elements;
      scalars_.list("}", [&] { elements.push_back(scalars_.literal(type)); });
      if (size != std::ssize(elements) * byte_size(type)) throw wrong_size();
      return make_constant(type, shape, elements);
    }
    Token hex = lexer_.take();
    lexer_.expect("}");
    if (!size || 2 * *size != std::ssize(hex.text)) throw wrong_size();
    runtime::Tensor value = runtime::Tensor::empty(type, shape);
    for (int64_t i = 0; i < *size; ++i) {
      const char* digits = &hex.text[2 * i];
      if (std::from_chars(digits, digits + 2, static_cast<uint8_t*>(value.data)[i], 16).ptr != digits + 2) {
        throw lexer_.error(hex, "a constant's bytes must be hexadecimal digits");
      }
    }
    return make_constant(std::move(value));
  }

  Expr op_call(const Token& name) {
    const OpDef* op = find_op(name.text);
    if (op == nullptr) throw lexer_.error(name, fmt::format("there is no operator {}", quote(name.text)));
    OpCall call{op, op->defaults};
    lexer_.expect("(");
    scalars_.list(")", [&] {
      Lexer ahead = lexer_;
      if (ahead.take().kind != TokenKind::Word || !ahead.at("=")) return call.args.push_back(expression());
      Token attribute = lexer_.take();
      auto known = std::ranges::find(op->attr_names, attribute.text);
      if (known == op->attr_names.end()) {
        throw lexer_.error(attribute, fmt::format("{} has no attribute {}; it has {}", op->name,
                                                  quote(attribute.text), bracketed(op->attr_names)));
      }
      lexer_.take();
      read_attr(*op, call.attrs[known - op->attr_names.begin()]);
    });
    return Expr::make(std::move(call), lexer_.origin(name));
  }

  /// The default value says what to expect.
  void read_attr(const OpDef& op, Attr& attr) {
    std::visit(Overloaded{[&](bool& value) { value = is_true(scalars_.literal(DType::Bool)); },
                          [&](int64_t& value) { value = integer(); },
                          [&](std::string& value) {
                            value = lexer_.expect(TokenKind::String, "text in quotes").text;
                          },
                          [&](DType& value) { value = dtype(); }, [&](Ints& value) { value = integers(); },
                          [&](Dims& value) { value = dims(op.name == Values::name); }},
               attr);
  }

  Lexer lexer_;
  ScalarParser scalars_;
  std::unordered_map<std::string, Expr> scope_;
  int depth_ = 0;
};

}  // namespace

bool is_text_form(std::string_view content) {
  try {
    return Lexer(content.substr(0, 1 << 16), "").at("ferrule");
  } catch (const Error&) {
    return false;
  }
}

Module parse_text(std::string_view text, const std::string& file) { return TextParser(text, file).module(); }

}  // namespace ferrule::ir
