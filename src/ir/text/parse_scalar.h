#pragma once

#include <unordered_map>

#include "ir/node.h"
#include "ir/text/lexer.h"

namespace ferrule::ir {

/// Reads what `arith::to_string` writes. Each new name becomes a symbolic size.
class ScalarParser {
 public:
  explicit ScalarParser(Lexer& lexer) : lexer_(lexer) {}

  Dim expression() { return binary(0); }
  /// A number, `true`, `false`, `inf` or `nan`, as a constant of `dtype`.
  Dim literal(DType dtype);
  void forget_sizes() { sizes_.clear(); }

  /// The size with the name that comes next.
  Dim size();

 private:
  static constexpr int max_depth = 200;

  Dim binary(size_t level);
  Dim primary();
  Dim call(const Token& name);
  Dim apply_at(const Token& at, std::string_view name, const Dims& operands) const;

  Lexer& lexer_;
  std::unordered_map<std::string, Dim> sizes_;
  int depth_ = 0;
};

}  // namespace ferrule::ir
