#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "ir/expr.h"

namespace ferrule::ir {

/// Gives each thing a name of its own, staying close to the one that it asks for.
class Names {
 public:
  /// What has no name gets one of `letters`, or when they run out, a number.
  explicit Names(std::string_view letters = "") : letters_(letters) {}
  const std::string& of(const void* thing, const std::string& wanted);

 private:
  std::string_view letters_;
  std::unordered_map<const void*, std::string> names_;
  std::unordered_set<std::string> taken_;
  int64_t next_ = 0;
};

/// After a sigil.
std::string spell(std::string_view name);
/// Of a type or a constructor.
std::string spell_capitalised(std::string_view name);

class TypePrinter {
 public:
  /// `variable` writes a use of a variable that holds a shape.
  explicit TypePrinter(std::function<std::string(const Expr&)> variable) : variable_(std::move(variable)) {}

  std::string type(const Type& type);
  std::string types(const Types& types);
  /// With parentheses if a `where` after it could be taken for its own.
  std::string result(const Type& type);
  /// `<...>` and ` where (...)`, or nothing for empty lists.
  std::string parameters(const Types& types, const Dims& sizes = {});
  std::string constraints(const Types& relations);
  /// What follows the name.
  std::string definition(const TypeDef& definition);

  std::string dim(const Dim& size);
  std::string dims(const Dims& sizes);
  std::string attr(const Attr& value);
  /// So that its spelling tells its type.
  std::string any_attr(const Attr& value);

 private:
  std::string type_var(const Type& var, Kind usual);
  std::string shape(const std::optional<Dims>& sizes, int64_t rank, const Ref& variable = {});
  std::string tensor(const TensorType& tensor);
  std::string relation(const TypeRelation& relation);

  std::function<std::string(const Expr&)> variable_;
  Names sizes_{"nmk"}, type_vars_{"abcdefghijklmnopqrstuvwxyz"};
  int64_t parts_ = 0;
  int depth_ = 0;
};

}  // namespace ferrule::ir
