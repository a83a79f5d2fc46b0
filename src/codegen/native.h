#pragma once

#include <map>

#include "codegen/batch.h"
#include "target/target.h"

namespace ferrule::codegen {

/// Compiles kernels into an archive of ELF objects, which define a `runtime::KernelFunction` under each one's
/// name.
class NativeBatch : public Batch {
 public:
  NativeBatch(const Target& target, int threads);
  std::string archive(const OnProgress& on_progress);
};

/// A read-only symbol that starts on a cache line. It holds bytes, or else the addresses of functions.
struct Data {
  std::string name;
  std::string_view bytes;
  std::vector<std::string> functions;
};

/// An ELF object that defines them.
std::string compile_data(const std::vector<Data>& symbols, const Target& target);

/// What a library for other programs to link to is called, and shows of itself.
struct Exports {
  std::string library;
  std::map<std::string, std::string> symbols;  ///< Each name is a C identifier, for a symbol of the inputs.
};

/// Makes one ELF shared object of objects and archives. Without `exports`, it exports every symbol.
std::string link_native(const std::vector<std::string_view>& inputs, const Target& target,
                        const Exports* exports = nullptr);

}  // namespace ferrule::codegen
