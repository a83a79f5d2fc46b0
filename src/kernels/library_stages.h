#pragma once

#include "ir/expr.h"
#include "te/operation.h"

namespace ferrule::te {

/// The call that a stage stands for. While its schedule leaves the stage alone, this is what is compiled.
struct LibraryCall {
  ir::OpCall call;   ///< Without an operator if the stage only copies.
  Tensors operands;  ///< One for each argument that is a variable.
  std::vector<ir::Require> conditions;
};

}  // namespace ferrule::te

namespace ferrule::kernels {

/// The results of a function of operators, as tensors that a user's schedule can work on. Each call becomes a
/// stage with that operator's formula, after one for each reduction inside it. An opaque one becomes a
/// script.
te::Tensors library_stages(const std::string& name, const ir::Function& function,
                           const te::Tensors& operands);

}  // namespace ferrule::kernels
