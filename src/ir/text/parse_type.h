#pragma once

#include <functional>

#include "ir/op.h"
#include "ir/text/parse_scalar.h"

namespace ferrule::ir {

/// Reads types and attributes. Sizes and type parameters with one name are one, until `forget_names`.
class TypeParser {
 public:
  /// `variable` reads a use of a variable that holds a shape.
  TypeParser(Lexer& lexer, std::function<Expr()> variable)
      : scalars(lexer), lexer_(lexer), variable_(std::move(variable)) {}

  /// Null for `_`.
  Type type();
  /// The parameters in `<...>`, if that comes next, and the constraints after `where`.
  void parameters(Types& types, Dims* sizes = nullptr);
  Types constraints();
  /// What follows the name of a type's definition.
  Type definition(const Token& start);

  /// A capitalised word, or any name after `!`.
  bool at_name() const;
  Token name(std::string_view what);

  DType dtype();
  int64_t integer() { return scalars.literal(DType::I64)->value; }
  Ints integers();
  Dims dims(bool of_any_dtype = false);
  /// The spec says what to expect.
  Attr attr(const OpDef& op, const AttrSpec& spec);
  /// A bool, an integer or a float.
  Dim number();
  bool at_number() const;

  void forget_names();

  ScalarParser scalars;

 private:
  Types types_until(std::string_view closing);
  Type type_var(Kind usual);
  Type tensor(TensorType tensor, const Token& start);
  ShapeType shape(Ref* variable = nullptr);
  Type function(const Token& start);
  Type relation(const Token& name);
  Attr any_attr();

  Lexer& lexer_;
  std::function<Expr()> variable_;
  std::unordered_map<std::string, Type> type_vars_;
};

}  // namespace ferrule::ir
