#pragma once

#include <sys/types.h>

#include <map>
#include <mutex>

#include "runtime/gpu/driver.h"

namespace ferrule::runtime {

/// A block from a device's pool, to which it goes back.
class DeviceMemory {
 public:
  DeviceMemory(Device& device, DeviceAddress address, int64_t bytes)
      : device(device), address(address), bytes(bytes) {}
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  Device& device;
  const DeviceAddress address;
  const int64_t bytes;
};

/// A GPU, which any thread may use. It does one thing at a time.
class Device {
 public:
  /// The process's device for `cuda` or `vulkan`, opened at the first call.
  static Device& named(std::string_view api);

  Device(std::string_view api, std::unique_ptr<Driver> driver);

  const std::string& api() const { return api_; }
  const Driver::Properties& properties() const { return driver_->properties; }

  /// Even for no bytes, there is room for one element.
  std::shared_ptr<const DeviceMemory> allocate(int64_t bytes);
  std::shared_ptr<const DeviceMemory> copy_of(const void* host, int64_t bytes);
  void download(void* to, DeviceAddress from, int64_t bytes);
  void copy(DeviceAddress to, DeviceAddress from, int64_t bytes);

  /// Throws, with both figures, if the kernel is beyond one of the device's limits.
  std::shared_ptr<const Driver::Resource> load(const DeviceKernel& kernel);
  std::shared_ptr<Driver::Recording> record(std::span<const Driver::Dispatch> dispatches, DeviceAddress table,
                                            int64_t table_bytes);
  void replay(Driver::Recording& recording, std::span<int64_t> table);

 private:
  friend class DeviceMemory;

  /// Throws in a forked child, which no driver survives into.
  std::unique_lock<std::mutex> lock();
  template <class T>
  std::shared_ptr<T> share(std::unique_ptr<T> resource);
  void refill(int64_t bytes);
  void release(const DeviceMemory& block) noexcept;
  void trim_pool() noexcept;

  std::string api_;
  std::unique_ptr<Driver> driver_;
  pid_t process_;
  std::mutex mutex_;
  std::map<int64_t, std::vector<DeviceAddress>> idle_;  ///< By size.
  int64_t idle_bytes_ = 0;                              ///< Of those that could go back to the driver.
};

}  // namespace ferrule::runtime
