#pragma once

#include <chrono>

#include "runtime/program.h"

namespace ferrule::runtime {

using Clock = std::chrono::steady_clock;

inline double seconds_between(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

/// A launch as it ran.
struct TimedLaunch {
  const Program* program;
  const Launch* launch;
  Clock::time_point start, end;
  int64_t flops, bytes, weight_bytes;
};

using Timeline = std::vector<TimedLaunch>;

}  // namespace ferrule::runtime
