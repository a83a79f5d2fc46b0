#pragma once

// What Ferrule needs from CUDA or Vulkan. Both libraries are opened at run time.

#include "runtime/program.h"

namespace ferrule::runtime {

using DeviceAddress = uint64_t;

/// One device. Calls come one at a time, and each returns when its work is done.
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
    bool operator==(const Dispatch&) const = default;
  };

  /// Copies a table to the device, runs some dispatches in order, and copies the table back.
  struct Recording : Resource {
    virtual void replay(std::span<int64_t> table) = 0;
  };

  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  /// Aligned to 256 bytes. Throws `ErrorKind::Memory`.
  virtual DeviceAddress allocate(int64_t bytes) = 0;
  virtual void free(DeviceAddress block) noexcept = 0;
  virtual void upload(DeviceAddress to, const void* from, int64_t bytes) = 0;
  virtual void download(void* to, DeviceAddress from, int64_t bytes) = 0;
  virtual void copy(DeviceAddress to, DeviceAddress from, int64_t bytes) = 0;

  /// Throws, naming the feature, if the device lacks one that the kernel needs.
  virtual std::unique_ptr<Resource> load(const DeviceKernel& kernel) = 0;
  virtual std::unique_ptr<Recording> record(std::span<const Dispatch> dispatches, DeviceAddress table,
                                            int64_t table_bytes) = 0;

  Properties properties;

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
