#include "codegen/native.h"

#include "codegen/llvm/link.h"
#include "codegen/llvm/machine.h"

namespace ferrule::codegen {

std::string compile_native(std::vector<loop::Kernel> kernels, const Target& target, int threads,
                           const OnProgress& on_progress) {
  auto make_compiler = [&] {
    return [machine = LlvmMachine(target, /*for_cuda=*/false)](const loop::Kernel& kernel) {
      return machine.compile(&kernel);
    };
  };
  return link_shared_object(compile_batch(kernels, threads, make_compiler, on_progress),
                            LlvmMachine(target, /*for_cuda=*/false).compile(nullptr));
}

}  // namespace ferrule::codegen
