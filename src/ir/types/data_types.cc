#include "ir/types/data_types.h"

#include "arith/print.h"
#include "ir/text.h"
#include "ir/types/kinds.h"
#include "ir/walk.h"
#include "support/stack.h"

namespace ferrule::ir {
namespace {

/// Null for a pattern that matches anything.
const Patterns* parts_of(const Pattern& pattern) {
  if (const auto* tuple = pattern.as<TuplePattern>()) return &tuple->items;
  const auto* data = pattern.as<ConstructorPattern>();
  return data != nullptr ? &data->args : nullptr;
}

}  // namespace

DataTypes::DataTypes(const Module& module) {
  for (const auto& [name, definition] : module.types) {
    const auto& type = expect<TypeDef>(definition, "a type's definition");
    check_kind(definition, &module);
    if (Variables free = free_variables(definition); !free.types.empty() || !free.sizes.empty()) {
      throw Error(ErrorKind::Type, "type {} mentions {}, which is not one of its parameters", printable(name),
                  free.types.empty() ? to_string(free.sizes[0]) : to_string(free.types[0]))
          .at(definition.origin())
          .hint("write ? for a size that varies");
    }
    for (size_t i = 0; i < type.constructors.size(); ++i) {
      if (constructors_.emplace(type.constructors[i].name, Entry{name, definition, i}).second) continue;
      throw Error(ErrorKind::Value, "constructor {} is defined twice", quote(type.constructors[i].name))
          .at(definition.origin());
    }
  }
}

const DataTypes::Entry& DataTypes::constructor(const std::string& name, size_t fields) const {
  auto found = constructors_.find(name);
  if (found == constructors_.end()) throw Error(ErrorKind::Value, "there is no constructor {}", quote(name));
  if (size_t wanted = found->second.params().size(); wanted != fields)
    throw Error(ErrorKind::Type, "{} has {} fields, but was given {}", printable(name), wanted, fields);
  return found->second;
}

std::optional<std::string> DataTypes::find_unmatched(const Patterns& patterns) const {
  auto example = find_unmatched(map(patterns, [](const Pattern& pattern) { return Row{pattern}; }), 1);
  return example ? std::optional(example->front()) : std::nullopt;
}

/// Maranget's algorithm. Each row is a clause, and each column a part of the value still to be looked at.
std::optional<std::vector<std::string>> DataTypes::find_unmatched(const std::vector<Row>& rows,
                                                                  size_t columns) const {
  if (rows.empty()) return std::vector<std::string>(columns, "_");
  auto matches_anything = [](const Row& row) { return std::ranges::none_of(row, parts_of); };
  if (std::ranges::any_of(rows, matches_anything)) return std::nullopt;
  require_stack();

  // The forms that the first column's value can take. If no pattern tells them apart, one will do.
  std::vector<Constructor> forms = {{"_"}};
  for (const Row& row : rows) {
    if (const auto* tuple = row[0].as<TuplePattern>()) forms = {{"", Types(tuple->items.size())}};
    if (const auto* data = row[0].as<ConstructorPattern>())
      forms = constructors_.at(data->constructor).type().constructors;
  }
  for (const auto& [name, params] : forms) {
    auto arity = std::ssize(params);
    std::vector<Row> remaining;
    for (const Row& row : rows) {
      const auto* data = row[0].as<ConstructorPattern>();
      if (data != nullptr && data->constructor != name) continue;
      const Patterns* parts = parts_of(row[0]);
      remaining.push_back(concat(parts != nullptr ? *parts : Row(arity), sublist(row, 1, std::ssize(row))));
    }
    auto example = find_unmatched(remaining, columns - 1 + arity);
    if (!example) continue;
    std::string fields = arity > 0 || name.empty() ? "(" + join(sublist(*example, 0, arity)) + ")" : "";
    return concat({printable(name) + fields}, sublist(*example, arity, std::ssize(*example)));
  }
  return std::nullopt;
}

}  // namespace ferrule::ir
