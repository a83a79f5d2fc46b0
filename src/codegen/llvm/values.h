#pragma once

#include <llvm/IR/IRBuilder.h>

#include <unordered_map>

#include "arith/expr.h"

namespace ferrule::codegen {

using arith::Expr;

/// Translates expressions to LLVM values at the builder's insertion point.
class ValueEmitter {
 public:
  explicit ValueEmitter(llvm::IRBuilder<>& builder) : ir_(builder) {}

  /// Gives a buffer its address, or any other variable a value that never changes.
  void bind(const Expr& var, llvm::Value* value) { bound_[var] = value; }
  void assign(const Expr& var, const Expr& value) { assign(var, this->value(value, var->lanes)); }
  void assign(const Expr& var, llvm::Value* value);

  llvm::Value* value(const Expr& e);
  llvm::Value* address(const Expr& buffer, const Expr& index);
  void store(const Expr& buffer, const Expr& index, const Expr& value, const Expr& mask);

  /// Values are reused within a statement only: the next one may see other memory and variables.
  void end_statement() { known_.clear(); }

  llvm::Type* memory_type(DType dtype);
  llvm::AllocaInst* stack_slot(llvm::Type* type);
  llvm::BasicBlock* new_block(const char* name);

  std::vector<std::string> features;  ///< Of the CPU.
  arith::Exprs tables;                ///< As in `loop::Kernel`.

  struct Gpu {
    arith::Exprs unchanging;  ///< The buffers that no thread writes.
    /// If set, a thread that fails a check notes it here and goes on, touching only the first 16 bytes of
    /// each buffer. So it still meets the others at shuffles and barriers.
    llvm::Value* status = nullptr;
  };
  std::optional<Gpu> gpu;

 private:
  llvm::Type* type(DType dtype, int lanes);
  llvm::Value* splat(llvm::Value* value, int lanes);
  llvm::Value* value(const Expr& e, int lanes) { return splat(value(e), lanes); }
  llvm::Value* compute(const Expr& e);
  /// Evaluates `e` on a path, or in lanes, that the rest of the statement may not take.
  llvm::Value* conditionally(const Expr& e, int lanes, llvm::Value* mask);
  llvm::Value* branch(llvm::Value* condition, llvm::function_ref<llvm::Value*()> then_value,
                      llvm::function_ref<llvm::Value*()> else_value);
  llvm::Value* lazy_choice(const Expr& e);
  llvm::Value* lane_comparison(const Expr& e);
  llvm::Value* checked_index(const Expr& e);
  llvm::Align alignment(const Expr& buffer, const Expr& index) const;
  llvm::Value* load(const Expr& buffer, const Expr& index);
  llvm::Value* load_scalar(const Expr& buffer, const Expr& index);
  llvm::Value* load_strided(const Expr& buffer, const Expr& index, const Expr& base, const Expr& stride);
  llvm::Value* load_neighbours(const Expr& buffer, const Expr& index);
  llvm::Value* across_lanes(const Expr& e);
  llvm::Value* dot_product(const Expr& e);
  llvm::Value* dot_square(const Expr& e);
  /// From where the first lane of a load lies, whatever its dtype.
  llvm::Value* load_words(const Expr& first, int count);

  llvm::IRBuilder<>& ir_;
  std::unordered_map<Expr, llvm::Value*> bound_, known_;
  std::unordered_map<Expr, llvm::AllocaInst*> variables_;
  llvm::Value* mask_ = nullptr;  ///< The lanes that may touch memory; null for all.
};

}  // namespace ferrule::codegen
