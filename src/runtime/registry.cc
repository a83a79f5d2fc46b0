#include "runtime/registry.h"

#include <dlfcn.h>
#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <tuple>

#include "support/fork_safe_mutex.h"

namespace ferrule::runtime {
namespace {

/// That of a plugin which does not give its own.
constexpr int unmarked_interface = 1;

/// Differs once a file has been replaced or written to.
using FileStamp = std::tuple<dev_t, ino_t, off_t, time_t, int64_t>;

FileStamp stamp_of(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return {status.st_dev, status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

/// Never destroyed: its functions may belong to an interpreter that has already shut down.
struct Registry {
  std::map<std::string, RefObject, std::less<>> functions;
  std::map<void*, FileStamp> plugins;

  static Registry& get() {
    static auto* registry = new Registry;
    return *registry;
  }
};

struct NativeFunction final : FunctionObject {
  explicit NativeFunction(std::function<Value(std::span<Value>)> body) : body(std::move(body)) {}
  Value call(const Value& /*self*/, std::span<Value> args) const override { return body(args); }
  std::function<Value(std::span<Value>)> body;
};

}  // namespace

RegistryEntry::RegistryEntry(std::string_view name) {
  std::lock_guard lock(fork_safe_mutex<Registry>());
  entry_ = &*Registry::get().functions.try_emplace(std::string(name)).first;
}

Value RegistryEntry::get() const {
  Value function = entry_->second.read();
  if (function.kind() == ValueKind::None)
    throw Error(ErrorKind::Value, "no function is registered as {}", quote(entry_->first));
  return function;
}

Value make_variadic(std::function<Value(std::span<Value>)> body) {
  return Value::make<NativeFunction>(std::move(body));
}

void register_function(std::string_view name, Value function, bool replace) {
  if (function.kind() != ValueKind::None) expect<FunctionObject>(function, "a function to register");
  Value earlier;  // Released after the lock: that may run any code.
  std::lock_guard lock(fork_safe_mutex<Registry>());
  RefObject& slot = Registry::get().functions.try_emplace(std::string(name)).first->second;
  if (!replace && slot.read().kind() != ValueKind::None)
    throw Error(ErrorKind::Value, "a function is already registered as {}", quote(name));
  earlier = slot.exchange(std::move(function));
}

Value get_function(std::string_view name) { return RegistryEntry(name).get(); }

std::vector<std::string> function_names() {
  std::vector<std::string> names;
  std::lock_guard lock(fork_safe_mutex<Registry>());
  for (const auto& [name, slot] : Registry::get().functions) {
    if (slot.read().kind() != ValueKind::None) names.push_back(name);
  }
  return names;
}

void load_plugin(const std::string& path) {
  // The loader would search for a bare name, and it takes a path that it has seen before for the same file.
  std::string whole_path = std::filesystem::absolute(std::filesystem::path(".") / path);
  void* library = dlopen(whole_path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr)
    throw Error(ErrorKind::File, "cannot load plugin {}: {}", quote(path), printable(dlerror()));
  void* start = dlsym(library, "ferrule_plugin");
  if (start == nullptr)
    throw Error(ErrorKind::Format, "{} is not a plugin: it has no function ferrule_plugin", quote(path));
  auto* interface = reinterpret_cast<int (*)()>(dlsym(library, "ferrule_plugin_interface"));
  if ((interface != nullptr ? interface() : unmarked_interface) != plugin_interface) {
    throw Error(ErrorKind::Format, "plugin {} was built against another release of Ferrule", quote(path))
        .hint("build it again");
  }
  FileStamp stamp = stamp_of(whole_path);
  {
    std::lock_guard lock(fork_safe_mutex<Registry>());
    if (auto known = Registry::get().plugins.find(library); known != Registry::get().plugins.end()) {
      if (known->second == stamp) return;
      throw Error(ErrorKind::File, "plugin {} has changed since this process loaded it", quote(path))
          .hint("a plugin is never unloaded, so start a new process");
    }
  }
  reinterpret_cast<void (*)()>(start)();
  std::lock_guard lock(fork_safe_mutex<Registry>());
  Registry::get().plugins.emplace(library, stamp);
}

void detail::require_arity(size_t given, size_t wanted) {
  if (given != wanted)
    throw Error(ErrorKind::Type, "the function takes {} arguments, but was given {}", wanted, given);
}

}  // namespace ferrule::runtime
