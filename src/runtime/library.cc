#include "runtime/library.h"

#include <dlfcn.h>

#include "support/error.h"

namespace ferrule::runtime {

Library::Library(std::string_view image)
    : file_(Descriptor::in_memory(image)), handle_(dlopen(file_.path().c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) throw Error(ErrorKind::File, "cannot load the model's kernels: {}", dlerror());
}

Library::~Library() { dlclose(handle_); }

KernelFunction Library::kernel(const std::string& symbol) const {
  void* address = dlsym(handle_, symbol.c_str());
  if (address == nullptr)
    throw Error(ErrorKind::Format, "the model is damaged: it lacks kernel {}", quote(symbol));
  return reinterpret_cast<KernelFunction>(address);
}

}  // namespace ferrule::runtime
