#pragma once

#include "driver/compile.h"
#include "driver/tuning_log.h"

namespace ferrule::driver {

struct TuneOptions {
  double budget = 60;  ///< Seconds. The search ends in time for the last comparison.
  std::filesystem::path log;
  /// Gives the model's inputs. It is called once.
  std::function<std::vector<runtime::Tensor>(const runtime::Signature&)> inputs;
  std::function<void(const std::string& line)> report;
  std::function<bool()> should_stop;  ///< Asked between rounds.
};

/// Searches for choices that make the model's matmuls and convolutions faster on this machine, the slowest of
/// them first. Each trial goes into the log, from which a later search goes on. Choices are kept only if the
/// whole model gives the same results with them, in less time.
void tune(const import::Source& source, CompileOptions options, const TuneOptions& tuning);

}  // namespace ferrule::driver
