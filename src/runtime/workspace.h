#pragma once

#include <optional>

#include "runtime/arena.h"
#include "runtime/device_runner.h"
#include "runtime/library.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime {

/// What one thread needs to run a program's regions: one arena for them all, and for each its sizes and
/// offsets. Those are worked out again only when its symbols change, and that allocates nothing unless the
/// arena must grow.
class Workspace {
 public:
  /// `loaded` is null unless the program is for a GPU.
  Workspace(const Program& program, std::span<const KernelFunction> kernels, std::span<void* const> prepared,
            int threads, const DeviceProgram* loaded);

  /// Makes `region` the current one, and checks its guards.
  void enter(int32_t region, std::span<const int64_t> symbols);

  /// Valid until the next call.
  std::span<const int64_t> result_shape(size_t result);
  DType result_dtype(size_t result) const;

  /// Memory for a result. On a GPU it is there, unless it is wanted `on_host`.
  Value make_result(size_t result, bool on_host);

  /// The tensors must have the types that the region was compiled for.
  void run(std::span<void* const> inputs, std::span<void* const> outputs);
  /// The same on a GPU, to and from which it copies the tensors that are on the host.
  void run_on_device(std::span<const Value> inputs, std::span<Value> outputs) {
    runner_->run(*plan_, inputs, outputs, timeline);
  }

  /// Ends a run of the whole program.
  void rest() { arena_.rest(); }

  /// Null for a CPU.
  Device* device() const { return runner_ ? &runner_->device() : nullptr; }

  /// If set, each launch is added to it.
  Timeline* timeline = nullptr;

 private:
  using Plan = RegionPlan;

  std::span<const int64_t> read(const std::vector<SizeRegister>& registers);
  void lay_out();
  int32_t spread(Team& team, const Launch& launch, void* const* buffers, const int64_t* sizes);

  const Program& program_;
  std::span<const KernelFunction> kernels_;
  std::span<void* const> prepared_;
  int threads_;
  std::vector<Plan> plans_;
  Plan* plan_ = nullptr;
  Arena arena_;
  char* memory_ = nullptr;  ///< The arena's, for the current region.
  std::optional<DeviceRunner> runner_;

  const Launch* last_large_ = nullptr;
  bool goes_back_ = false;

  Ints read_sizes_, launch_sizes_;
  std::vector<void*> constants_, addresses_;
};

}  // namespace ferrule::runtime
