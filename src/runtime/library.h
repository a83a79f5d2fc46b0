#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "runtime/runner.h"

namespace ferrule::runtime {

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
