#pragma once

#include <memory>

#include "loop/stmt.h"
#include "target/target.h"

struct LLVMOpaqueTargetMachine;

namespace ferrule::codegen {

/// Turns kernels into ELF objects for the target's CPU, or into PTX. Each thread needs its own.
class LlvmMachine {
 public:
  LlvmMachine(Target target, bool for_cuda);

  /// With no kernel, the result defines nothing.
  std::string compile(const loop::Kernel* kernel) const;

 private:
  Target target_;
  bool for_cuda_;
  std::string triple_;
  std::shared_ptr<LLVMOpaqueTargetMachine> machine_;
};

}  // namespace ferrule::codegen
