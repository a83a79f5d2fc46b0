#include "tokens.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "fault.h"

namespace emulator {
namespace {

bool is_blank(char c) { return std::isspace(static_cast<unsigned char>(c)) != 0; }
bool is_in_word(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '$' || c == '%' || c == '.';
}

/// The length of the text up to the end of `closing`, or of all of it.
size_t length_through(std::string_view text, std::string_view closing) {
  size_t at = text.find(closing, 1);
  return at == std::string_view::npos ? text.size() : at + closing.size();
}

size_t token_length(std::string_view text) {
  if (text.starts_with('"')) return length_through(text, "\"");
  size_t length = 0;
  while (length < text.size()) {
    if (text.substr(length).starts_with("::")) {
      length += 2;
    } else if (is_in_word(text[length])) {
      ++length;
    } else {
      break;
    }
  }
  return std::max<size_t>(length, 1);
}

}  // namespace

void Tokens::skip_blanks() {
  while (!rest_.empty()) {
    if (rest_.starts_with("//")) {
      rest_.remove_prefix(length_through(rest_, "\n"));
    } else if (rest_.starts_with("/*")) {
      rest_.remove_prefix(length_through(rest_, "*/"));
    } else if (is_blank(rest_[0])) {
      rest_.remove_prefix(1);
    } else {
      return;
    }
  }
}

std::string_view Tokens::next() {
  skip_blanks();
  std::string_view token = rest_.substr(0, token_length(rest_));
  rest_.remove_prefix(token.size());
  return std::exchange(current_, token);
}

bool Tokens::take(std::string_view token) {
  if (current_ != token) return false;
  next();
  return true;
}

void Tokens::expect(std::string_view token) {
  if (!take(token)) fail(Status::InvalidPtx, "expected \"{}\", and found \"{}\"", token, current_);
}

bool Tokens::at_number() const {
  return current_ == "-" || (!current_.empty() && current_[0] >= '0' && current_[0] <= '9');
}

uint64_t Tokens::number() {
  if (take("-")) return -number();
  std::string_view word = next(), digits = word;
  if (digits.ends_with('U')) digits.remove_suffix(1);
  int base = digits.starts_with('0') ? 8 : 10;
  if (base == 8 && digits.find_first_of("xXfFdD") == 1) {
    base = 16;
    digits.remove_prefix(2);
  }
  uint64_t value = 0;
  auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc() || end != digits.end())
    fail(Status::InvalidPtx, "expected an integer or a hexadecimal float, and found \"{}\"", word);
  return value;
}

std::string Tokens::statement() const {
  std::string line(current_);
  for (char c : rest_.substr(0, rest_.find(';'))) {
    if (!is_blank(c) || !line.ends_with(' ')) line += is_blank(c) ? ' ' : c;
  }
  return line;
}

}  // namespace emulator
