#pragma once

#include "import/source.h"

namespace ferrule::import {

struct InputSpec {
  std::string name;
  DType dtype = DType::Unknown;
  std::optional<std::vector<DimSpec>> shape;  ///< Absent when even the rank is unknown.
  bool may_lack_rank = false;  ///< Otherwise that is an error, unless an override gives the shape.
};

/// The parameters for a model's inputs. Dimensions with the same name are the same size, so fixing one in
/// `overrides` fixes it in every input.
ir::Exprs declare_inputs(const std::vector<InputSpec>& inputs, const ShapeSpecs& overrides);

/// Adds a new entry point, which does the same for arguments of more precise types. Recursive calls still
/// go to the old one.
Imported with_params(Imported program, const ir::Exprs& params);

}  // namespace ferrule::import
