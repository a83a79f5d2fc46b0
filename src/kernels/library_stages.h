#pragma once

#include "ir/expr.h"
#include "te/operation.h"

namespace ferrule::te {

/// The call that a stage stands for. While its schedule leaves the stage alone, this is what is compiled.
struct LibraryCall {
  ir::OpCall call;   ///< Without an operator if the stage only copies.
  Tensors operands;  ///< One for each argument that is a variable.
  std::vector<ir::Require> conditions;
  std::string function;  ///< If set, it calls the function that is registered under this name.
};

}  // namespace ferrule::te

namespace ferrule::kernels {

/// The results of a function of operators, as tensors that a user's schedule can work on. Each call becomes a
/// stage with that operator's formula, after one for each reduction inside it. An opaque one becomes a
/// script.
te::Tensors library_stages(const std::string& name, const ir::Function& function,
                           const te::Tensors& operands);

/// A stage whose outputs, of the types of `results`, come from a registered function.
te::Tensors function_stage(const std::string& name, const std::string& function, const te::Tensors& operands,
                           const te::Tensors& results);

}  // namespace ferrule::kernels
