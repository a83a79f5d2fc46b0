#include "codegen/native.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/Error.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include <atomic>
#include <future>
#include <utility>

#include "codegen/llvm/emit.h"
#include "codegen/llvm/link.h"
#include "loop/passes.h"
#include "support/error.h"

namespace ferrule::codegen {
namespace {

/// The generators have already tiled, unrolled and vectorised. O3 would double the time and gain nothing.
constexpr const char* pipeline =
    "sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,loop-mssa(licm),simplifycfg";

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
    return true;
  }();
}

/// Turns kernels into ELF objects. Each thread needs its own.
class ObjectWriter {
 public:
  explicit ObjectWriter(Target target)
      : target_(std::move(target)),
        triple_(target_.architecture + "-unknown-linux-gnu"),
        machine_(nullptr, LLVMDisposeTargetMachine) {
    if (target_.tune == "host") target_.tune = take_message(LLVMGetHostCPUName());
    LLVMTargetRef backend = nullptr;
    FERRULE_ASSERT(LLVMGetTargetFromTriple(triple_.c_str(), &backend, nullptr) == 0);
    std::string features =
        join(target_.features, ",", [](const std::string& feature) { return "+" + feature; });
    if (features.find("avx512f") != std::string::npos) features += ",+evex512";
    machine_.reset(LLVMCreateTargetMachine(
        backend, triple_.c_str(), target_.architecture == "x86_64" ? "x86-64" : "generic", features.c_str(),
        LLVMCodeGenLevelLess, LLVMRelocPIC, LLVMCodeModelSmall));
  }

  /// With no kernel, the object is empty.
  std::string write(loop::Kernel* kernel) const {
    Owned<LLVMOpaqueContext> context(LLVMContextCreate(), LLVMContextDispose);
    Owned<LLVMOpaqueModule> module(LLVMModuleCreateWithNameInContext("kernel", context.get()),
                                   LLVMDisposeModule);
    Owned<LLVMOpaqueTargetData> layout(LLVMCreateTargetDataLayout(machine_.get()), LLVMDisposeTargetData);
    LLVMSetTarget(module.get(), triple_.c_str());
    LLVMSetModuleDataLayout(module.get(), layout.get());
    if (kernel != nullptr) {
      loop::lower_half_floats(*kernel);
      loop::expand_math(*kernel);
      emit_kernel(*reinterpret_cast<llvm::Module*>(module.get()), *kernel, target_);
    }

    char* message = nullptr;
    auto require = [&](LLVMBool failed) {
      std::string reason = take_message(std::exchange(message, nullptr));
      if (failed != 0) throw Error(ErrorKind::Internal, "internal error: LLVM refused a kernel: {}", reason);
    };
    require(LLVMVerifyModule(module.get(), LLVMReturnStatusAction, &message));
    Owned<LLVMOpaquePassBuilderOptions> options(LLVMCreatePassBuilderOptions(),
                                                LLVMDisposePassBuilderOptions);
    FERRULE_ASSERT(LLVMRunPasses(module.get(), pipeline, machine_.get(), options.get()) == nullptr);
    LLVMMemoryBufferRef buffer = nullptr;
    require(
        LLVMTargetMachineEmitToMemoryBuffer(machine_.get(), module.get(), LLVMObjectFile, &message, &buffer));
    Owned<LLVMOpaqueMemoryBuffer> object(buffer, LLVMDisposeMemoryBuffer);
    return {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
  }

 private:
  Target target_;
  std::string triple_;
  Owned<LLVMOpaqueTargetMachine> machine_;
};

}  // namespace

std::string compile_native(std::vector<loop::Kernel> kernels, const Target& target, int threads,
                           const std::function<void(size_t)>& on_progress) {
  initialize_llvm();
  std::vector<std::string> objects(kernels.size());
  std::atomic<size_t> next = 0, done = 0;
  auto work = [&](bool reports) {
    try {
      ObjectWriter writer(target);
      for (size_t i = next++; i < kernels.size(); i = next++) {
        objects[i] = writer.write(&kernels[i]);
        ++done;
        if (reports) on_progress(done);
      }
    } catch (...) {
      next = kernels.size();
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(threads, kernels.size() / 2))
    helpers.push_back(std::async(std::launch::async, work, false));
  work(true);
  for (std::future<void>& helper : helpers) helper.get();
  return link_shared_object(objects, ObjectWriter(target).write(nullptr));
}

}  // namespace ferrule::codegen
