#pragma once

#include "runtime/executor.h"
#include "tools/roofline.h"

namespace ferrule::tools {

/// One launch in a program. Its figures are totals for a run, in which a loop may reach it many times.
struct LaunchProfile {
  std::string kernel;
  std::vector<std::string> origins;  ///< Without repeats.
  int64_t calls = 0;
  double seconds = 0, flops = 0, bytes = 0, weight_bytes = 0;
  /// How many bytes of weights are read, on average, before the same ones are read again.
  double weights_in_use = 0;

  /// The time that its arithmetic, its traffic or the fetching of its weights must take, whichever is
  /// longest.
  double least_seconds(Roofline& machine) const;
};

/// The times are medians over the runs.
struct Profile {
  double seconds = 0, fastest = 0;
  int64_t runs = 0;
  std::vector<LaunchProfile> launches;  ///< In the order in which they first ran.
  runtime::Timeline timeline;           ///< Of the fastest run.
};

/// Runs the model once to warm up, and then for about `seconds`, but at least three times.
Profile profile(const runtime::Executor& model, const std::vector<runtime::Tensor>& inputs, double seconds,
                bool times_launches = true);

/// The fastest run in the Trace Event Format, which Chrome and Perfetto open. `machine` is null for a GPU.
std::string to_chrome_trace(const Profile& profile, Roofline* machine);

double median(std::vector<double> samples);

}  // namespace ferrule::tools
