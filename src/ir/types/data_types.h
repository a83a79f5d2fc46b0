#pragma once

#include <unordered_map>

#include "ir/expr.h"

namespace ferrule::ir {

/// The algebraic data types of a module, checked, and indexed by constructor.
class DataTypes {
 public:
  explicit DataTypes(const Module& module);

  struct Entry {
    std::string type_name;
    Type definition;
    size_t index = 0;

    const TypeDef& type() const { return definition.get<TypeDef>(); }
    const Types& params() const { return type().constructors[index].params; }
  };

  /// Throws if there is no such constructor, or if it does not have `fields` fields.
  const Entry& constructor(const std::string& name, size_t fields) const;

  /// A value that none of these well-typed patterns matches, as a pattern in the text form.
  std::optional<std::string> find_unmatched(const Patterns& patterns) const;

 private:
  using Row = Patterns;
  std::optional<std::vector<std::string>> find_unmatched(const std::vector<Row>& rows, size_t columns) const;

  std::unordered_map<std::string, Entry> constructors_;
};

}  // namespace ferrule::ir
