#include "ir/types/checker.h"

#include "ir/types/kinds.h"
#include "support/stack.h"

namespace ferrule::ir {

/// Tarjan's algorithm: a group of functions that call one another is inferred after all that it calls.
void TypeChecker::visit(const std::string& name, std::map<std::string, Visit>& open,
                        std::vector<std::string>& stack) {
  require_stack();
  module_.function(name);
  Flattened flat = flatten(module_.functions.at(name), /*is_open=*/false);
  Visit& self = open[name] = {{flat.block.get<Let>().bindings[0].value}, stack.size(), stack.size()};
  stack.push_back(name);
  for (const std::string& callee : flat.globals) {
    if (!module_.functions.contains(callee)) continue;  // Inference says where it is used.
    if (!definitions_.contains(callee) && !open.contains(callee)) visit(callee, open, stack);
    if (!open.contains(callee)) continue;
    self.lowest = std::min(self.lowest, open[callee].lowest);
    self.definition.is_recursive = true;
  }
  if (self.lowest < self.position) return;

  std::map<std::string, Definition*> group;
  size_t first = self.position;
  for (const std::string& member : std::span(stack).subspan(first)) group[member] = &open[member].definition;
  infer_group(group, definitions_, module_, data_types_, typing_);
  for (const auto& [member, definition] : group)
    definitions_[member] = open.extract(member).mapped().definition;
  stack.resize(first);
}

const Definition& TypeChecker::definition(const std::string& name) {
  std::map<std::string, Visit> open;
  std::vector<std::string> stack;
  if (!definitions_.contains(name)) visit(name, open, stack);
  return definitions_.at(name);
}

void TypeChecker::check_all() {
  for (const auto& [name, function] : module_.functions) definition(name);
}

void TypeChecker::assume(const std::string& name, const Type& type) {
  definitions_[name].type = type_of(Expr::make(Extern{name, type}));
}

Type TypeChecker::infer_open(const Flattened& flat, Typing* typing) {
  for (const std::string& name : flat.globals) {
    if (module_.functions.contains(name)) definition(name);
  }
  return infer_block(flat.block, definitions_, module_, data_types_, typing);
}

Type TypeChecker::type_of(const Expr& e) { return infer_open(flatten(e, /*is_open=*/true), nullptr); }

std::unordered_map<Expr, Type> TypeChecker::types_within(const Expr& e) {
  std::unordered_map<Expr, Expr> atoms;
  Typing typing;
  Type whole = infer_open(flatten(e, /*is_open=*/true, &atoms), &typing);
  std::unordered_map<Expr, Type> types = {{e, whole}};
  for (const auto& [source, atom] : atoms)
    types.emplace(source, typing.types.contains(atom) ? typing.types[atom] : type_of(atom));
  for (const Expr& var : free_variables(e).values) {
    if (typing.types.contains(var)) types.emplace(var, typing.types[var]);
  }
  return types;
}

}  // namespace ferrule::ir
