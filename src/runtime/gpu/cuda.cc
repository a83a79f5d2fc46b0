// CUDA's driver interface. Its few types and constants are declared here, so building needs no toolkit.

#include <dlfcn.h>

#include <array>
#include <cstring>

#include "runtime/gpu/driver.h"
#include "support/scope_exit.h"

namespace ferrule::runtime {
namespace {

using CudaHandle = void*;

class CudaLibrary {
 public:
  static constexpr int out_of_memory = 2, no_device = 100;

  CudaLibrary() : handle_(dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ != nullptr) return;
    throw Error(ErrorKind::Unsupported, "there is no CUDA driver: {}", dlerror())
        .hint("install NVIDIA's driver; the toolkit is not needed");
  }

  /// The arguments must have exactly the types of the function's parameters.
  template <class... Args>
  int attempt(const char* name, Args... args) const noexcept {
    constexpr int not_found = 500;
    void* function = dlsym(handle_, name);
    return function != nullptr ? reinterpret_cast<int (*)(Args...)>(function)(args...) : not_found;
  }

  template <class... Args>
  void operator()(const char* name, Args... args) const {
    check(name, attempt(name, args...));
  }

  void check(const char* name, int status) const {
    if (status == 0) return;
    const char* reason = nullptr;
    attempt("cuGetErrorString", status, &reason);
    throw Error(status == out_of_memory ? ErrorKind::Memory : ErrorKind::Unsupported,
                "the CUDA driver failed in {}: {} ({})", name, reason != nullptr ? reason : "unknown error",
                status);
  }

