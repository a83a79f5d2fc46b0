#pragma once

#include "te/operation.h"

namespace ferrule::te {

/// A formula that sums the products of two tensors' elements, as `einsum` would.
struct Contraction {
  std::string equation;
  Tensors factors;
};

/// Only for f32 and f64, in which the library's products accumulate as a formula does.
std::optional<Contraction> as_contraction(const Formula& formula);

}  // namespace ferrule::te
