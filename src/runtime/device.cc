#include "runtime/device.h"

#include <unistd.h>

#include <cstring>
#include "support/fork_safe_mutex.h"

namespace ferrule::runtime {
namespace {

/// Drivers allow few allocations, so blocks smaller than a slab are cut from one, and kept for good.
constexpr int64_t slab_bytes = 1 << 20, smallest_block = 256, most_idle_bytes = int64_t{1} << 30;

/// Passes the host's side of each transfer through the driver's staging memory.
class Stage {
 public:
  explicit Stage(Driver& driver) : driver_(driver) {}

  void upload(DeviceAddress to, const void* from, int64_t bytes) {
    for_each_piece(bytes, [&](int64_t done, int64_t length) {
      std::memcpy(driver_.staging + used_, static_cast<const std::byte*>(from) + done, length);
      driver_.upload(to + done, used_, length);
    });
  }

  void download(void* to, DeviceAddress from, int64_t bytes) {
    for_each_piece(bytes, [&](int64_t done, int64_t length) {
      driver_.download(used_, from + done, length);
      arriving_.push_back({static_cast<std::byte*>(to) + done, driver_.staging + used_, length});
    });
  }

  void finish() {
    driver_.wait();
    for (auto [to, from, bytes] : std::exchange(arriving_, {})) std::memcpy(to, from, bytes);
    used_ = 0;
  }

 private:
  void for_each_piece(int64_t bytes, const auto& body) {
    for (int64_t done = 0, length = 0; done < bytes; done += length) {
      if (used_ == Driver::staging_bytes) finish();
      length = std::min(bytes - done, Driver::staging_bytes - used_);
      body(done, length);
      used_ += round_up(length, smallest_block);
    }
  }

  Driver& driver_;
  int64_t used_ = 0;
  pool::Vector<DeviceWork::Transfer<void*, const void*>> arriving_;
};

}  // namespace

DeviceMemory::~DeviceMemory() {
  if (owner == nullptr) device.release(*this);
}

Device& Device::named(std::string_view api) {
  if (api != "cuda" && api != "vulkan")
    throw Error(ErrorKind::Value, "unknown device {}", quote(api)).hint("the devices are cuda and vulkan");
  static Device *cuda = nullptr, *vulkan = nullptr;  // Tensors in other statics outlive any destructor.
  std::lock_guard lock(fork_safe_mutex<Device>());
  Device*& device = api == "cuda" ? cuda : vulkan;
  if (device == nullptr) device = new Device(api, api == "cuda" ? open_cuda() : open_vulkan());
  return *device;
}

Device::Device(std::string_view api, std::unique_ptr<Driver> driver)
    : api_(api), driver_(std::move(driver)), process_(getpid()) {}

std::unique_lock<std::mutex> Device::lock() {
  if (getpid() == process_) return std::unique_lock(mutex_);
  throw Error(ErrorKind::Unsupported,
              "the {} device was opened before this process forked, and cannot be used in it", api_)
      .hint("start processes with spawn, or fork before the first use of the device");
}

std::shared_ptr<const DeviceMemory> Device::allocate(int64_t bytes) {
  bytes = round_up(static_cast<int64_t>(SizeClass::of(bytes).bytes), smallest_block);
  auto held = lock();
  std::vector<DeviceAddress>& idle = idle_[bytes];
  if (idle.empty()) refill(bytes);
  auto block = std::make_shared<DeviceMemory>(*this, idle.back(), bytes);
  idle.pop_back();
  if (bytes >= slab_bytes) idle_bytes_ -= bytes;
  return block;
}

void Device::refill(int64_t bytes) {
  int64_t count = std::max<int64_t>(slab_bytes / bytes, 1);
  DeviceAddress start = 0;
  try {
    start = driver_->allocate(count * bytes);
  } catch (const Error&) {
    trim_pool();
    start = driver_->allocate(count * bytes);
  }
  for (int64_t i = 0; i < count; ++i) idle_[bytes].push_back(start + i * bytes);
  if (bytes >= slab_bytes) idle_bytes_ += bytes;
}

void Device::release(const DeviceMemory& block) noexcept {
  if (getpid() != process_) return;
  std::lock_guard held(mutex_);
  if (idle_bytes_ > most_idle_bytes) trim_pool();
  idle_[block.bytes].push_back(block.address);
  if (block.bytes >= slab_bytes) idle_bytes_ += block.bytes;
}

void Device::trim_pool() noexcept {
  for (auto size = idle_.lower_bound(slab_bytes); size != idle_.end(); ++size) {
    for (DeviceAddress block : std::exchange(size->second, {})) driver_->free(block);
  }
  idle_bytes_ = 0;
}

std::shared_ptr<const DeviceMemory> Device::copy_of(const void* host, int64_t bytes) {
  std::shared_ptr<const DeviceMemory> block = allocate(bytes);
  perform({.uploads = {{block->address, host, bytes}}});
  return block;
}

std::shared_ptr<const DeviceMemory> Device::copy_of(DeviceAddress elements, int64_t bytes) {
  std::shared_ptr<const DeviceMemory> block = allocate(bytes);
  perform({.copies = {{block->address, elements, bytes}}});
  return block;
}

template <class T>
std::shared_ptr<T> Device::share(std::unique_ptr<T> resource) {
  return {resource.release(), [this](T* dead) {
            if (getpid() != process_) return;
            std::lock_guard held(mutex_);
            delete dead;
          }};
}

std::shared_ptr<const Driver::Resource> Device::load(const DeviceKernel& kernel) {
  if (driver_->passes_over(kernel)) return nullptr;
  auto require = [&](int64_t needed, int64_t limit, const char* what) {
    if (needed <= limit) return;
    throw Error(ErrorKind::Unsupported, "kernel {} needs {} {} in a block, and {} allows {}",
                quote(kernel.name), needed, what, quote(properties().name), limit);
  };
  require(kernel.threads, properties().block_threads, "threads");
  require(kernel.shared_bytes, properties().shared_bytes, "bytes of shared memory");
  lock().unlock();
  return share(driver_->load(kernel));
}

std::shared_ptr<Driver::Resource> Device::record(std::span<const Driver::Dispatch> dispatches) {
  auto held = lock();
  return share(driver_->record(dispatches));
}

void Device::perform(const DeviceWork& work) {
  auto held = lock();
  if (must_wait_for_others_.exchange(false)) driver_->wait_for_others();
  Stage stage(*driver_);
  try {
    for (auto [to, from, bytes] : work.uploads) stage.upload(to, from, bytes);
    if (work.recording != nullptr) driver_->replay(*work.recording);
    for (auto [to, from, bytes] : work.copies) {
      if (bytes > 0) driver_->copy(to, from, bytes);
    }
    for (auto [to, from, bytes] : work.downloads) stage.download(to, from, bytes);
  } catch (...) {
    driver_->wait();  // The queue must not outlive the memory that it names.
    throw;
  }
  stage.finish();
}

}  // namespace ferrule::runtime
