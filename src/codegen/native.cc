#include "codegen/native.h"

#include "codegen/llvm/emit.h"
#include "codegen/llvm/link.h"
#include "codegen/llvm/machine.h"
#include "support/file.h"
#include "support/text.h"

namespace ferrule::codegen {

NativeBatch::NativeBatch(const Target& target, int threads)
    : Batch(target, threads, [target] {
        return [machine = LlvmMachine(target, /*for_cuda=*/false)](const loop::Kernel& kernel) {
          return machine.compile(kernel);
        };
      }) {}

std::string NativeBatch::archive(const OnProgress& on_progress) { return make_archive(finish(on_progress)); }

std::string compile_data(const std::vector<Data>& symbols, const Target& target) {
  return LlvmMachine(target, /*for_cuda=*/false).compile([&](llvm::Module& module) {
    for (const Data& symbol : symbols) emit_data(module, symbol.name, symbol.bytes, symbol.functions);
  });
}

std::string link_native(const std::vector<std::string_view>& inputs, const Target& target,
                        const Exports* exports) {
  std::string nothing = compile_data({}, target);
  if (exports == nullptr) return link_shared_object(inputs, nothing);
  std::vector<std::string> options = {"--soname=" + exports->library, "--strip-all", "-z", "now"};
  std::string names;
  for (const auto& [name, symbol] : exports->symbols) {
    options.push_back(fmt::format("--defsym={}={}", name, symbol));
    names += name + "; ";
  }
  TemporaryFile script(fmt::format("{{ global: {}local: *; }};", names));
  options.push_back("--version-script=" + script.path());
  return link_shared_object(inputs, nothing, std::move(options));
}

}  // namespace ferrule::codegen
