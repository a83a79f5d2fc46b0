#pragma once

// Arithmetic on 32-bit words that are full of small numbers.

#include <llvm/IR/IRBuilder.h>

#include "arith/expr.h"
#include "support/lists.h"

namespace ferrule::codegen {

/// As `arith::dot`. It takes one instruction, or two, if the CPU's `features` have them.
llvm::Value* emit_dot(llvm::IRBuilder<>& ir, const std::vector<std::string>& features, arith::DotParts parts,
                      llvm::Value* a, llvm::Value* b, llvm::Value* sum);

/// As `arith::dot_square`, with both rows in one vector of words, and both columns in another.
llvm::Value* emit_dot_square(llvm::IRBuilder<>& ir, const std::vector<std::string>& features,
                             arith::DotParts parts, llvm::Value* rows, llvm::Value* columns,
                             llvm::Value* sums);

/// As `arith::Op::Translate`.
llvm::Value* emit_translation(llvm::IRBuilder<>& ir, const std::vector<std::string>& features,
                              llvm::Value* words, const Ints& table);

/// The bytes at some `indices` of a table of 256, which AVX-512 holds in four registers.
llvm::Value* emit_lookup(llvm::IRBuilder<>& ir, llvm::Value* table, llvm::Value* indices);

}  // namespace ferrule::codegen
