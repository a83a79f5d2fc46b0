#pragma once

#include "runtime/flat_region.h"
#include "runtime/timeline.h"

namespace ferrule::runtime {

/// A region at the sizes that its symbols last had. The arena starts with scratch memory.
struct RegionPlan {
  explicit RegionPlan(const Region& source)
      : region(&source),
        flat(source),
        sizes(source.sizes),
        launch_bytes(source.launches.size()),
        slot_offsets(source.arena_slots) {}

  const Region* region;
  FlatRegion flat;
  bool is_valid = false;
  Ints symbols, sizes, launch_bytes, slot_offsets;
  int64_t scratch_stride = 0, most_tasks = 1, arena_bytes = 0;

  RegionLayout layout() {
    return {sizes.data(), launch_bytes.data(), slot_offsets.data(), scratch_stride, most_tasks};
  }
  bool has_work(const Launch& launch) const {
    return launch_bytes[&launch - region->launches.data()] > 0 && sizes[launch.max_tasks] > 0;
  }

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
