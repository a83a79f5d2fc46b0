#pragma once

#include <memory>

#include "kernel.h"
#include "memory.h"

namespace emulator {

struct Extents : std::array<uint32_t, 3> {
  uint64_t count() const { return uint64_t{at(0)} * at(1) * at(2); }
};

struct Launch {
  std::shared_ptr<const Kernel> kernel;
  Extents grid, block;
  uint64_t dynamic_shared_bytes;
  std::vector<std::byte> parameters;
};

/// Runs one block after another, and in each block one warp after another from barrier to barrier.
void run(const Launch& launch, const GlobalMemory& global);

}  // namespace emulator
