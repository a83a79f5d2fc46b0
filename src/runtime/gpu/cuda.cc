// CUDA's driver interface. Its few types and constants are declared here, so building needs no toolkit.
//
// All work goes to the default stream. DLPack's producers order that one after their own, and it is where
// PyTorch works unless told otherwise.

#include <dlfcn.h>

#include <array>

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

struct PtxTarget {
  explicit PtxTarget(const std::string& ptx) {
    constexpr std::string_view directive = ".target sm_";
    size_t at = ptx.find(directive);
    if (at == std::string::npos) return;
    char* end = nullptr;
    capability = static_cast<int>(std::strtol(&ptx[at + directive.size()], &end, 10));
    is_exact = *end == 'a';
  }

  int capability = 0;
  bool is_exact = false;  ///< Whether later GPUs cannot run it either, as with `sm_90a`.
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
    cuda_("cuDriverGetVersion", &version_);

    // The primary context is the one that other libraries in the process use.
    cuda_("cuDevicePrimaryCtxRetain", &context_, device_);
    Current current(*this);
    cuda_("cuMemAllocHost_v2", &staging, staging_bytes);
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

  bool passes_over(const DeviceKernel& kernel) const override {
    PtxTarget target(kernel.code);
    return target.is_exact && (target.capability != capability_ || version_ < cuda_12);
  }

  std::unique_ptr<Resource> load(const DeviceKernel& kernel) override {
    if (int needed = PtxTarget(kernel.code).capability; needed > capability_) {
      throw Error(ErrorKind::Unsupported, "the model needs compute capability {:.1f}, and {} has {:.1f}",
                  needed / 10.0, quote(properties.name), capability_ / 10.0)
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

  std::unique_ptr<Resource> record(std::span<const Dispatch> dispatches) override {
    return std::make_unique<Graph>(*this, dispatches);
  }

  void upload(DeviceAddress to, int64_t offset, int64_t bytes) override {
    call("cuMemcpyHtoDAsync_v2", to, staging + offset, bytes, default_stream);
  }
  void download(int64_t offset, DeviceAddress from, int64_t bytes) override {
    call("cuMemcpyDtoHAsync_v2", staging + offset, from, bytes, default_stream);
  }
  void copy(DeviceAddress to, DeviceAddress from, int64_t bytes) override {
    call("cuMemcpyDtoDAsync_v2", to, from, bytes, default_stream);
  }
  void replay(Resource& recording) override {
    Current current(*this);
    static_cast<Graph&>(recording).launch();
  }

  void wait() override { call("cuStreamSynchronize", default_stream); }
  void wait_for_others() override { call("cuCtxSynchronize"); }

 private:
  static constexpr CudaHandle default_stream = nullptr;
  /// The first driver that knows exact targets, and today's form of a graph's nodes.
  static constexpr int cuda_12 = 12000;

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

  /// Making a graph costs more than launching once, so that waits for the second launch. Its nodes are added
  /// one by one, since another thread could spoil the capture of a stream.
  class Graph final : public Resource {
   public:
    Graph(CudaDriver& driver, std::span<const Dispatch> dispatches)
        : driver_(driver), cuda_(driver.cuda_), dispatches_(dispatches.begin(), dispatches.end()) {}
    ~Graph() override { driver_.destroy("cuGraphExecDestroy", executable_); }

    void launch() {
      if (!std::exchange(has_run_, true) || dispatches_.size() == 1 || driver_.version_ < cuda_12)
        return launch_each();
      if (executable_ == nullptr) instantiate();
      cuda_("cuGraphLaunch", executable_, default_stream);
    }

   private:
    /// As `CUDA_KERNEL_NODE_PARAMS_v2`.
    struct KernelNode {
      CudaHandle function;
      std::array<unsigned, 3> grid, block;
      unsigned shared_bytes;
      void **parameters, **extra = nullptr;
      CudaHandle library_kernel = nullptr, context = nullptr;

      KernelNode(const Dispatch& dispatch, void** parameters)
          : KernelNode(static_cast<const Function&>(*dispatch.kernel), dispatch.blocks, parameters) {}
      KernelNode(const Function& kernel, int64_t blocks, void** parameters)
          : function(kernel.function),
            grid{static_cast<unsigned>(blocks), 1, 1},
            block{kernel.threads, 1, 1},
            shared_bytes(kernel.shared_bytes),
            parameters(parameters) {}
    };

    void launch_each() {
      for (Dispatch& dispatch : dispatches_) {
        void* parameter = &dispatch.arguments;
        KernelNode node(dispatch, &parameter);
        cuda_("cuLaunchKernel", node.function, node.grid[0], 1U, 1U, node.block[0], 1U, 1U, node.shared_bytes,
              default_stream, node.parameters, node.extra);
      }
    }

    void instantiate() {
      CudaHandle graph = nullptr;
      cuda_("cuGraphCreate", &graph, 0U);
      ScopeExit drop_graph([&] { driver_.destroy("cuGraphDestroy", graph); });
      std::vector<CudaHandle> awaited, beside;
      for (Dispatch& dispatch : dispatches_) {
        if (dispatch.waits) awaited = std::exchange(beside, {});
        void* parameter = &dispatch.arguments;
        KernelNode node(dispatch, &parameter);
        cuda_("cuGraphAddKernelNode_v2", &beside.emplace_back(), graph, awaited.data(), awaited.size(),
              &node);
      }
      cuda_("cuGraphInstantiateWithFlags", &executable_, graph, uint64_t{0});
    }

    CudaDriver& driver_;
    const CudaLibrary& cuda_;
    std::vector<Dispatch> dispatches_;
    CudaHandle executable_ = nullptr;
    bool has_run_ = false;
  };

  int attribute(int which) const {
    int value = 0;
    cuda_("cuDeviceGetAttribute", &value, which, device_);
    return value;
  }

  void call(const char* function, auto... args) {
    Current current(*this);
    cuda_(function, args...);
  }

  template <class Handle>
  void destroy(const char* function, Handle handle) noexcept {
    Current current(*this);
    if (handle != Handle()) cuda_.attempt(function, handle);
  }

  CudaLibrary cuda_;
  int device_ = 0, capability_ = 0, version_ = 0;
  CudaHandle context_ = nullptr;
};

}  // namespace

std::unique_ptr<Driver> open_cuda() { return std::make_unique<CudaDriver>(); }

}  // namespace ferrule::runtime
