#include "ir/text.h"
#include "ir/text/parse_expr.h"

namespace ferrule::ir {
namespace {

class DocumentParser {
 public:
  DocumentParser(std::string_view text, const std::string& file) : lexer_(text, file), parser_(lexer_) {
    lexer_.expect("ferrule");
    Token version = lexer_.peek();
    if (parser_.types.integer() != text_version) {
      throw lexer_.error(version,
                         fmt::format("this text has format version {}, but this Ferrule reads version {}",
                                     version.text, text_version));
    }
  }

  std::variant<Ref, Dim> document() {
    if (!lexer_.accept(":")) return Ref::make(module());
    constexpr std::array holdings = {"expression", "type", "pattern", "size"};
    if (!contains(holdings, lexer_.peek().text)) throw lexer_.unexpected(join(holdings, " or "));
    std::string holds = lexer_.take().text;
    free_variables();
    if (holds == "expression") return parser_.body("");
    std::variant<Ref, Dim> content;
    if (holds == "size") content = lexer_.accept("?") ? any_size() : parser_.types.scalars.expression();
    if (holds == "type") content = parser_.types.type();
    if (holds == "pattern") content = parser_.pattern();
    lexer_.expect(TokenKind::End, "the end of the text");
    return content;
  }

 private:
  void free_variables() {
    while (lexer_.at("free")) {
      // A size may be called `free` too, and then the line ends or an operator follows.
      Lexer ahead = lexer_;
      ahead.take();
      TokenKind next = ahead.peek().kind;
      if (next != TokenKind::Local && next != TokenKind::Word && next != TokenKind::Size) return;
      lexer_.take();
      next == TokenKind::Local ? parser_.free_variable() : void(parser_.types.scalars.size());
    }
  }

  template <node_handle Handle>
  void add(std::map<std::string, Handle>& definitions, const Token& name, Handle node) const {
    if (!definitions.emplace(name.text, std::move(node)).second)
      throw lexer_.error(name, fmt::format("{} is defined twice", quote(name.text)));
  }

  Module module() {
    Module module;
    std::optional<Token> uses_prelude;
    while (lexer_.peek().kind != TokenKind::End) {
      parser_.forget_names();
      free_variables();
      if (lexer_.accept("use")) {
        uses_prelude = lexer_.peek();
        lexer_.expect("prelude");
      } else if (lexer_.accept("type")) {
        Token name = parser_.types.name("a name such as Tree");
        add(module.types, name, parser_.types.definition(name));
      } else {
        bool fused = lexer_.at("fused");
        if (!lexer_.accept("fused") && !lexer_.accept("fn")) throw lexer_.unexpected("fn, type or use");
        Token name = lexer_.expect(TokenKind::Global, "a name such as @main");
        Expr function = parser_.function(name, fused);
        if (parser_.rename_global) name.text = parser_.rename_global(name.text);
        add(module.functions, name, function);
      }
    }
    if (uses_prelude) add_prelude(module, *uses_prelude);
    return module;
  }

  /// The module's own functions keep their names, so the prelude can grow without breaking a program.
  void add_prelude(Module& module, const Token& use) const {
    DocumentParser inner(prelude_text, "the prelude");
    inner.parser_.rename_global = [&](const std::string& name) {
      return module.functions.contains(name) ? "prelude." + name : name;
    };
    Module prelude = inner.module();
    module.functions.merge(prelude.functions);
    module.types.merge(prelude.types);
    if (!prelude.types.empty())
      throw lexer_.error(use, fmt::format("the prelude defines type {} too", prelude.types.begin()->first));
  }

  Lexer lexer_;
  ExprParser parser_;
};

}  // namespace

bool is_text_form(std::string_view content) {
  try {
    return Lexer(content.substr(0, 1 << 16), "").at("ferrule");
  } catch (const Error&) {
    return false;
  }
}

std::variant<Ref, Dim> parse_any(std::string_view text, const std::string& file) {
  return DocumentParser(text, file).document();
}

Module parse_text(std::string_view text, const std::string& file) {
  std::variant<Ref, Dim> content = parse_any(text, file);
  const Ref* node = std::get_if<Ref>(&content);
  if (node == nullptr || node->as<Module>() == nullptr)
    throw Error(ErrorKind::Format, "the text does not hold a module").at({file, ""});
  return node->get<Module>();
}

}  // namespace ferrule::ir
