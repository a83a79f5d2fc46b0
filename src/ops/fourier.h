#pragma once

#include "ops/compose.h"

namespace ferrule::ops {

struct Complex {
  Value re, im;  ///< `im` may be missing, for zeros.
};

/// The first `count` terms of the discrete Fourier transform along the last axis. The inverse is not scaled.
///
/// It is a product with a matrix of roots of unity. A long axis of fixed size is first split into factors, as
/// Cooley and Tukey do, so that the matrices stay small.
Complex fourier_transform(const Complex& x, const ir::Dim& count, bool is_inverse);

}  // namespace ferrule::ops
