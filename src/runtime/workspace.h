#pragma once

#include <optional>

#include "runtime/library.h"
#include "runtime/program.h"

namespace ferrule::runtime {

/// What one thread needs to run a program's regions: one arena for them all, and for each its sizes and
/// offsets. Those are worked out again only when its symbols change, and that allocates nothing unless the
/// arena must grow.
class Workspace {
 public:
  Workspace(const Program& program, std::span<const KernelFunction> kernels, int threads);

  /// Makes `region` the current one, and checks its guards.
  void enter(int32_t region, std::span<const int64_t> symbols);

  /// Valid until the next call.
  std::span<const int64_t> result_shape(size_t result);
  DType result_dtype(size_t result) const;

  /// The tensors must have the types that the region was compiled for.
  void run(std::span<void* const> inputs, std::span<void* const> outputs);

  /// If set, each launch adds its time to its entry.
  std::vector<double>* launch_seconds = nullptr;

 private:
  struct Plan {
    const Region* region;
    size_t first_launch;  ///< Counted over all regions.
    bool is_valid = false, is_threaded = false;
    Ints symbols, sizes, buffer_bytes, slot_offsets;
    int64_t scratch_stride = 0, arena_bytes = 0;
  };

  std::span<const int64_t> read(const std::vector<SizeRegister>& registers);
  void compute_sizes();
  void lay_out();

  const Program& program_;
  std::span<const KernelFunction> kernels_;
  int threads_;
  std::vector<Plan> plans_;
  Plan* plan_ = nullptr;
  std::shared_ptr<void> arena_;
  int64_t arena_bytes_ = -1;

  Ints read_sizes_;
  std::vector<void*> addresses_;
};

}  // namespace ferrule::runtime
