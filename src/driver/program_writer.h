#pragma once

#include "driver/interface.h"
#include "driver/kernel_set.h"
#include "runtime/program.h"

namespace ferrule::driver {

/// A Program on its way, with what its regions and routines share.
class ProgramWriter {
 public:
  ProgramWriter(const ir::Function& main, const Context& context);

  /// Generates the kernels of a fused dataflow function, and lays out its launches and memory. `symbols`
  /// must hold every size that it mentions. Returns its number.
  int32_t add_region(const ir::Function& function, const ir::Dims& symbols);
  /// The same elements are stored once.
  int32_t add_constant(const runtime::Tensor& value);

  /// Compiles the kernels.
  runtime::Program finish();

  const Interface interface;
  runtime::Program program;
  /// A model must outlive changes to the file that its weights came from. One that runs at once need not.
  bool copies_borrowed_constants = true;

 private:
  class RegionWriter;

  const Context& context_;
  KernelSet kernels_;
  std::map<std::pair<const void*, int64_t>, int32_t> constants_;
};

}  // namespace ferrule::driver
