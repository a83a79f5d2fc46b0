#pragma once

// What Ferrule needs from CUDA or Vulkan. Both libraries are opened at run time.

#include "runtime/program.h"

namespace ferrule::runtime {

using DeviceAddress = uint64_t;

/// One device, with one queue of work. Calls come one at a time, except that any may overlap with `load`.
class Driver {
 public:
  struct Properties {
    std::string name;
    int64_t block_threads = 0, shared_bytes = 0, blocks = 0;
  };

  struct Resource {
    Resource() = default;
    Resource(const Resource&) = delete;
    Resource& operator=(const Resource&) = delete;
    virtual ~Resource() = default;
  };

  struct Dispatch {
    const Resource* kernel;
    int64_t blocks;
    DeviceAddress arguments;
    /// If not, it may run beside the dispatch before it, and beside those that that one may.
    bool waits = true;
    bool operator==(const Dispatch&) const = default;
  };

  static constexpr int64_t staging_bytes = 16 << 20;

  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  /// Aligned to 256 bytes. Throws `ErrorKind::Memory`.
  virtual DeviceAddress allocate(int64_t bytes) = 0;
  virtual void free(DeviceAddress block) noexcept = 0;

  /// Whether it is meant for another kind of device. Its launches then have alternatives.
  virtual bool passes_over(const DeviceKernel& /*kernel*/) const { return false; }
  /// Throws, naming the feature, if the device lacks one that the kernel needs.
  virtual std::unique_ptr<Resource> load(const DeviceKernel& kernel) = 0;
  virtual std::unique_ptr<Resource> record(std::span<const Dispatch> dispatches) = 0;

  // These join the queue. The offsets are into `staging`.
  virtual void upload(DeviceAddress to, int64_t offset, int64_t bytes) = 0;
  virtual void download(int64_t offset, DeviceAddress from, int64_t bytes) = 0;
  virtual void copy(DeviceAddress to, DeviceAddress from, int64_t bytes) = 0;
  virtual void replay(Resource& recording) = 0;

  /// Returns when the queue is empty.
  virtual void wait() = 0;
  /// The same for the queues that other libraries in the process have on the device.
  virtual void wait_for_others() {}

  Properties properties;
  std::byte* staging = nullptr;  ///< Memory of the host that the device can reach.

 protected:
  Error out_of_device_memory(int64_t bytes) const {
    return {ErrorKind::Memory, "out of memory: cannot allocate {} on {}",
            format_bytes(static_cast<double>(bytes)), quote(properties.name)};
  }
};

// Each throws, saying whether it is the driver or the device that is missing.
std::unique_ptr<Driver> open_cuda();
std::unique_ptr<Driver> open_vulkan();

}  // namespace ferrule::runtime
