#pragma once

// A kernel on a GPU is given only the address of its arguments, which are 64-bit words:
//
//   status (written by the kernel), address of scratch memory, address of each buffer, each size
//
// A region's launches keep theirs in one table, along with its scalar inputs and outputs. The table goes to
// the device before the launches and comes back after them. So new inputs change only its contents, and the
// whole region is replayed as one command buffer or CUDA graph.

#include <list>

#include "runtime/device.h"
#include "runtime/region_plan.h"

namespace ferrule::runtime {

/// A program's kernels and weights, on its device.
struct DeviceProgram {
  DeviceProgram(const Program& program, int threads);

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

  Device& device() const { return device_; }
  int64_t scratch_bytes(const RegionPlan& plan) const;

  /// Each input and output may be on the host or on the device. If `timeline` is set, runs each launch alone
  /// and adds it there.
  void run(const RegionPlan& plan, std::span<const Value> inputs, std::span<Value> outputs,
           Timeline* timeline);

 private:
  class Run;
  using Dispatches = std::vector<Driver::Dispatch>;

  /// What a region keeps from one run to the next.
  struct Replay {
    std::shared_ptr<const DeviceMemory> table;
    Ints words;  ///< What the table holds, if that is known.
    /// Other sizes may need other kernels, and other numbers of blocks. The latest comes first.
    std::list<std::pair<Dispatches, std::shared_ptr<Driver::Resource>>> recordings;

    Driver::Resource& recording_of(const Dispatches& dispatches);
  };

  /// Those that a run takes, at these sizes and on this device.
  pool::Vector<const Launch*> launches_for(const RegionPlan& plan) const;
  int64_t blocks_for(const RegionPlan& plan, const Launch& launch) const;
  void reserve_arena(int64_t bytes);

  const DeviceProgram& loaded_;
  Device& device_;
  std::shared_ptr<const DeviceMemory> arena_;
  std::vector<Replay> replays_;
};

}  // namespace ferrule::runtime
