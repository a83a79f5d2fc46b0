#pragma once

#include "loop/stmt.h"
#include "target/target.h"

namespace ferrule::loop {

/// Leaves no 16-bit float in the kernel: they are stored as u16 and computed in f32, rounding after each
/// operation. The conversions are integer arithmetic, as LLVM would call helpers that the system libraries
/// lack. But a cast between one of them and f32 stays where the target has an instruction for it.
void lower_half_floats(Kernel& kernel, const Target& target);

/// Replaces the f32 functions by polynomials that vectorise, and `pow` with a simple exponent by
/// multiplications. On a GPU, which has no C library, it replaces those of f64 too. docs/architecture.md
/// gives the error bounds.
void expand_math(Kernel& kernel);

/// An index that wraps or is clamped, as after a reshape or a pad, is in a straight line for most vectors.
/// Those get a branch on which they are loaded whole.
void straighten_indices(Kernel& kernel);

/// Where the target lacks the matrix unit that it was tiled for, plain loops stand in. That is for tests.
void emulate_tiles(Kernel& kernel, const Target& target);

/// `exp(x)` for an `x` that is not positive. It is quicker, since it gives 0 for what a total of at least 1
/// would never notice.
Expr softmax_weight(const Expr& x);

/// Throws if a block of the kernel needs more threads or shared memory than the target has.
void require_fits(const Kernel& kernel, const Target& target);

/// Moves each division by an open size out of the loops that do not change it. LLVM leaves those where they
/// are, for fear of a divisor of 0, and a GPU has no instruction for them.
void hoist_divisions(Kernel& kernel);

}  // namespace ferrule::loop
