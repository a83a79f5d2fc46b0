#pragma once

// A kernel on a GPU is given only the address of its arguments, which are 64-bit words:
//
//   status (written by the kernel), address of scratch memory, address of each buffer, each size
//
// A region's launches keep theirs in one table, along with its scalar inputs and outputs. The table goes to
// the device before the launches and comes back after them. So new inputs change only its contents, and the
// whole region is replayed as one command buffer or CUDA graph.

#include "runtime/device.h"
#include "runtime/region_plan.h"

namespace ferrule::runtime {

/// A program's kernels and weights, on its device.
struct DeviceProgram {
  explicit DeviceProgram(const Program& program);

  const Program& program;
  Device& device;
  std::vector<std::shared_ptr<const Driver::Resource>> kernels;
  std::vector<std::shared_ptr<const DeviceMemory>> constants;  ///< Null for those that no region reads.
};

/// What one thread needs to run a program's regions on a GPU.
class DeviceRunner {
 public:
  explicit DeviceRunner(const DeviceProgram& loaded)
      : loaded_(loaded), device_(loaded.device), replays_(loaded.program.regions.size()) {}

  int64_t scratch_bytes(const RegionPlan& plan) const;
  /// A scalar is on the host, and anything else on the device.
  Value make_tensor(DType dtype, std::span<const int64_t> shape) const;

  /// If `timeline` is set, runs each launch alone and adds it there.
  void run(const RegionPlan& plan, std::span<const Value> inputs, std::span<Value> outputs,
           Timeline* timeline);

 private:
  struct Replay {
    std::shared_ptr<const DeviceMemory> table;
    std::vector<Driver::Dispatch> dispatches;
    std::shared_ptr<Driver::Recording> recording;
  };

  int64_t blocks_for(const RegionPlan& plan, const Launch& launch) const;
  void reserve_arena(int64_t bytes);

  const DeviceProgram& loaded_;
  Device& device_;
  std::shared_ptr<const DeviceMemory> arena_;
  std::vector<Replay> replays_;
};

}  // namespace ferrule::runtime
