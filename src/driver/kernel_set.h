#pragma once

#include <unordered_map>

#include "driver/progress.h"
#include "ir/expr.h"
#include "loop/stmt.h"
#include "runtime/program.h"
#include "target/target.h"

namespace ferrule::driver {

/// What every stage of one compile shares.
struct Context {
  Target target;
  int threads = 1;  ///< For compiling.
  Progress progress = [](std::string_view, size_t, size_t) {};
  bool winograd = true;
};

/// The kernels of one program. Equal fused functions share a kernel.
class KernelSet {
 public:
  using Generator = std::function<loop::Kernel(const ir::Function&)>;
  explicit KernelSet(Generator generate) : generate_(std::move(generate)) {}

  /// The number of the kernel for a call of a fused function.
  int32_t add(const ir::Expr& call);
  void add(loop::Kernel kernel) { kernels_.push_back(std::move(kernel)); }
  const std::vector<loop::Kernel>& kernels() const { return kernels_; }

  /// A shared object that holds them all.
  Bytes compile(const Context& context) const;

 private:
  Generator generate_;
  std::vector<loop::Kernel> kernels_;
  std::unordered_map<std::string, int32_t> numbers_;
};

/// The signature of a flat function, and its symbolic sizes in the signature's numbering.
struct Interface {
  runtime::Signature signature;
  ir::Dims symbols;

  explicit Interface(const ir::Function& function);
};

/// Whether the variable FERRULE_DUMP, a list with commas, holds `stage` or `all`.
bool wants_dump(std::string_view stage);

}  // namespace ferrule::driver
