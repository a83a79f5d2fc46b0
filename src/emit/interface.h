#pragma once

// Types, as the runtime checks them.

#include "import/source.h"
#include "runtime/program.h"

namespace ferrule::emit {

/// The names among the type's dimensions are numbered by their places in `symbols`, to which new ones are
/// added. Formulas are shown, and not checked.
runtime::Port make_port(std::string name, const ir::Type& type, ir::Dims& symbols);

/// The signature of an entry point, and its symbolic sizes in the signature's numbering.
struct Interface {
  runtime::Signature signature;
  ir::Dims symbols;

  /// For a normalised function.
  explicit Interface(const ir::Function& function);
  Interface(const ir::Function& function, const ir::FuncType& type);

  /// Says which input gives the size, if one does.
  runtime::SizeName name_of(const ir::Dim& size) const;
};

void annotate(runtime::Signature& signature, const import::PortNotes& notes);

/// A requirement whose message starts like this limits the sizes that a model takes. The rest of the
/// message's first line is the condition.
inline constexpr std::string_view condition_prefix = "the model was traced only for sizes where ";

/// Those conditions, for users to see before a run is refused.
std::vector<std::string> size_conditions(const runtime::Program& program);

/// Those of all the module's data types.
std::vector<runtime::Constructor> list_constructors(const ir::Module& module);
int32_t constructor_number(const std::vector<runtime::Constructor>& list, const std::string& name);

}  // namespace ferrule::emit
