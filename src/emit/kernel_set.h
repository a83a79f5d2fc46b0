#pragma once

#include <unordered_map>

#include "emit/context.h"
#include "ir/expr.h"
#include "loop/stmt.h"
#include "runtime/program.h"

namespace ferrule::emit {

/// A kernel, and what it must be given in the sizes of one caller.
struct KernelCall {
  int32_t kernel = 0;
  ir::Dims sizes;
  ir::Dim max_tasks, scratch_bytes;
};

/// The kernels of one program. Fused functions that differ only in the names of their sizes share one.
class KernelSet {
 public:
  using Generator = std::function<loop::Kernel(const ir::Function&)>;
  explicit KernelSet(Generator generate) : generate_(std::move(generate)) {}

  /// For a call of a fused function.
  KernelCall add(const ir::Expr& call);
  /// Returns its number among the CPU's kernels or the GPU's, which is added to its name.
  int32_t add(loop::Kernel kernel);

  /// Fills in the program's code, and its lists of kernels.
  void compile(const Context& context, runtime::Program& program) const;

 private:
  Generator generate_;
  std::vector<loop::Kernel> kernels_, device_kernels_;
  std::unordered_map<std::string, KernelCall> calls_;  ///< In each kernel's own sizes.
};

}  // namespace ferrule::emit
