#pragma once

#include "ops/compose.h"

namespace ferrule::ops {

struct Complex {
  Value re, im;  ///< `im` may be missing, for zeros.
};

/// The first `count` terms of the discrete Fourier transform along the last axis. The inverse is not scaled.
///
/// A short axis meets a matrix of roots of unity, and a long one is split into factors until they are short.
/// An open length is padded to two factors near its square root, so its work grows as the length to the
/// power 1.5.
Complex fourier_transform(const Complex& x, const ir::Dim& count, bool is_inverse);

}  // namespace ferrule::ops
