#pragma once

#include "import/node.h"

namespace ferrule::import::onnx {

/// Splits each element along the last axis into `count` digits, the least first.
Value split_digits(const Value& x, int64_t radix, int64_t count);

}  // namespace ferrule::import::onnx
