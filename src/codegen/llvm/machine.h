#pragma once

#include <functional>
#include <memory>

#include "codegen/llvm/emit.h"

struct LLVMOpaqueTargetMachine;

namespace ferrule::codegen {

/// Turns kernels into ELF objects for the target's CPU, or into PTX. Each thread needs its own.
class LlvmMachine {
 public:
  LlvmMachine(Target target, bool for_cuda);

  std::string compile(const loop::Kernel& kernel) const;
  /// Whatever `fill` puts into an empty module.
  std::string compile(const std::function<void(llvm::Module&)>& fill) const;

 private:
  Target target_;
  bool for_cuda_;
  std::string triple_;
  std::shared_ptr<LLVMOpaqueTargetMachine> machine_;
};

}  // namespace ferrule::codegen
