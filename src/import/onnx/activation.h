#pragma once

#include "import/node.h"

namespace ferrule::import::onnx {

/// A function that recurrent and fused operators choose by name. Case does not matter.
struct Activation {
  std::string_view name;
  std::vector<double> parameters;  ///< Those that are left out have their defaults.

  /// The names of a function's parameters, with their defaults.
  static std::vector<std::pair<const char*, double>> parameters_of(std::string_view name);

  /// A 16-bit float goes through it in f32.
  Value operator()(const Value& x) const;
};

}  // namespace ferrule::import::onnx
