#pragma once

// Quantising a model from samples of its inputs, within a tolerance.
//
// Each layer gets 8 bits, 16 bits or floats. What each would add to the error of the outputs is measured
// alone, and those errors are taken to add in squares. That gives a plan, which is compiled and checked on
// other samples, and then made bolder or more careful.

#include "driver/int8/observer.h"

namespace ferrule::driver::int8 {

inline constexpr double default_tolerance = 2e-2;

struct Request {
  Calibration calibration;
  double tolerance;
  Target target;
  /// It gives a model that runs on this machine. Only if that is the target's own code is it timed.
  Compile compile;
  bool runs_target;
  ir::Evaluator evaluate;
  emit::Progress progress;
};

struct Quantized {
  ir::Module module;  ///< Normalised.
  std::string report;
};

/// For a normalised module.
Quantized quantize(const ir::Module& module, const Request& request);

}  // namespace ferrule::driver::int8
