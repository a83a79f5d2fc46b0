#include "codegen/device.h"

#include "codegen/llvm/machine.h"
#include "codegen/spirv/shader.h"

namespace ferrule::codegen {

std::vector<DeviceCode> compile_for_device(const std::vector<loop::Kernel>& kernels, const Target& target,
                                           int threads, const OnProgress& on_progress) {
  bool is_cuda = target.device == "cuda";
  auto make_compiler = [&]() -> KernelCompiler {
    if (!is_cuda) return compile_shader;
    Target newer = target;
    newer.compute_capability = 90;
    return [portable = LlvmMachine(target, /*for_cuda=*/true),
            hopper = LlvmMachine(newer, /*for_cuda=*/true)](const loop::Kernel& kernel) {
      return (kernel.is_for_hopper ? hopper : portable).compile(kernel);
    };
  };
  Batch batch(target, threads, make_compiler);
  for (const loop::Kernel& kernel : kernels) batch.add(kernel);
  std::vector<DeviceCode> results;
  for (std::string& code : batch.finish(on_progress)) {
    const loop::Kernel& kernel = kernels[results.size()];
    results.push_back(
        {kernel.name, std::move(code), kernel.threads, shared_offset(kernel, kernel.scratch.size())});
  }
  return results;
}

}  // namespace ferrule::codegen
