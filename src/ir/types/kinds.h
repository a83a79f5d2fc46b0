#pragma once

#include "ir/expr.h"

namespace ferrule::ir {

/// The kind of a type, after checking those of its parts: tuple items, array elements, the contents of
/// references, parameters, results and the arguments of relations are of kind Type, and constraints of kind
/// Constraint. A missing result passes. With a module, data types are checked against their definitions.
Kind check_kind(const Type& type, const Module* module = nullptr);

/// Throws unless `type` is of kind `wanted`. `role` says what it is, for the message.
void require_kind(const Type& type, Kind wanted, std::string_view role, const Module* module);

}  // namespace ferrule::ir
