#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "loop/stmt.h"
#include "target/target.h"

namespace ferrule::codegen {

/// Called on the compiling thread with how many kernels are done. It may throw to cancel.
using OnProgress = std::function<void(size_t done)>;
using KernelCompiler = std::function<std::string(const loop::Kernel&)>;

/// Runs the loop passes on kernels and compiles them. Other threads start on each while the next is being
/// made.
class Batch {
 public:
  /// Each thread makes its own compiler.
  Batch(Target target, int threads, std::function<KernelCompiler()> make_compiler);
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch();

  void add(loop::Kernel kernel);
  /// Joins in, and gives the code of each.
  std::vector<std::string> finish(const OnProgress& on_progress);

 private:
  struct Queue;
  std::unique_ptr<Queue> queue_;
};

}  // namespace ferrule::codegen
