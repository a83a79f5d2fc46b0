#include "codegen/llvm/statements.h"

#include "support/lists.h"

namespace ferrule::codegen {

using llvm::Value;

llvm::Function* KernelEmitter::begin_function(const std::string& name, llvm::Type* result,
                                              llvm::ArrayRef<llvm::Type*> parameters) {
  auto* function = llvm::Function::Create(llvm::FunctionType::get(result, parameters, false),
                                          llvm::Function::ExternalLinkage, name, module);
  function->setDoesNotThrow();
  describe(*function);
  ir.SetInsertPoint(llvm::BasicBlock::Create(ir.getContext(), "entry", function));
  return function;
}

// In a function of its own, each pointer is an argument, and so can be marked as aliasing no other.
Value* KernelEmitter::call_body(const std::vector<Value*>& arguments) {
  llvm::BasicBlock* caller = ir.GetInsertBlock();
  llvm::Function* body = begin_function(kernel.name + ".body", ir.getInt32Ty(),
                                        map(arguments, [](Value* argument) { return argument->getType(); }));
  body->setLinkage(llvm::Function::InternalLinkage);
  for (llvm::Argument& argument : body->args()) {
    if (argument.getType()->isPointerTy()) argument.addAttr(llvm::Attribute::NoAlias);
  }
  unsigned next = 0;
  for (const Expr& var : concat(kernel.buffers, kernel.sizes)) values.bind(var, body->getArg(next++));
  for (size_t i = 0; i < kernel.scratch.size(); ++i) place_scratch(i, body->getArg(next));
  task_ = body->getArg(next + 1);
  tasks_ = body->getArg(next + 2);
  if (!is_const(kernel.tasks)) values.bind(kernel.tasks, tasks_);
  begin_body(*body);
  emit(kernel.body);
  ir.CreateRet(final_status());
  ir.SetInsertPoint(caller);
  return ir.CreateCall(body, arguments);
}

void KernelEmitter::place_scratch(size_t i, Value* memory) {
  const loop::Scratch& array = kernel.scratch[i];
  if (array.is_shared) return;
  if (!is_on_stack(array))
    return values.bind(array.buffer, ir.CreatePtrAdd(memory, values.value(scratch_offset(kernel, i))));
  llvm::AllocaInst* slot =
      values.stack_slot(llvm::ArrayType::get(values.memory_type(array.buffer->dtype), array.count->value));
  slot->setAlignment(llvm::Align(64));
  values.bind(array.buffer, slot);
}

void KernelEmitter::emit(const loop::Block& block) {
  for (const loop::Stmt& stmt : block) {
    values.end_statement();
    std::visit([this](const auto& node) { emit(node); }, stmt.node);
  }
}

void KernelEmitter::emit(const loop::For& loop) {
  Value *begin = values.value(loop.begin), *end = values.value(loop.end);
  Value* step = ir.getInt64(1);
  if (loop.kind == loop::LoopKind::Parallel) {
    Steps share = share_of(ir.CreateSub(end, begin), task_, tasks_);
    std::tie(begin, end, step) =
        std::tuple{ir.CreateAdd(begin, share.begin), ir.CreateAdd(begin, share.end), share.step};
  }
  llvm::BasicBlock *before = ir.GetInsertBlock(), *body = values.new_block("loop"),
                   *after = values.new_block("done");
  ir.CreateCondBr(ir.CreateICmpSLT(begin, end), body, after);
  ir.SetInsertPoint(body);
  llvm::PHINode* var = ir.CreatePHI(ir.getInt64Ty(), 2, loop.var->name);
  var->addIncoming(begin, before);
  values.bind(loop.var, var);
  emit(loop.body);
  Value* next = ir.CreateNSWAdd(var, step);
  var->addIncoming(next, ir.GetInsertBlock());
  ir.CreateCondBr(step == ir.getInt64(1) ? ir.CreateICmpNE(next, end) : ir.CreateICmpSLT(next, end), body,
                  after);
  ir.SetInsertPoint(after);
}

void KernelEmitter::emit(const loop::While& loop) {
  llvm::BasicBlock *test = values.new_block("while"), *body = values.new_block("loop"),
                   *after = values.new_block("done");
  ir.CreateBr(test);
  ir.SetInsertPoint(test);
  ir.CreateCondBr(values.value(loop.condition), body, after);
  ir.SetInsertPoint(body);
  emit(loop.body);
  ir.CreateBr(test);
  ir.SetInsertPoint(after);
}

void KernelEmitter::emit(const loop::Branch& branch) {
  Value* condition = values.value(branch.condition);
  llvm::BasicBlock *taken = values.new_block("then"), *other = values.new_block("else"),
                   *after = values.new_block("merge");
  ir.CreateCondBr(condition, taken, other);
  for (auto [block, body] : {std::pair(taken, &branch.then_body), std::pair(other, &branch.else_body)}) {
    ir.SetInsertPoint(block);
    emit(*body);
    ir.CreateBr(after);
  }
  ir.SetInsertPoint(after);
}

void KernelEmitter::emit(const loop::Assign& assign) { values.assign(assign.var, assign.value); }
void KernelEmitter::emit(const loop::Store& store) {
  values.store(store.buffer, store.index, store.value, store.mask);
}

void KernelEmitter::emit(const loop::Prefetch& prefetch) {
  constexpr int for_reading = 0, as_data = 1;
  int locality = 4 - prefetch.cache_level;
  ir.CreateIntrinsic(llvm::Intrinsic::prefetch, {ir.getPtrTy()},
                     {values.address(prefetch.buffer, prefetch.index), ir.getInt32(for_reading),
                      ir.getInt32(locality), ir.getInt32(as_data)});
}

}  // namespace ferrule::codegen
