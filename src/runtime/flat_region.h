#pragma once

#include "runtime/program.h"
#include "runtime/runner.h"

namespace ferrule::runtime {

/// A region as the tables of numbers that the runner follows.
struct FlatRegion {
  explicit FlatRegion(const Region& source);

  RegionTables tables(const KernelFunction* kernels) const {
    return {region, buffers.data(), launches.data(), results.data(), items.data(), kernels};
  }

  RegionRow region{};
  std::vector<BufferRow> buffers;
  std::vector<LaunchRow> launches;
  std::vector<ResultRow> results;
  Ints items;
};

}  // namespace ferrule::runtime
