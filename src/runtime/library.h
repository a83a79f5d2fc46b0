#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace ferrule::runtime {

/// A CPU kernel does share `task` of `tasks` of its work. It allocates nothing and starts no threads, and
/// returns 0, or the number of the check that failed.
using KernelFunction = int32_t (*)(void* const* buffers, const int64_t* sizes, void* scratch, int64_t task,
                                   int64_t tasks);

/// A shared object of kernels, placed in memory of its own. The system's loader is not used: it needs a path,
/// and takes two objects that came by one path for the same.
class Library {
 public:
  explicit Library(std::string_view image);

  KernelFunction kernel(const std::string& symbol) const;

 private:
  std::shared_ptr<char> memory_;
  std::map<std::string, uint64_t> offsets_;  ///< Of the symbols that it defines.
};

}  // namespace ferrule::runtime