 private:
  void* handle_;
};

class CudaDriver final : public Driver {
 public:
  CudaDriver() {
    int count = 0;
    if (int status = cuda_.attempt("cuInit", 0U); status != CudaLibrary::no_device) {
      cuda_.check("cuInit", status);
      cuda_("cuDeviceGetCount", &count);
    }
    if (count == 0)
      throw Error(ErrorKind::Unsupported, "there is no CUDA device, though the driver is installed");
    cuda_("cuDeviceGet", &device_, 0);
    std::array<char, 256> name{};
    cuda_("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), device_);
    constexpr int threads_per_block = 1, grid_width = 5, major = 75, minor = 76, most_shared_per_block = 97;
    properties = {name.data(), attribute(threads_per_block), attribute(most_shared_per_block),
                  attribute(grid_width)};
    capability_ = attribute(major) * 10 + attribute(minor);

    // The primary context is the one that other libraries in the process use.
    cuda_("cuDevicePrimaryCtxRetain", &context_, device_);
    Current current(*this);
    constexpr unsigned non_blocking = 1;
    cuda_("cuStreamCreate", &stream_, non_blocking);
  }

  DeviceAddress allocate(int64_t bytes) override {
    Current current(*this);
    DeviceAddress block = 0;
    int status = cuda_.attempt("cuMemAlloc_v2", &block, bytes);
    if (status == CudaLibrary::out_of_memory) throw out_of_device_memory(bytes);
    cuda_.check("cuMemAlloc_v2", status);
    return block;
  }
  void free(DeviceAddress block) noexcept override { destroy("cuMemFree_v2", block); }

  void upload(DeviceAddress to, const void* from, int64_t bytes) override {
    transfer("cuMemcpyHtoDAsync_v2", to, from, bytes);
  }
  void download(void* to, DeviceAddress from, int64_t bytes) override {
    transfer("cuMemcpyDtoHAsync_v2", to, from, bytes);
  }
  void copy(DeviceAddress to, DeviceAddress from, int64_t bytes) override {
    transfer("cuMemcpyDtoDAsync_v2", to, from, bytes);
  }

  std::unique_ptr<Resource> load(const DeviceKernel& kernel) override {
    constexpr std::string_view directive = ".target sm_";
    size_t at = kernel.code.find(directive);
    if (int64_t needed =
            at == std::string::npos ? 0 : std::strtol(&kernel.code[at + directive.size()], nullptr, 10);
        needed > capability_) {
      throw Error(ErrorKind::Unsupported, "the model needs compute capability {:.1f}, and {} has {:.1f}",
                  static_cast<double>(needed) / 10, quote(properties.name), capability_ / 10.0)
          .hint("the target cuda-sm70 is for older GPUs");
    }
    Current current(*this);
    auto loaded = std::make_unique<Function>(*this, kernel);
    cuda_("cuModuleLoadData", &loaded->module, kernel.code.c_str());
    cuda_("cuModuleGetFunction", &loaded->function, loaded->module, kernel.name.c_str());
    constexpr int most_dynamic_shared = 8;
    cuda_("cuFuncSetAttribute", loaded->function, most_dynamic_shared, static_cast<int>(kernel.shared_bytes));
    return loaded;
  }

  std::unique_ptr<Recording> record(std::span<const Dispatch> dispatches, DeviceAddress table,
                                    int64_t table_bytes) override {
    Current current(*this);
    return std::make_unique<Graph>(*this, dispatches, table, table_bytes);
  }

 private:
  /// Makes the context this thread's for a while.
  struct Current {
    explicit Current(const CudaDriver& driver) : cuda(driver.cuda_) {
      cuda.attempt("cuCtxPushCurrent_v2", driver.context_);
    }
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current() {
      CudaHandle popped = nullptr;
      cuda.attempt("cuCtxPopCurrent_v2", &popped);
    }
    const CudaLibrary& cuda;
  };

  struct Function final : Resource {
    Function(CudaDriver& driver, const DeviceKernel& kernel)
        : driver(driver), threads(kernel.threads), shared_bytes(kernel.shared_bytes) {}
    ~Function() override { driver.destroy("cuModuleUnload", module); }

    CudaDriver& driver;
    unsigned threads, shared_bytes;
    CudaHandle module = nullptr, function = nullptr;
  };

  /// Making a graph costs more than launching once, so it waits for the second replay.
  class Graph final : public Recording {
   public:
    Graph(CudaDriver& driver, std::span<const Dispatch> dispatches, DeviceAddress table, int64_t bytes)
        : driver_(driver),
          cuda_(driver.cuda_),
          dispatches_(dispatches.begin(), dispatches.end()),
          table_(table),
          bytes_(bytes) {
      cuda_("cuMemAllocHost_v2", &pinned_, bytes);
    }
    ~Graph() override {
      driver_.destroy("cuGraphExecDestroy", executable_);
      driver_.destroy("cuMemFreeHost", pinned_);
    }

    void replay(std::span<int64_t> table) override {
      Current current(driver_);
      std::memcpy(pinned_, table.data(), bytes_);
      if (std::exchange(has_run_, true)) {
        if (executable_ == nullptr) capture();
        cuda_("cuGraphLaunch", executable_, driver_.stream_);
      } else {
        enqueue();
      }
      cuda_("cuStreamSynchronize", driver_.stream_);
      std::memcpy(table.data(), pinned_, bytes_);
    }

   private:
    void enqueue() {
      cuda_("cuMemcpyHtoDAsync_v2", table_, pinned_, bytes_, driver_.stream_);
      for (Dispatch& dispatch : dispatches_) {
        const auto& kernel = static_cast<const Function&>(*dispatch.kernel);
        void *parameter = &dispatch.arguments, **no_extras = nullptr;
        cuda_("cuLaunchKernel", kernel.function, static_cast<unsigned>(dispatch.blocks), 1U, 1U,
              kernel.threads, 1U, 1U, kernel.shared_bytes, driver_.stream_, &parameter, no_extras);
      }
      cuda_("cuMemcpyDtoHAsync_v2", pinned_, table_, bytes_, driver_.stream_);
    }

    void capture() {
      constexpr int this_thread_only = 1;
      CudaHandle graph = nullptr;
      ScopeExit drop_graph([&] { driver_.destroy("cuGraphDestroy", graph); });
      cuda_("cuStreamBeginCapture_v2", driver_.stream_, this_thread_only);
      {
        ScopeExit end([&] { cuda_.attempt("cuStreamEndCapture", driver_.stream_, &graph); });
        enqueue();
      }
      cuda_("cuGraphInstantiateWithFlags", &executable_, graph, uint64_t{0});
    }

    CudaDriver& driver_;
    const CudaLibrary& cuda_;
    std::vector<Dispatch> dispatches_;
    DeviceAddress table_;
    int64_t bytes_;
    void* pinned_ = nullptr;
    CudaHandle executable_ = nullptr;
    bool has_run_ = false;
  };

  int attribute(int which) const {
    int value = 0;
    cuda_("cuDeviceGetAttribute", &value, which, device_);
    return value;
  }

  template <class To, class From>
  void transfer(const char* function, To to, From from, int64_t bytes) {
    Current current(*this);
    cuda_(function, to, from, bytes, stream_);
    cuda_("cuStreamSynchronize", stream_);
  }

  template <class Handle>
  void destroy(const char* function, Handle handle) noexcept {
    Current current(*this);
    if (handle != Handle()) cuda_.attempt(function, handle);
  }

  CudaLibrary cuda_;
  int device_ = 0, capability_ = 0;
  CudaHandle context_ = nullptr, stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Driver> open_cuda() { return std::make_unique<CudaDriver>(); }

}  // namespace ferrule::runtime
