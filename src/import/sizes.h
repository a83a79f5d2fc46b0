#pragma once

// Reading the small integer tensors that decide shapes.

#include "import/node.h"

namespace ferrule::import {

/// An expression whose integer arithmetic is restated in i64, where the algebra can follow it. Arithmetic on
/// sizes is taken not to overflow in a narrower dtype. An integer comes back as an i64.
Dim as_index(const Dim& e);

/// Each element of a small tensor, through `as_index`. Those that depend on data are left undefined.
/// Nothing if the tensor is not small.
std::optional<Dims> known_elements(const Value& x);

/// The same if none depends on data.
std::optional<Dims> all_elements(const Value& x);

enum class Sign : uint8_t { NonNegative, Any };

/// The elements of a small integer tensor. Those that depend on data are read at run time, and must then have
/// this sign.
Dims read_integers(const Value& x, Sign sign);

/// Fails the run with `message` unless every element of a bool tensor is true.
void require_all(const Value& condition, const std::string& message);

}  // namespace ferrule::import
