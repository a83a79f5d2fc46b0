#pragma once

#include <llvm/IR/IRBuilder.h>

#include "arith/expr.h"

namespace ferrule::codegen {

/// An element-wise operation on `dtype` operands of one width. `e` says what is known about them.
llvm::Value* emit_arithmetic(llvm::IRBuilder<>& ir, const arith::Expr& e,
                             llvm::ArrayRef<llvm::Value*> operands);

/// Add, Mul, Min or Max.
llvm::Value* emit_combine(llvm::IRBuilder<>& ir, arith::Op op, DType dtype, llvm::Value* a, llvm::Value* b);

llvm::Value* emit_cast(llvm::IRBuilder<>& ir, DType from, DType to, llvm::Value* value, llvm::Type* type);

/// The smaller or larger of two floats, in one instruction. If either is NaN, it is `a`.
llvm::Value* emit_ordered_extreme(llvm::IRBuilder<>& ir, arith::Op op, llvm::Value* a, llvm::Value* b);

}  // namespace ferrule::codegen
