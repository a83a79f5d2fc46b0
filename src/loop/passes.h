#pragma once

#include "loop/stmt.h"

namespace ferrule::loop {

/// Leaves no 16-bit float in the kernel: they are stored as u16 and computed in f32, rounding after each
/// operation. The conversions are inline, as LLVM would call helpers that the system libraries lack.
void lower_half_floats(Kernel& kernel);

/// Replaces f32 `exp`, `log`, `tanh` and `erf` by polynomials that vectorise, and `pow` with a simple
/// exponent by multiplications. docs/architecture.md gives the error bounds.
void expand_math(Kernel& kernel);

}  // namespace ferrule::loop
