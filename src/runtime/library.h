#pragma once

#include <cstdint>
#include <string>

#include "support/file.h"

namespace ferrule::runtime {

/// A CPU kernel does share `task` of `tasks` of its work. It allocates nothing and starts no threads, and
/// returns 0, or the number of the check that failed.
using KernelFunction = int32_t (*)(void* const* buffers, const int64_t* sizes, void* scratch, int64_t task,
                                   int64_t tasks);

/// A shared object loaded from memory.
class Library {
 public:
  explicit Library(std::string_view image);
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library();

  KernelFunction kernel(const std::string& symbol) const;

 private:
  /// The loader knows a library by its path. Holding the descriptor keeps that path from being reused.
  Descriptor file_;
  void* handle_;
};

}  // namespace ferrule::runtime
