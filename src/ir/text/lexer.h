#pragma once

#include <string>
#include <string_view>

#include "support/error.h"

namespace ferrule::ir {

enum class TokenKind : uint8_t {
  End,
  Word,     ///< `matmul`, `f32`, `batch`
  Local,    ///< `%x`, `%"any text"`
  Global,   ///< `@main`
  Size,     ///< `$"any text"`
  TypeVar,  ///< `'a`
  Alias,    ///< `&0`
  Name,     ///< `!"any text"`, for a type, constructor or relation that is no capitalised word
  Integer,
  Real,
  String,
  Symbol,  ///< Punctuation and operators.
};

struct Token {
  TokenKind kind = TokenKind::End;
  std::string text;  ///< Without sigil, quotes or escapes.
  int64_t line = 1, column = 1;
};

/// Whether `name` can be written without quotes after a sigil.
bool is_plain_name(std::string_view name);

/// Whether `name` can be written bare as that of a type or a constructor.
bool is_capitalised(std::string_view name);

/// Splits text into tokens, skipping a byte order mark, white space and `#` comments.
class Lexer {
 public:
  Lexer(std::string_view text, std::string file);

  const Token& peek() const { return token_; }
  Token take();
  bool at(std::string_view text) const;
  /// The same, if that token is on the line where the last one ended.
  bool continues_with(std::string_view text) const { return at(text) && token_.line == last_line_; }
  /// Takes the next token if it is this word or symbol.
  bool accept(std::string_view text);
  void expect(std::string_view text);
  Token expect(TokenKind kind, std::string_view what);

  /// Parses `item` up to `closing`, with commas between.
  template <class Item>
  void list(std::string_view closing, Item item) {
    while (!accept(closing)) {
      item();
      if (!at(closing) && !accept(",")) throw unexpected("\",\" or " + quote(closing));
    }
  }

  Origin origin(const Token& token) const;
  Error error(const Token& token, std::string_view message) const;
  Error unexpected(std::string_view wanted) const;

 private:
  void advance();
  void skip_blanks();
  std::string_view take_while(bool (*belongs)(char));
  std::string take_string();

  std::string_view rest_;
  std::string file_;
  const char* line_start_;
  int64_t line_ = 1, last_line_ = 1;
  Token token_;
};

}  // namespace ferrule::ir
