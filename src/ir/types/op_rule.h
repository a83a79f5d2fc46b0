#pragma once

#include "ir/op.h"

namespace ferrule::ir {

/// The type of a call whose operands have these types. An operand may also be a `Number`.
///
/// An operator's own rule sees only known dtypes and ranks, and this extends it to the rest. An unknown
/// dimension is a new symbol, forgotten again in the result. An unknown dtype or rank is tried at several
/// values, and the result keeps what they agree on. Operands that name a device must name the same one.
Type infer_op(const OpDef& op, const Attrs& attrs, const Types& operands);

}  // namespace ferrule::ir
