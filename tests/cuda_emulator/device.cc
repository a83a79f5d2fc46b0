#include "device.h"

#include <cstring>

#include "settings.h"

namespace emulator {
namespace {

// Those of an H100.
constexpr Extents largest_block{{1024, 1024, 64}}, largest_grid{{INT32_MAX, 65535, 65535}};
constexpr int default_shared_bytes = 48 << 10, most_shared_bytes = 227 << 10, multiprocessors = 132;

void check_extents(const char* name, const Extents& given, const Extents& largest) {
  for (int axis = 0; axis < 3; ++axis) {
    if (given[axis] >= 1 && given[axis] <= largest[axis]) continue;
    fail(Status::InvalidValue, "the {}'s size in {} is {}, and must be from 1 to {}", name, "xyz"[axis],
         given[axis], largest[axis]);
  }
}

void check_limits(const LaunchRequest& request) {
  const Kernel& kernel = *request.function->kernel;
  check_extents("grid", request.grid, largest_grid);
  check_extents("block", request.block, largest_block);
  uint64_t threads = request.block.count();
  if (threads > static_cast<uint64_t>(most_threads()))
    fail(Status::InvalidValue, "a block has {} threads, and the device allows {}", threads, most_threads());
  if (threads > kernel.most_threads.value_or(threads))
    fail(Status::InvalidValue, "a block has {} threads, and .maxntid allows {}", threads,
         *kernel.most_threads);
  if (kernel.static_shared_bytes > default_shared_bytes)
    fail(Status::InvalidValue, "{} bytes of static shared memory are too many", kernel.static_shared_bytes);
  uint64_t allowed =
      request.function->most_dynamic_shared_bytes.value_or(default_shared_bytes - kernel.static_shared_bytes);
  if (request.dynamic_shared_bytes > allowed) {
    fail(Status::InvalidValue, "it is given {} bytes of dynamic shared memory, and its attribute allows {}",
         request.dynamic_shared_bytes, allowed);
  }
  if (request.extra != nullptr || (request.parameters == nullptr && !kernel.parameters.empty()))
    fail(Status::InvalidValue, "its parameters must be given as kernelParams");
}

}  // namespace

int device_attribute(int which) {
  enum Attribute : uint8_t {
    ThreadsInBlock = 1,
    GridWidth = 5,
    DefaultSharedBytes = 8,
    WarpSize = 10,
    Multiprocessors = 16,
    MajorCapability = 75,
    MinorCapability = 76,
    MostSharedBytes = 97,
  };
  switch (which) {
    case ThreadsInBlock: return most_threads();
    case GridWidth: return static_cast<int>(largest_grid[0]);
    case DefaultSharedBytes: return default_shared_bytes;
    case WarpSize: return warp_size;
    case Multiprocessors: return multiprocessors;
    case MajorCapability: return capability() / 10;
    case MinorCapability: return capability() % 10;
    case MostSharedBytes: return most_shared_bytes;
    default: fail(Status::InvalidValue, "the device attribute {} is unknown", which);
  }
}

void Function::set_attribute(int which, int value) {
  constexpr int most_dynamic_shared = 8, preferred_carveout = 9;
  if (which == preferred_carveout) return;
  if (which != most_dynamic_shared) fail(Status::InvalidValue, "the function attribute {} is unknown", which);
  if (value < 0 || value + kernel->static_shared_bytes > most_shared_bytes)
    fail(Status::InvalidValue, "kernel {} cannot have {} bytes of dynamic shared memory", kernel->name,
         value);
  most_dynamic_shared_bytes = value;
}

Launch prepare(const LaunchRequest& request) {
  const std::shared_ptr<const Kernel>& kernel = request.function->kernel;
  try {
    check_limits(request);
  } catch (const Fault& fault) {
    fail(fault.status, "kernel {}: {}", kernel->name, fault.message);
  }
  std::vector<std::byte> parameters(kernel->parameter_bytes);
  for (void** given = request.parameters; auto [offset, bytes] : kernel->parameters)
    std::memcpy(&parameters[offset], *given++, bytes);
  return {kernel, request.grid, request.block, request.dynamic_shared_bytes, std::move(parameters)};
}

}  // namespace emulator
