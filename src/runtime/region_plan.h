#pragma once

#include "runtime/program.h"

namespace ferrule::runtime {

/// A region at the sizes that its symbols last had. The arena starts with scratch memory.
struct RegionPlan {
  const Region* region;
  size_t first_launch;  ///< Counted over all regions.
  bool is_valid = false, is_threaded = false;
  Ints symbols, sizes, buffer_bytes, slot_offsets;
  int64_t scratch_stride = 0, arena_bytes = 0;

  bool has_work(const Launch& launch) const { return buffer_bytes[launch.buffers.back()] > 0; }
};

}  // namespace ferrule::runtime
