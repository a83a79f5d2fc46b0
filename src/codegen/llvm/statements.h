#pragma once

#include <llvm/IR/Module.h>

#include "codegen/llvm/values.h"
#include "loop/stmt.h"
#include "support/error.h"

namespace ferrule::codegen {

/// Translates a kernel's statements. A subclass writes the entry point, for a CPU or for CUDA.
class KernelEmitter {
 public:
  KernelEmitter(llvm::Module& module, const loop::Kernel& kernel)
      : module(module), kernel(kernel), ir(module.getContext()), values(ir) {}
  KernelEmitter(const KernelEmitter&) = delete;
  KernelEmitter& operator=(const KernelEmitter&) = delete;
  virtual ~KernelEmitter() = default;

 protected:
  struct Steps {
    llvm::Value *begin, *end, *step;
  };

  /// Adds the attributes that every function needs.
  virtual void describe(llvm::Function& function) = 0;
  virtual void begin_body(llvm::Function& /*body*/) {}
  virtual llvm::Value* final_status() { return ir.getInt32(0); }
  /// The iterations of a parallel loop that fall to `task`.
  virtual Steps share_of(llvm::Value* count, llvm::Value* task, llvm::Value* tasks) = 0;
  virtual void emit(const loop::Intrinsic& /*call*/) { FERRULE_UNREACHABLE(); }

  llvm::Function* begin_function(const std::string& name, llvm::Type* result,
                                 llvm::ArrayRef<llvm::Type*> parameters);
  /// Takes the buffers, the sizes, this thread's scratch memory, the task and the number of tasks. Gives the
  /// status.
  llvm::Value* call_body(const std::vector<llvm::Value*>& arguments);

  llvm::Module& module;
  const loop::Kernel& kernel;
  llvm::IRBuilder<> ir;
  ValueEmitter values;

 private:
  void place_scratch(size_t i, llvm::Value* memory);
  void emit(const loop::Block& block);
  void emit(const loop::For& loop);
  void emit(const loop::While& loop);
  void emit(const loop::Branch& branch);
  void emit(const loop::Assign& assign);
  void emit(const loop::Store& store);
  void emit(const loop::Prefetch& prefetch);

  llvm::Value *task_ = nullptr, *tasks_ = nullptr;
};

}  // namespace ferrule::codegen
