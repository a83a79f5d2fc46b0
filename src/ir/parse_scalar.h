#pragma once

#include <unordered_map>

#include "ir/lexer.h"
#include "ir/node.h"

namespace ferrule::ir {

/// Reads what `arith::to_string` writes. Each new name becomes a symbolic size.
class ScalarParser {
 public:
  explicit ScalarParser(Lexer& lexer) : lexer_(lexer) {}

  Dim expression() { return binary(0); }
  /// A number, `true`, `false`, `inf` or `nan`, as a constant of `dtype`.
  Dim literal(DType dtype);
  void forget_sizes() { sizes_.clear(); }

  /// Parses `item` up to `closing`, with commas between.
  template <class Item>
  void list(std::string_view closing, Item item) {
    Token start = lexer_.peek();
    if (++depth_ > max_depth)
      throw lexer_.error(start, fmt::format("this is nested more than {} deep", max_depth));
    while (!lexer_.accept(closing)) {
      item();
      if (!lexer_.at(closing) && !lexer_.accept(",")) throw lexer_.unexpected("\",\" or " + quote(closing));
    }
    --depth_;
  }

  static constexpr int max_depth = 200;

 private:
  Dim binary(size_t level);
  Dim primary();
  Dim call(const Token& name);
  Dim checked_apply(const Token& at, arith::Op op, const Dims& operands) const;

  Lexer& lexer_;
  std::unordered_map<std::string, Dim> sizes_;
  int depth_ = 0;
};

}  // namespace ferrule::ir
