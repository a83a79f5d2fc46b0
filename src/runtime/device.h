#pragma once

#include <sys/types.h>

#include <map>
#include <mutex>

#include <atomic>
#include "runtime/gpu/driver.h"
#include "runtime/memory.h"

namespace ferrule::runtime {

/// A block from a device's pool, to which it goes back, or else one that another library owns.
class DeviceMemory {
 public:
  /// Kernels count on this.
  static constexpr int alignment = 16;

  DeviceMemory(Device& device, DeviceAddress address, int64_t bytes, std::shared_ptr<const void> owner = {})
      : device(device), address(address), bytes(bytes), owner(std::move(owner)) {}
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  Device& device;
  const DeviceAddress address;
  const int64_t bytes;
  const std::shared_ptr<const void> owner;  ///< Null for a block of the pool.
};

/// What a device is given to do at once, in this order.
struct DeviceWork {
  template <class To, class From>
  struct Transfer {
    To to;
    From from;
    int64_t bytes;
  };
  pool::Vector<Transfer<DeviceAddress, const void*>> uploads;
  Driver::Resource* recording = nullptr;
  pool::Vector<Transfer<DeviceAddress, DeviceAddress>> copies;
  pool::Vector<Transfer<void*, DeviceAddress>> downloads;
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
  std::shared_ptr<const DeviceMemory> copy_of(DeviceAddress elements, int64_t bytes);

  /// Throws, with both figures, if the kernel is beyond one of the device's limits. Gives null for one that
  /// is meant for another kind of device. Several threads can be loading at once.
  std::shared_ptr<const Driver::Resource> load(const DeviceKernel& kernel);
  std::shared_ptr<Driver::Resource> record(std::span<const Driver::Dispatch> dispatches);

  /// Returns when all is done. It waits for the device once, unless the transfers overflow the staging
  /// memory.
  void perform(const DeviceWork& work);

  /// Says that a queue of another library may still be using memory that has gone back to the pool.
  void beware_of_others() { must_wait_for_others_ = true; }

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
  std::atomic<bool> must_wait_for_others_ = false;
};

}  // namespace ferrule::runtime
