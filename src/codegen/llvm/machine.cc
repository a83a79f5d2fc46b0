#include "codegen/llvm/machine.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/Error.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <utility>

#include "support/error.h"

namespace ferrule::codegen {
namespace {

/// The generators have already tiled, unrolled and vectorised. O3 would double the time and gain nothing.
constexpr const char* pipeline =
    "always-inline,function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,loop-mssa(licm),"
    "simplifycfg)";

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string take_message(char* message) {
  Owned<char> owned(message, LLVMDisposeMessage);
  return message != nullptr ? message : "";
}

void initialize_llvm() {
  [[maybe_unused]] static const bool done = [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    return true;
  }();
}

}  // namespace

LlvmMachine::LlvmMachine(Target target, bool for_cuda)
    : target_(std::move(target)),
      for_cuda_(for_cuda),
      triple_(for_cuda ? "nvptx64-nvidia-cuda" : target_.architecture + "-unknown-linux-gnu") {
  initialize_llvm();
  if (target_.tune == "host") target_.tune = take_message(LLVMGetHostCPUName());
  LLVMTargetRef backend = nullptr;
  FERRULE_ASSERT(LLVMGetTargetFromTriple(triple_.c_str(), &backend, nullptr) == 0);
  std::string processor = target_.architecture == "x86_64" ? "x86-64" : "generic";
  std::string features =
      join(target_.features, ",", [](const std::string& feature) { return "+" + feature; });
  if (features.find("avx512f") != std::string::npos) features += ",+evex512";
  if (features.find("avx2") != std::string::npos) features += ",+fast-gather";
  // LLVM would split `vpdpwssd` in two to shorten its chain, and so halve the speed of a tile that has many.
  if (features.find("vnni") != std::string::npos) features += ",+fast-dpwssd";
  if (for_cuda) {
    bool is_hopper = target_.compute_capability == 90;
    processor = is_hopper ? "sm_90a" : fmt::format("sm_{}", target_.compute_capability);
    features = is_hopper ? "+ptx80" : "+ptx70";
  }
  machine_ = {LLVMCreateTargetMachine(backend, triple_.c_str(), processor.c_str(), features.c_str(),
                                      LLVMCodeGenLevelLess, LLVMRelocPIC, LLVMCodeModelSmall),
              LLVMDisposeTargetMachine};
}

std::string LlvmMachine::compile(const loop::Kernel& kernel) const {
  return compile([&](llvm::Module& module) {
    for_cuda_ ? emit_cuda_kernel(module, kernel) : emit_kernel(module, kernel, target_);
  });
}

std::string LlvmMachine::compile(const std::function<void(llvm::Module&)>& fill) const {
  Owned<LLVMOpaqueContext> context(LLVMContextCreate(), LLVMContextDispose);
  Owned<LLVMOpaqueModule> module(LLVMModuleCreateWithNameInContext("kernel", context.get()),
                                 LLVMDisposeModule);
  Owned<LLVMOpaqueTargetData> layout(LLVMCreateTargetDataLayout(machine_.get()), LLVMDisposeTargetData);
  LLVMSetTarget(module.get(), triple_.c_str());
  LLVMSetModuleDataLayout(module.get(), layout.get());
  auto& contents = *reinterpret_cast<llvm::Module*>(module.get());
  fill(contents);

  char* message = nullptr;
  auto require = [&](LLVMBool failed) {
    std::string reason = take_message(std::exchange(message, nullptr));
    if (failed != 0) throw Error(ErrorKind::Internal, "internal error: LLVM refused a kernel: {}", reason);
  };
  require(LLVMVerifyModule(module.get(), LLVMReturnStatusAction, &message));
  Owned<LLVMOpaquePassBuilderOptions> options(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  FERRULE_ASSERT(LLVMRunPasses(module.get(), pipeline, machine_.get(), options.get()) == nullptr);
  hide_divisions(contents);
  if (for_cuda_) {
    restore_additions(contents);
  } else {
    hide_invariants(contents);
    pad_odd_vectors(contents);
  }
  LLVMMemoryBufferRef buffer = nullptr;
  require(LLVMTargetMachineEmitToMemoryBuffer(
      machine_.get(), module.get(), for_cuda_ ? LLVMAssemblyFile : LLVMObjectFile, &message, &buffer));
  Owned<LLVMOpaqueMemoryBuffer> object(buffer, LLVMDisposeMemoryBuffer);
  return {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
}

}  // namespace ferrule::codegen
