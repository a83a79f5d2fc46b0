#pragma once

#include "driver/compile.h"
#include "driver/tuning_log.h"

namespace ferrule::tools {

/// One of several parts of a model's matmuls and convolutions, counted from 0.
struct Share {
  int64_t number = 0, count = 1;
};

struct TuneOptions {
  double budget = 60;  ///< Seconds. The search ends in time for the last comparison.
  std::filesystem::path log;
  /// Gives the model's inputs. It is called once.
  std::function<std::vector<runtime::Tensor>(const runtime::Signature&)> inputs;
  std::function<void(const std::string& line)> report;
  std::function<bool()> should_stop;  ///< Asked between rounds.
  /// Searches only these, and keeps nothing. A run that has the trials of every share decides what to keep.
  std::optional<Share> share;
  bool searches = true;  ///< If not, it only makes that decision.
};

/// Throws unless the options are for one CPU's optimised kernels.
Target tuned_target(const driver::CompileOptions& options);

/// Searches for choices that make the model's matmuls and convolutions faster on this machine, the slowest of
/// them first. Each trial goes into the log, from which a later search goes on. Choices are kept only if the
/// whole model gives the same results with them, in less time.
void tune(const import::Source& source, driver::CompileOptions options, const TuneOptions& tuning);

}  // namespace ferrule::tools
