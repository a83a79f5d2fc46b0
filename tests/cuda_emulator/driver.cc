// The entry points of libcuda.so.1. Each does its work before it returns, so a kernel's fault fails the very
// call that launched it, and spoils no later call.

#include <cstdio>
#include <cstring>
#include <mutex>

#include "device.h"
#include "graph.h"
#include "parser.h"
#include "settings.h"

namespace emulator {
namespace {

/// Owns the objects of one kind that the client has made, and refuses any other pointer.
template <class T>
class Handles {
 public:
  T* add(T object = {}) {
    auto owned = std::make_unique<T>(std::move(object));
    T* handle = owned.get();
    objects_[handle] = std::move(owned);
    return handle;
  }
  T& operator[](const void* handle) const {
    auto found = objects_.find(handle);
    if (found == objects_.end())
      fail(Status::InvalidHandle, "the handle was never made, or has been destroyed");
    return *found->second;
  }
  void destroy(const void* handle) { objects_.erase(&(*this)[handle]); }

 private:
  std::map<const void*, std::unique_ptr<T>> objects_;
};

struct Module {
  std::map<std::string, Function*> functions;
};
using Executable = std::vector<Work>;

struct Context {
  std::mutex mutex;
  GlobalMemory memory;
  Handles<Module> modules;
  Handles<Function> functions;
  Handles<Graph> graphs;
  Handles<Executable> executables;
};

/// It is never destroyed, since clients free things while the process ends.
Context& context = *new Context;
thread_local int pushed_contexts = 0;
thread_local Fault last_fault{};

Status guarded(const auto& body) {
  try {
    std::lock_guard lock(context.mutex);
    body();
    return Status::Success;
  } catch (const Fault& fault) {
    last_fault = fault;
    return fault.status;
  }
}

Status in_context(const auto& body) {
  return guarded([&] {
    if (pushed_contexts == 0) fail(Status::InvalidContext, "this thread has no current context");
    body();
  });
}

Status in_stream(const void* stream, const auto& body) {
  return in_context([&] {
    if (stream != nullptr) fail(Status::InvalidHandle, "there is only the default stream");
    body();
  });
}

std::byte* on_device(uint64_t address, size_t bytes) {
  return context.memory.find(address, bytes).at(address);
}

/// A graph keeps no module loaded, so the kernel must still be there when the work is done.
Work work_of(LaunchRequest request) {
  request.function = &context.functions[request.function];
  return [launch = prepare(request), function = request.function] {
    if (context.functions[function].kernel != launch.kernel)
      fail(Status::InvalidHandle, "the module was unloaded");
    if (runs_kernels()) run(launch, context.memory);
  };
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
#pragma GCC visibility push(default)
extern "C" {

// ---- The device and its context ----

int cuInit(unsigned /*flags*/) { return init_status(); }

Status cuGetErrorString(Status status, const char** text) {
  *text = status == last_fault.status ? last_fault.message.c_str() : "the emulator was told to fail";
  return Status::Success;
}

Status cuDriverGetVersion(int* version) {
  return guarded([&] { *version = driver_version(); });
}

Status cuDeviceGetCount(int* count) {
  return guarded([&] { *count = 1; });
}

Status cuDeviceGet(int* device, int number) {
  return guarded([&] {
    if (number != 0) fail(Status::InvalidValue, "there is no device {}", number);
    *device = 0;
  });
}

Status cuDeviceGetName(char* name, int length, int /*device*/) {
  return guarded([&] { std::snprintf(name, length, "PTX emulator"); });
}

Status cuDeviceGetAttribute(int* value, int which, int /*device*/) {
  return guarded([&] { *value = device_attribute(which); });
}

Status cuDevicePrimaryCtxRetain(void** primary, int /*device*/) {
  return guarded([&] { *primary = &context; });
}

Status cuCtxPushCurrent_v2(void* pushed) {
  return guarded([&] {
    if (pushed != &context) fail(Status::InvalidContext, "that is not a context");
    ++pushed_contexts;
  });
}

Status cuCtxPopCurrent_v2(void** popped) {
  return in_context([&] {
    --pushed_contexts;
    if (popped != nullptr) *popped = &context;
  });
}

// ---- Memory ----

Status cuMemAlloc_v2(uint64_t* address, size_t bytes) {
  return in_context([&] { *address = context.memory.allocate(bytes, GlobalMemory::Kind::Device); });
}

Status cuMemFree_v2(uint64_t address) {
  return in_context([&] { context.memory.free(address, GlobalMemory::Kind::Device); });
}

Status cuMemAllocHost_v2(void** block, size_t bytes) {
  return in_context([&] {
    *block = on_device(context.memory.allocate(bytes, GlobalMemory::Kind::Pinned), bytes);
    trace(fmt::format("pin {}", bytes));
  });
}

Status cuMemFreeHost(void* block) {
  return in_context(
      [&] { context.memory.free(reinterpret_cast<uint64_t>(block), GlobalMemory::Kind::Pinned); });
}

Status cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t bytes, void* stream) {
  return in_stream(stream, [&] { std::memcpy(on_device(to, bytes), from, bytes); });
}

Status cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t bytes, void* stream) {
  return in_stream(stream, [&] { std::memcpy(to, on_device(from, bytes), bytes); });
}

Status cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, void* stream) {
  return in_stream(stream, [&] { std::memmove(on_device(to, bytes), on_device(from, bytes), bytes); });
}

// ---- Kernels ----

Status cuModuleLoadData(void** module, const char* ptx) {
  return in_context([&] {
    Module loaded;
    for (Kernel& parsed : parse(with_planted_fault(ptx))) {
      auto kernel = std::make_shared<const Kernel>(std::move(parsed));
      loaded.functions[kernel->name] = context.functions.add({kernel});
    }
    *module = context.modules.add(std::move(loaded));
  });
}

Status cuModuleUnload(void* module) {
  return in_context([&] {
    for (const auto& [name, function] : context.modules[module].functions)
      context.functions.destroy(function);
    context.modules.destroy(module);
  });
}

Status cuModuleGetFunction(void** function, void* module, const char* name) {
  return in_context([&] {
    const auto& functions = context.modules[module].functions;
    if (!functions.contains(name)) fail(Status::NotFound, "the module has no kernel {}", name);
    *function = functions.at(name);
  });
}

Status cuFuncSetAttribute(void* function, int which, int value) {
  return in_context([&] { context.functions[function].set_attribute(which, value); });
}

Status cuLaunchKernel(const Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      void* stream, void** parameters, void** extra) {
  return in_stream(stream, [&] {
    Extents grid{{grid_x, grid_y, grid_z}}, block{{block_x, block_y, block_z}};
    trace(fmt::format("launch {}x{} {}", grid.count(), block.count(),
                      context.functions[function].kernel->name));
    work_of({function, grid, block, shared_bytes, parameters, extra})();
  });
}

Status cuStreamSynchronize(void* stream) {
  return in_stream(stream, [] { trace("synchronise stream"); });
}

Status cuCtxSynchronize() {
  return in_context([] { trace("synchronise context"); });
}

// ---- Graphs ----

Status cuGraphCreate(void** graph, unsigned /*flags*/) {
  return in_context([&] { *graph = context.graphs.add(); });
}

Status cuGraphDestroy(void* graph) {
  return in_context([&] { context.graphs.destroy(graph); });
}

Status cuGraphAddKernelNode_v2(const Graph::Node** node, void* graph, const Graph::Node* const* dependencies,
                               size_t count, const LaunchRequest* request) {
  return in_context([&] { *node = context.graphs[graph].add(work_of(*request), {dependencies, count}); });
}

Status cuGraphInstantiateWithFlags(void** executable, void* graph, uint64_t /*flags*/) {
  return in_context([&] {
    Executable order = context.graphs[graph].schedule();
    trace(fmt::format("instantiate {}", order.size()));
    *executable = context.executables.add(std::move(order));
  });
}

Status cuGraphExecDestroy(void* executable) {
  return in_context([&] { context.executables.destroy(executable); });
}

Status cuGraphLaunch(void* executable, void* stream) {
  return in_stream(stream, [&] {
    trace("replay");
    for (const Work& work : context.executables[executable]) work();
  });
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

}  // namespace emulator
