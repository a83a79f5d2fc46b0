#pragma once

// A copy of the model shows each stage's input to the compiler, which may hand back another. It does so by
// calling a registered function, and so reaches into loops and branches.

#include "driver/int8/formats.h"
#include "driver/int8/samples.h"
#include "emit/progress.h"

namespace ferrule::driver::int8 {

/// For a module that need not be normalised.
using Compile = std::function<SharedExecutor(const ir::Module&)>;

struct Findings {
  std::vector<Calibrated> stages;
  std::vector<Sample> hardest;  ///< The few samples whose outputs rounding moves the most, the worst first.
};

/// Gathers each stage's statistics and chooses its 8-bit levels. Then it disturbs one stage at a time as
/// those would, to see how far the outputs move.
Findings calibrate(const ir::Module& module, const std::vector<Stage>& stages,
                   const std::vector<Sample>& samples, const Compile& compile,
                   const emit::Progress& progress);

/// That of the worst output, in the L2 norm. It is large but finite for a wrong shape or a NaN.
double relative_error(const runtime::Value& got, const runtime::Value& want);

}  // namespace ferrule::driver::int8
