#pragma once

#include "loop/stmt.h"
#include "target/target.h"

namespace llvm {
class Module;
}

namespace ferrule::codegen {

/// Adds `kernel` to `module`. It must hold no 16-bit floats.
void emit_kernel(llvm::Module& module, const loop::Kernel& kernel, const Target& target);

/// The same for CUDA. The entry point takes the address of its arguments, as runtime/device_runner.h lays
/// them out.
void emit_cuda_kernel(llvm::Module& module, const loop::Kernel& kernel);

/// Adds a `codegen::Data`.
void emit_data(llvm::Module& module, const std::string& name, std::string_view bytes,
               const std::vector<std::string>& functions);

/// LLVM's loop strength reduction rebuilds addresses, and leaves any that depends on a division by a variable
/// in the innermost loop, which can halve a tile's speed. This freezes such results, so that it cannot see
/// how they were made. Call it after the optimiser, which would move the freezes.
void hide_divisions(llvm::Module& module);

/// The same for all that an innermost loop's addresses take from outside it. Trying every way to regroup
/// those would be a quarter of a compile. A GPU has no registers to spare for this.
void hide_invariants(llvm::Module& module);

/// LLVM passes a vector of 48 lanes from one block to another as 48 scalars, and likewise for any number that
/// is not a power of two. This pads such vectors for the crossing. Call it after the optimiser.
void pad_odd_vectors(llvm::Module& module);

/// Undoes LLVM's turning of a sum into an `or`, where a branch's condition shows that its terms share no bit.
/// The passes for NVPTX would move that out of its branch, and use it in place of an equal sum that has no
/// condition.
void restore_additions(llvm::Module& module);

}  // namespace ferrule::codegen
