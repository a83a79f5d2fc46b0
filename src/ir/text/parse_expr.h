#pragma once

#include "ir/text/parse_type.h"

namespace ferrule::ir {

/// Reads expressions and patterns, and resolves their variables.
class ExprParser {
 public:
  explicit ExprParser(Lexer& lexer) : types(lexer, [this] { return variable(); }), lexer_(lexer) {}

  Expr expression();
  Pattern pattern();
  /// What follows `fn` and any name.
  Expr function(const Token& start, bool fused = false);
  /// Statements and a result, up to `closing`, or if that is empty, up to the end of the text.
  Expr body(std::string_view closing, bool may_return = false);
  /// What follows `free`.
  void free_variable();

  /// Starts another definition.
  void forget_names();

  TypeParser types;
  /// If set, gives the name that a global is to have.
  std::function<std::string(const std::string&)> rename_global;

 private:
  Expr variable();
  Expr declaration();
  void define(const Pattern& pattern);
  void close_scope(size_t depth);

  bool at_binding() const;
  Binding binding();
  Let statements(std::string_view closing, bool may_return);
  Expr block();

  Exprs expressions_until(std::string_view closing);
  Expr primary();
  Expr parenthesised(const Origin& origin);
  Expr keyword(const Token& word);
  Expr branch(const Token& start);
  Expr match(const Token& start);
  Expr constant();
  Expr op_call(const Token& name);

  Lexer& lexer_;
  std::unordered_map<std::string, Exprs> in_scope_;  ///< The innermost is last.
  std::vector<std::string> defined_;
  std::unordered_map<std::string, Expr> last_declared_, aliases_;
};

}  // namespace ferrule::ir
