#pragma once

#include <unordered_set>

#include "emit/dead_weights.h"
#include "emit/interface.h"
#include "emit/kernel_set.h"
#include "runtime/program.h"

namespace ferrule::emit {

/// A Program on its way, with what its regions and routines share.
class ProgramWriter {
 public:
  ProgramWriter(const ir::Function& main, const Context& context);

  /// For a fused dataflow function. `symbols` must hold every size that it mentions. Returns its number.
  int32_t add_region(const ir::Function& function, const ir::Dims& symbols);
  /// If `atom` is computed when the model is loaded, which of the preparation's results it is.
  std::optional<int32_t> number_of_prepared(const ir::Expr& atom);
  /// The same elements are stored once.
  int32_t add_constant(const runtime::Tensor& value);

  /// Compiles the kernels.
  runtime::Program finish();

  const Context& context;
  const Interface interface;
  runtime::Program program;
  KernelSet kernels;
  DeadWeights dead_weights;
  /// A model must outlive changes to the file that its weights came from. One that runs at once need not.
  bool copies_borrowed_constants = true;

 private:
  /// Whether it is an `ops::AtLoad`, or follows from such and constants alone.
  bool runs_at_load(const ir::Binding& binding) const;

  std::map<std::string_view, int32_t> constants_;  ///< By content, so that equal weights are held once.
  std::vector<ir::Binding> preparation_;
  std::unordered_set<ir::Expr> prepared_;  ///< What it binds.
  ir::Exprs prepared_results_;
};

}  // namespace ferrule::emit
