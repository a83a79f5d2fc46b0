#include "ir/text/lexer.h"

#include <algorithm>
#include <charconv>

namespace ferrule::ir {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_char(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

}  // namespace

bool is_plain_name(std::string_view name) { return !name.empty() && std::ranges::all_of(name, is_name_char); }

bool is_capitalised(std::string_view name) { return is_plain_name(name) && name[0] >= 'A' && name[0] <= 'Z'; }

Lexer::Lexer(std::string_view text, std::string file) : rest_(text), file_(std::move(file)) {
  if (rest_.starts_with("\xEF\xBB\xBF")) rest_.remove_prefix(3);
  line_start_ = rest_.data();
  advance();
}

Token Lexer::take() {
  Token taken = std::move(token_);
  advance();
  return taken;
}

bool Lexer::at(std::string_view text) const {
  return (token_.kind == TokenKind::Word || token_.kind == TokenKind::Symbol) && token_.text == text;
}

bool Lexer::accept(std::string_view text) {
  if (!at(text)) return false;
  advance();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) throw unexpected(quote(text));
}

Token Lexer::expect(TokenKind kind, std::string_view what) {
  if (token_.kind != kind) throw unexpected(what);
  return take();
}

Origin Lexer::origin(const Token& token) const {
  return {file_, fmt::format("line {}, column {}", token.line, token.column)};
}

Error Lexer::error(const Token& token, std::string_view message) const {
  return Error(ErrorKind::Format, "{}", message).at(origin(token));
}

Error Lexer::unexpected(std::string_view wanted) const {
  std::string found =
      token_.kind == TokenKind::End ? "the end of the text" : quote(token_.text.substr(0, 40));
  return error(token_, fmt::format("expected {}, but found {}", wanted, found));
}

void Lexer::skip_blanks() {
  while (!rest_.empty()) {
    if (rest_[0] == '#') {
      take_while([](char c) { return c != '\n' && c != '\r'; });
      continue;
    }
    if (rest_[0] == '\n' || (rest_[0] == '\r' && !rest_.starts_with("\r\n"))) {
      ++line_;
      line_start_ = rest_.data() + 1;
    } else if (rest_[0] != ' ' && rest_[0] != '\t' && rest_[0] != '\r') {
      return;
    }
    rest_.remove_prefix(1);
  }
}

std::string_view Lexer::take_while(bool (*belongs)(char)) {
  std::string_view taken = rest_.substr(0, std::ranges::find_if_not(rest_, belongs) - rest_.begin());
  rest_.remove_prefix(taken.size());
  return taken;
}

std::string Lexer::take_string() {
  std::string text;
  rest_.remove_prefix(1);
  while (true) {
    text += take_while([](char c) { return c != '"' && c != '\\' && c != '\n'; });
    if (rest_.empty() || rest_[0] == '\n') throw error(token_, "this string has no closing quote");
    if (rest_[0] == '"') break;
    uint8_t byte = 0;
    if (rest_.starts_with("\\\\") || rest_.starts_with("\\\"")) {
      text += rest_[1];
      rest_.remove_prefix(2);
    } else if (rest_.size() >= 4 && rest_[1] == 'x' &&
               std::from_chars(&rest_[2], &rest_[3] + 1, byte, 16).ptr == &rest_[3] + 1) {
      text += static_cast<char>(byte);
      rest_.remove_prefix(4);
    } else {
      throw error(token_, R"(a string's only escapes are \\, \" and \xNN)");
    }
  }
  rest_.remove_prefix(1);
  return text;
}

void Lexer::advance() {
  last_line_ = line_;
  skip_blanks();
  token_ = {TokenKind::End, "", line_, rest_.data() - line_start_ + 1};
  if (rest_.empty()) return;
  char first = rest_[0], second = rest_.size() > 1 ? rest_[1] : ' ';
  // In the order of their kinds.
  size_t sigil = std::string_view("%@$'&!").find(first);
  if (sigil != std::string_view::npos && (second == '"' || is_name_char(second))) {
    token_.kind = static_cast<TokenKind>(static_cast<size_t>(TokenKind::Local) + sigil);
    rest_.remove_prefix(1);
    token_.text = second == '"' ? take_string() : std::string(take_while(is_name_char));
  } else if (first == '"') {
    token_.kind = TokenKind::String;
    token_.text = take_string();
  } else if (is_digit(first)) {
    double value = 0;
    token_.text.assign(rest_.data(), std::from_chars(rest_.begin(), rest_.end(), value).ptr);
    token_.kind = std::ranges::all_of(token_.text, is_digit) ? TokenKind::Integer : TokenKind::Real;
    rest_.remove_prefix(token_.text.size());
  } else if (is_name_char(first)) {
    token_.kind = TokenKind::Word;
    token_.text = take_while(is_name_char);
    while (rest_.size() > 1 && rest_[0] == '.' && is_name_char(rest_[1])) {
      rest_.remove_prefix(1);
      token_.text += "." + std::string(take_while(is_name_char));
    }
  } else {
    token_.kind = TokenKind::Symbol;
    token_.text = first;
    for (std::string_view symbol : {"==", "<=", ">=", "&&", "||", "->", "=>", "..."}) {
      if (rest_.starts_with(symbol)) token_.text = symbol;
    }
    rest_.remove_prefix(token_.text.size());
  }
}

}  // namespace ferrule::ir
