#include "codegen/llvm/emit.h"

#include <llvm/IR/Module.h>

#include "codegen/llvm/values.h"
#include "support/lists.h"

namespace ferrule::codegen {
namespace {

using llvm::Value;

class KernelEmitter {
 public:
  KernelEmitter(llvm::Module& module, const loop::Kernel& kernel, const Target& target)
      : module_(module), kernel_(kernel), target_(target), ir_(module.getContext()), values_(ir_) {}

  /// The exported function unpacks its arrays and calls the body, where each pointer is an argument and
  /// so can be marked as aliasing no other.
  void emit() {
    llvm::Type *pointer = ir_.getPtrTy(), *size = ir_.getInt64Ty();
    llvm::Function* entry = begin_function(kernel_.name, {pointer, pointer, pointer, size, size});
    std::vector<Value*> arguments;
    arguments.reserve(kernel_.buffers.size() + kernel_.sizes.size() + 3);
    for (size_t i = 0; i < kernel_.buffers.size(); ++i) {
      arguments.push_back(ir_.CreateLoad(pointer, ir_.CreateConstGEP1_64(pointer, entry->getArg(0), i)));
    }
    for (size_t i = 0; i < kernel_.sizes.size(); ++i) {
      arguments.push_back(ir_.CreateLoad(size, ir_.CreateConstGEP1_64(size, entry->getArg(1), i)));
    }
    arguments.insert(arguments.end(), {entry->getArg(2), entry->getArg(3), entry->getArg(4)});
    llvm::BasicBlock* unpacked = ir_.GetInsertBlock();
    llvm::Function* body = emit_body(map(arguments, [](Value* argument) { return argument->getType(); }));
    ir_.SetInsertPoint(unpacked);
    ir_.CreateRet(ir_.CreateCall(body, arguments));
  }

 private:
  llvm::Function* begin_function(const std::string& name, llvm::ArrayRef<llvm::Type*> parameters) {
    auto* function = llvm::Function::Create(llvm::FunctionType::get(ir_.getInt32Ty(), parameters, false),
                                            llvm::Function::ExternalLinkage, name, module_);
    function->setDoesNotThrow();
    function->addFnAttr("tune-cpu", target_.tune);
    for (const char* width : {"prefer-vector-width", "min-legal-vector-width"}) {
      function->addFnAttr(width, std::to_string(8 * target_.vector_bytes));
    }
    ir_.SetInsertPoint(llvm::BasicBlock::Create(ir_.getContext(), "entry", function));
    return function;
  }

  llvm::Function* emit_body(llvm::ArrayRef<llvm::Type*> parameters) {
    llvm::Function* body = begin_function(kernel_.name + ".body", parameters);
    body->setLinkage(llvm::Function::InternalLinkage);
    for (llvm::Argument& argument : body->args()) {
      if (argument.getType()->isPointerTy()) argument.addAttr(llvm::Attribute::NoAlias);
    }
    unsigned next = 0;
    for (const Expr& var : concat(kernel_.buffers, kernel_.sizes)) values_.bind(var, body->getArg(next++));
    for (size_t i = 0; i < kernel_.scratch.size(); ++i) place_scratch(i, body->getArg(next));
    task_ = body->getArg(next + 1);
    tasks_ = body->getArg(next + 2);
    emit(kernel_.body);
    ir_.CreateRet(ir_.getInt32(0));
    return body;
  }

  void place_scratch(size_t i, Value* memory) {
    const loop::Scratch& array = kernel_.scratch[i];
    if (!is_on_stack(array)) {
      return values_.bind(array.buffer, ir_.CreatePtrAdd(memory, values_.value(scratch_offset(kernel_, i))));
    }
    llvm::AllocaInst* slot = values_.stack_slot(
        llvm::ArrayType::get(values_.memory_type(array.buffer->dtype), array.count->value));
    slot->setAlignment(llvm::Align(64));
    values_.bind(array.buffer, slot);
  }

  void emit(const loop::Block& block) {
    for (const loop::Stmt& stmt : block) {
      values_.end_statement();
      std::visit([this](const auto& node) { emit(node); }, stmt.node);
    }
  }

  void emit(const loop::For& loop) {
    Value *begin = values_.value(loop.begin), *end = values_.value(loop.end);
    if (loop.kind == loop::LoopKind::Parallel) {
      Value* count = ir_.CreateSub(end, begin);
      auto share = [&](Value* task) {
        return ir_.CreateAdd(begin, ir_.CreateSDiv(ir_.CreateMul(count, task), tasks_));
      };
      std::tie(begin, end) = std::pair{share(task_), share(ir_.CreateAdd(task_, ir_.getInt64(1)))};
    }
    llvm::BasicBlock *before = ir_.GetInsertBlock(), *body = values_.new_block("loop"),
                     *after = values_.new_block("done");
    ir_.CreateCondBr(ir_.CreateICmpSLT(begin, end), body, after);
    ir_.SetInsertPoint(body);
    llvm::PHINode* var = ir_.CreatePHI(ir_.getInt64Ty(), 2, loop.var->name);
    var->addIncoming(begin, before);
    values_.bind(loop.var, var);
    emit(loop.body);
    Value* next = ir_.CreateNSWAdd(var, ir_.getInt64(1));
    var->addIncoming(next, ir_.GetInsertBlock());
    ir_.CreateCondBr(ir_.CreateICmpNE(next, end), body, after);
    ir_.SetInsertPoint(after);
  }

  void emit(const loop::Branch& branch) {
    Value* condition = values_.value(branch.condition);
    llvm::BasicBlock *taken = values_.new_block("then"), *other = values_.new_block("else"),
                     *after = values_.new_block("merge");
    ir_.CreateCondBr(condition, taken, other);
    for (auto [block, body] : {std::pair(taken, &branch.then_body), std::pair(other, &branch.else_body)}) {
      ir_.SetInsertPoint(block);
      emit(*body);
      ir_.CreateBr(after);
    }
    ir_.SetInsertPoint(after);
  }

  void emit(const loop::Assign& assign) { values_.assign(assign.var, assign.value); }
  void emit(const loop::Store& store) { values_.store(store.buffer, store.index, store.value, store.mask); }

  void emit(const loop::Prefetch& prefetch) {
    constexpr int for_reading = 0, into_l2 = 2, as_data = 1;
    ir_.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir_.getPtrTy()},
                        {values_.address(prefetch.buffer, prefetch.index), ir_.getInt32(for_reading),
                         ir_.getInt32(into_l2), ir_.getInt32(as_data)});
  }

  llvm::Module& module_;
  const loop::Kernel& kernel_;
  const Target& target_;
  llvm::IRBuilder<> ir_;
  ValueEmitter values_;
  Value *task_ = nullptr, *tasks_ = nullptr;
};

}  // namespace

void emit_kernel(llvm::Module& module, const loop::Kernel& kernel, const Target& target) {
  KernelEmitter(module, kernel, target).emit();
}

}  // namespace ferrule::codegen
