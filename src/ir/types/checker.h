#pragma once

#include "ir/flatten.h"
#include "ir/types/infer.h"

namespace ferrule::ir {

/// The types of one module. Each function is inferred when it is first asked for. An error gives the place,
/// and for a clash both types.
class TypeChecker {
 public:
  explicit TypeChecker(Module module) : module_(std::move(module)), data_types_(module_) {}

  const Module& module() const { return module_; }
  const Typing& typing() const { return typing_; }

  const Definition& definition(const std::string& name);
  void check_all();

  /// Takes `type` for that of a function that is not written yet.
  void assume(const std::string& name, const Type& type);

  /// Of any expression, whose free variables have the types that they are annotated with.
  Type type_of(const Expr& e);
  /// The same for each variable and each step in it.
  std::unordered_map<Expr, Type> types_within(const Expr& e);

 private:
  struct Visit {
    Definition definition;
    size_t position = 0, lowest = 0;  ///< On the stack: its own, and the lowest that it can reach.
  };

  Type infer_open(const Flattened& flat, Typing* typing);
  void visit(const std::string& name, std::map<std::string, Visit>& open, std::vector<std::string>& stack);

  Module module_;
  DataTypes data_types_;
  std::map<std::string, Definition> definitions_;
  Typing typing_;
};

}  // namespace ferrule::ir
