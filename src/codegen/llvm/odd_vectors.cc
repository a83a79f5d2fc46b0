#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

#include <bit>

#include "codegen/llvm/emit.h"

namespace ferrule::codegen {
namespace {

unsigned lanes_of(const llvm::Value& vector) {
  return llvm::cast<llvm::FixedVectorType>(vector.getType())->getNumElements();
}

std::vector<llvm::Instruction*> odd_vectors_in(llvm::Function& function) {
  std::vector<llvm::Instruction*> found;
  for (llvm::Instruction& step : llvm::instructions(function)) {
    if (step.getType()->isVectorTy() && !std::has_single_bit(lanes_of(step))) found.push_back(&step);
  }
  return found;
}

llvm::Value* resized(llvm::Value* vector, unsigned lanes, llvm::BasicBlock::iterator before) {
  unsigned kept = std::min(lanes, lanes_of(*vector));
  return llvm::IRBuilder<>(before->getParent(), before)
      .CreateShuffleVector(vector, llvm::createSequentialMask(0, kept, lanes - kept));
}

void pad_phi(llvm::PHINode& phi) {
  unsigned lanes = lanes_of(phi), padded_lanes = std::bit_ceil(lanes);
  llvm::PHINode* padded = llvm::IRBuilder<>(&phi).CreatePHI(
      llvm::FixedVectorType::get(phi.getType()->getScalarType(), padded_lanes), phi.getNumIncomingValues());
  for (llvm::BasicBlock* from : phi.blocks()) {
    // A block that leads here twice must give one value.
    padded->addIncoming(
        padded->getBasicBlockIndex(from) >= 0
            ? padded->getIncomingValueForBlock(from)
            : resized(phi.getIncomingValueForBlock(from), padded_lanes, from->getTerminator()->getIterator()),
        from);
  }
  phi.replaceAllUsesWith(resized(padded, lanes, phi.getParent()->getFirstInsertionPt()));
  phi.eraseFromParent();
}

void pad_for_other_blocks(llvm::Instruction& vector) {
  llvm::Value* padded = nullptr;
  for (llvm::Use& use : llvm::make_early_inc_range(vector.uses())) {
    auto* user = llvm::cast<llvm::Instruction>(use.getUser());
    if (user->getParent() == vector.getParent()) continue;
    if (padded == nullptr)
      padded = resized(&vector, std::bit_ceil(lanes_of(vector)), std::next(vector.getIterator()));
    use.set(resized(padded, lanes_of(vector), user->getIterator()));
  }
}

}  // namespace

void pad_odd_vectors(llvm::Module& module) {
  for (llvm::Function& function : module) {
    for (llvm::Instruction* vector : odd_vectors_in(function)) {
      if (auto* phi = llvm::dyn_cast<llvm::PHINode>(vector)) pad_phi(*phi);
    }
    for (llvm::Instruction* vector : odd_vectors_in(function)) pad_for_other_blocks(*vector);
  }
}

}  // namespace ferrule::codegen
