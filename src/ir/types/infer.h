#pragma once

#include <unordered_set>

#include "ir/types/data_types.h"
#include "ir/walk.h"

namespace ferrule::ir {

/// What inference found out about flat code, by variable.
struct Typing {
  std::unordered_map<Expr, Type> types;
  /// For a variable bound to a generic function: what that function's type parameters stand for here.
  std::unordered_map<Expr, TypeSubstitution> instances;
  /// The closures that call themselves.
  std::unordered_set<Expr> recursive;
};

struct Definition {
  Expr function;  ///< Flat.
  Type type;
  bool is_recursive = false;

  /// Whether it calls operators on values of its type parameters, and so needs code for each use.
  bool needs_specialising() const { return !type.get<FuncType>().constraints.empty(); }
};

/// Infers the types of flat functions that call one another, given those of the others that they call.
/// Every function is generalised: what its operators ask of unknown types becomes its constraints.
void infer_group(const std::map<std::string, Definition*>& group,
                 const std::map<std::string, Definition>& definitions, const Module& module,
                 const DataTypes& data_types, Typing& typing);

/// The type of a flat block. A free variable has the type of its annotation.
Type infer_block(const Expr& block, const std::map<std::string, Definition>& definitions,
                 const Module& module, const DataTypes& data_types, Typing* typing = nullptr);

}  // namespace ferrule::ir
