#pragma once

#include "driver/compare.h"
#include "driver/compile.h"

namespace ferrule::tools {

struct Divergence {
  Origin origin;
  std::string operation;
  driver::Comparison comparison;
};

/// Where the error in an optimised model's results arises, on `arguments` that its signature has bound. The
/// model is cut short at one place after another, optimised as usual so that what comes before the cut is
/// still fused, and compared with the debug executor. A loop or branch counts as one step. Nothing if the
/// whole model agrees.
std::optional<Divergence> find_divergence(const import::Source& source, const driver::CompileOptions& options,
                                          const std::vector<runtime::Value>& arguments,
                                          std::optional<double> tolerance);

}  // namespace ferrule::tools
