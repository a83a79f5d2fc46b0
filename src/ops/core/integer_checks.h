#pragma once

// The language's own integer operators give some value for any operands. ONNX Runtime, TensorFlow and PyTorch
// refuse a divisor of zero, so their importers pass it through one of these first.

#include "ops/compose.h"

namespace ferrule::ops {

/// `divisor` itself. The run fails if it holds an integer zero, unless `dividend` is empty. No work is added
/// for floats, or where the elements are known while compiling. This is the operator `int.divisor`.
Value checked_divisor(const Value& dividend, const Value& divisor);

/// The same for a negative integer in `exponent`.
Value checked_exponent(const Value& base, const Value& exponent);

}  // namespace ferrule::ops
