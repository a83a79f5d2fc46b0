#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

#include "codegen/llvm/emit.h"

namespace ferrule::codegen {
namespace {

void freeze(llvm::Instruction& step) {
  llvm::Value* frozen = llvm::IRBuilder<>(step.getNextNode()).CreateFreeze(&step);
  step.replaceUsesWithIf(frozen, [&](llvm::Use& use) { return use.getUser() != frozen; });
}

bool forms_addresses(const llvm::Instruction& step) {
  return llvm::isa<llvm::GetElementPtrInst>(step) ||
         (llvm::isa<llvm::BinaryOperator>(step) && step.getType()->isIntegerTy(64));
}

/// Constant offsets stay in sight, so that neighbouring addresses still share a register.
llvm::Value* without_constant_offsets(llvm::Value* value) {
  while (auto* step = llvm::dyn_cast<llvm::Instruction>(value)) {
    bool adds = llvm::isa<llvm::GetElementPtrInst>(step) || step->getOpcode() == llvm::Instruction::Add ||
                step->getOpcode() == llvm::Instruction::Or;
    if (!adds || step->getNumOperands() != 2 || !llvm::isa<llvm::Constant>(step->getOperand(1))) break;
    value = step->getOperand(0);
  }
  return value;
}

}  // namespace

void hide_divisions(llvm::Module& module) {
  for (llvm::Function& function : module) {
    for (llvm::Instruction& step : llvm::instructions(function)) {
      if (step.isIntDivRem() && !llvm::isa<llvm::Constant>(step.getOperand(1))) freeze(step);
    }
  }
}

void hide_invariants(llvm::Module& module) {
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    llvm::LoopInfo loops{llvm::DominatorTree(function)};
    llvm::SetVector<llvm::Instruction*> sources;
    for (llvm::Instruction& step : llvm::instructions(function)) {
      const llvm::Loop* loop = loops.getLoopFor(step.getParent());
      if (loop == nullptr || !loop->isInnermost() || !forms_addresses(step)) continue;
      for (llvm::Value* operand : step.operands()) {
        auto* source = llvm::dyn_cast<llvm::Instruction>(without_constant_offsets(operand));
        if (source != nullptr && !loop->contains(source) && forms_addresses(*source)) sources.insert(source);
      }
    }
    for (llvm::Instruction* source : sources) freeze(*source);
  }
}

}  // namespace ferrule::codegen
