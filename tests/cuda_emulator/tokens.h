#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace emulator {

/// Reads PTX as words, strings and single marks, without its comments. A word includes its dots.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) { next(); }

  /// Empty at the end of the text.
  std::string_view peek() const { return current_; }
  std::string_view next();
  /// Moves on if this token is next.
  bool take(std::string_view token);
  void expect(std::string_view token);

  bool at_number() const;
  /// An integer, or the bits of a float that is written in hexadecimal.
  uint64_t number();

  /// The text from the next token to the end of its statement, on one line.
  std::string statement() const;

 private:
  void skip_blanks();

  std::string_view current_, rest_;
};

}  // namespace emulator
