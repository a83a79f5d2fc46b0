#pragma once

#include <llvm/IR/IRBuilder.h>

#include "support/dtype.h"

namespace ferrule::codegen {

/// 32-bit words, each full of small integers.
struct Words {
  DType parts;
  llvm::Value* bits;
};

/// Adds to each lane of `sum` the products of the parts of `a` and `b`, exactly. It takes one instruction, or
/// two, if the CPU's `features` have them.
llvm::Value* emit_dot(llvm::IRBuilder<>& ir, const std::vector<std::string>& features, Words a, Words b,
                      llvm::Value* sum);

}  // namespace ferrule::codegen
