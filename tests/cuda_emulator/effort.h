// What a launch asks of the hardware. The counts are no timings, but they show a kernel that leaves the
// device idle or wastes its memory's bandwidth.

#pragma once

#include <string>

#include "lanes.h"

namespace emulator {

struct Effort {
  uint64_t instructions = 0;  ///< Of all warps.
  uint64_t longest = 0;       ///< Those of the busiest warp.
  /// The bytes of global memory that warps ask for, and those in the 32-byte sectors that hold them.
  uint64_t wanted = 0, moved = 0;
  /// The passes that shared memory makes, and how many of those are for bank conflicts.
  uint64_t passes = 0, conflicts = 0;

  // Each takes one instruction's accesses, of `count` bytes in each lane.
  void add_global(const Values& addresses, uint64_t count, Lanes lanes);
  void add_shared(const Values& addresses, uint64_t count, Lanes lanes);

  /// As `name=count` pairs.
  std::string text() const;
};

}  // namespace emulator
