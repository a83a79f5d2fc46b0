#pragma once

#include "ir/node.h"

namespace ferrule::ir {

/// The arithmetic operation of this name, or the conversion to the dtype of this name, on operands that
/// came from a user. Throws if there is none, or if they do not fit it.
Dim apply_checked(std::string_view name, const Dims& operands);

/// An operand in a user's kernel. A number of the host language is *weak*: it takes its neighbours' dtype.
struct MixedOperand {
  Dim value;
  bool is_weak = false;
};

/// The dtype in which they meet: a float over an integer, and the wider of one kind. An index, or
/// a constant i64, is weak too.
DType common_dtype(const std::vector<MixedOperand>& operands);
/// Throws if a weak integer is out of range.
Dim convert(const MixedOperand& operand, DType dtype);
/// Like `apply_checked`, after converting the operands. Division and functions such as `exp` make integers
/// f32, and arithmetic makes bools i32.
Dim apply_mixed(std::string_view name, std::vector<MixedOperand> operands);

}  // namespace ferrule::ir
