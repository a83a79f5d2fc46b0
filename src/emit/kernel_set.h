#pragma once

#include <unordered_map>

#include "codegen/native.h"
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
  using Generator = std::function<std::vector<loop::Kernel>(const ir::Function&)>;
  KernelSet(const Context& context, Generator generate)
      : context_(context), generate_(std::move(generate)), batch_(context.target, context.threads) {}

  /// For a call of a fused function. If there are several, they are alternatives.
  std::vector<KernelCall> add(const ir::Expr& call, bool flushes_subnormals = false);
  /// Returns its number among the CPU's kernels or the GPU's, which is added to its name.
  int32_t add(loop::Kernel kernel);

  /// Fills in the program's code, its lists of kernels, and the features that those need.
  void finish(runtime::Program& program);

 private:
  Context context_;
  Generator generate_;
  codegen::NativeBatch batch_;
  std::vector<std::string> names_;  ///< Of the kernels in it.
  bool uses_matrix_unit_ = false;
  std::vector<loop::Kernel> device_kernels_;
  std::unordered_map<std::string, std::vector<KernelCall>> calls_;  ///< In each kernel's own sizes.
};

}  // namespace ferrule::emit
