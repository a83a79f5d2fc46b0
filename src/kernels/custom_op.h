#pragma once

#include "kernels/scheduled_graph.h"

namespace ferrule::kernels {

/// What a user's function makes of placeholders for the operands.
using TraceOperator = std::function<te::Schedule(const te::Tensors& operands, const ir::Attrs&)>;

/// A composite whose results are the outputs of the schedule that `trace` gives. That is called once for each
/// combination of dtypes, shapes and attributes.
ir::OpDef describe_custom_op(ir::OpDef signature, TraceOperator trace);

}  // namespace ferrule::kernels
