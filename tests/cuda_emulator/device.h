// The device's limits, and the launches that they allow.

#pragma once

#include "scheduler.h"

namespace emulator {

/// The value of a CUdevice_attribute.
int device_attribute(int which);

struct Function {
  void set_attribute(int which, int value);

  std::shared_ptr<const Kernel> kernel;
  /// Unless it is set, all shared memory together may take 48 KiB.
  std::optional<uint64_t> most_dynamic_shared_bytes;
};

/// CUDA_KERNEL_NODE_PARAMS_v2, as far as the emulator reads it. cuLaunchKernel takes the same.
struct LaunchRequest {
  const Function* function;
  Extents grid, block;
  uint32_t dynamic_shared_bytes;
  void **parameters, **extra;
};

/// Checks the limits, and copies the parameters.
Launch prepare(const LaunchRequest& request);

}  // namespace emulator
