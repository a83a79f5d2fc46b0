#pragma once

#include "runtime/timeline.h"

namespace ferrule::runtime {

/// A region at the sizes that its symbols last had. The arena starts with scratch memory.
struct RegionPlan {
  const Region* region;
  bool is_valid = false, is_threaded = false;
  Ints symbols, sizes, buffer_bytes, slot_offsets;
  int64_t scratch_stride = 0, arena_bytes = 0;

  bool has_work(const Launch& launch) const { return buffer_bytes[launch.buffers.back()] > 0; }

  /// For a launch that has just ended.
  TimedLaunch timed(const Program& program, const Launch& launch, Clock::time_point start) const {
    return {&program,
            &launch,
            start,
            Clock::now(),
            sizes[launch.flops],
            sizes[launch.bytes],
            sizes[launch.weight_bytes]};
  }
};

}  // namespace ferrule::runtime
