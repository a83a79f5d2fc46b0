#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include <span>
#include "arith/rewrite.h"
#include "codegen/llvm/emit.h"
#include "codegen/llvm/statements.h"
#include "support/lists.h"

namespace ferrule::codegen {
namespace {

using llvm::Value;
using loop::IntrinsicKind;
namespace Intrinsic = llvm::Intrinsic;

class CudaEmitter final : public KernelEmitter {
 public:
  using KernelEmitter::KernelEmitter;

  void emit_entry() {
    llvm::Type *pointer = ir.getPtrTy(global_space), *size = ir.getInt64Ty();
    llvm::Function* entry = begin_function(kernel.name, ir.getVoidTy(), {pointer});
    annotate(entry, "kernel", 1);
    annotate(entry, "maxntidx", kernel.threads);
    // Or else the assembler would spill to fit more blocks, where shared memory has no room for them anyway.
    if (int64_t shared = shared_offset(kernel, kernel.scratch.size()); shared > 32 << 10)
      annotate(entry, "minctasm", kernel.is_for_hopper && 2 * shared < loop::hopper_shared_bytes ? 2 : 1);
    // A warpgroup's sums leave no registers for the assembler to unroll with.
    if (kernel.is_for_hopper) module.appendModuleInlineAsm(".pragma \"nounroll\";");

    Value* status_word = entry->getArg(0);
    uint64_t next = 1;
    auto argument = [&](llvm::Type* type) {
      return ir.CreateLoad(type, ir.CreateConstGEP1_64(size, status_word, next++));
    };
    Value* scratch = argument(pointer);
    std::vector<Value*> arguments =
        map(kernel.buffers, [&](const Expr&) -> Value* { return argument(pointer); });
    for (const Expr& var : kernel.sizes) values.bind(var, arguments.emplace_back(argument(size)));

    Value* block = special(Intrinsic::nvvm_read_ptx_sreg_ctaid_x);
    Value* number = ir.CreateAdd(ir.CreateMul(block, ir.getInt64(kernel.threads)), thread());
    scratch = ir.CreatePtrAdd(
        scratch, ir.CreateMul(number, values.value(scratch_offset(kernel, kernel.scratch.size()))));
    values.end_statement();
    Value* status =
        call_body(concat(arguments, {scratch, block, special(Intrinsic::nvvm_read_ptx_sreg_nctaid_x)}));
    llvm::BasicBlock *failed = values.new_block("failed"), *done = values.new_block("done");
    ir.CreateCondBr(ir.CreateIsNull(status), done, failed);
    ir.SetInsertPoint(failed);
    ir.CreateStore(status, status_word);
    ir.CreateBr(done);
    ir.SetInsertPoint(done);
    ir.CreateRetVoid();
  }

 private:
  static constexpr unsigned global_space = 1, shared_space = 3, warp_size = 32;

  void annotate(llvm::Function* function, const char* key, int value) {
    module.getOrInsertNamedMetadata("nvvm.annotations")
        ->addOperand(llvm::MDNode::get(
            ir.getContext(), {llvm::ValueAsMetadata::get(function), llvm::MDString::get(ir.getContext(), key),
                              llvm::ValueAsMetadata::get(ir.getInt32(value))}));
  }

  /// For what LLVM has no intrinsic. The last `updated` operands are floats, which come first in the text.
  /// The others have 64 bits.
  Value* assembly(const std::string& text, llvm::ArrayRef<Value*> operands = {}, size_t updated = 0) {
    std::vector<std::string> constraints(updated, "=f");
    constraints.resize(operands.size(), "l");
    for (size_t i = 0; i < updated; ++i) constraints.push_back(std::to_string(i));
    constraints.emplace_back("~{memory}");
    llvm::Type* results = updated == 0
                              ? ir.getVoidTy()
                              : llvm::StructType::get(ir.getContext(), std::vector(updated, ir.getFloatTy()));
    auto* type =
        llvm::FunctionType::get(results, map(operands, [](Value* x) { return x->getType(); }), false);
    llvm::CallInst* call = ir.CreateCall(
        llvm::InlineAsm::get(type, text, join(constraints, ","), /*hasSideEffects=*/true), operands);
    call->setConvergent();
    return call;
  }

  Value* special(Intrinsic::ID name) {
    return ir.CreateZExt(ir.CreateIntrinsic(name, {}, {}), ir.getInt64Ty());
  }
  /// The remainder changes nothing, and tells LLVM the range.
  Value* thread() {
    return ir.CreateURem(special(Intrinsic::nvvm_read_ptx_sreg_tid_x), ir.getInt64(kernel.threads));
  }

  void describe(llvm::Function& function) override { function.setConvergent(); }

  void begin_body(llvm::Function& body) override {
    body.addFnAttr(llvm::Attribute::AlwaysInline);
    if (shared_offset(kernel, kernel.scratch.size()) > 0) bind_shared();
    if (!is_const(kernel.thread)) values.bind(kernel.thread, thread());
    values.bind(loop::subgroup_size(), ir.getInt64(warp_size));
    values.gpu = {sublist(kernel.buffers, 0, std::ssize(kernel.buffers) - 1)};
    if (!fails_among_others()) return;
    values.gpu->status = values.stack_slot(ir.getInt32Ty());
    ir.CreateStore(ir.getInt32(0), values.gpu->status);
  }

  /// Whether a thread could fail a check while others wait for it.
  bool fails_among_others() const {
    bool meets_others = false, can_fail = false;
    for_each_stmt(kernel.body, [&](const loop::Stmt& stmt) {
      meets_others = meets_others || std::holds_alternative<loop::Intrinsic>(stmt.node);
    });
    loop::Block body = meets_others ? kernel.body : loop::Block();
    transform_exprs(body, [&](const Expr& e) {
      can_fail = can_fail || !find_all(e, arith::Op::Checked).empty();
      return e;
    });
    return can_fail;
  }

  Value* final_status() override {
    Value* noted = values.gpu ? values.gpu->status : nullptr;
    return noted != nullptr ? ir.CreateLoad(ir.getInt32Ty(), noted) : KernelEmitter::final_status();
  }

  /// Its size is given at launch, as a fixed one could not pass 48 KiB.
  void bind_shared() {
    auto* memory = new llvm::GlobalVariable(module, llvm::ArrayType::get(ir.getInt8Ty(), 0), false,
                                            llvm::GlobalValue::ExternalLinkage, nullptr, "shared_memory",
                                            nullptr, llvm::GlobalValue::NotThreadLocal, shared_space);
    memory->setAlignment(llvm::Align(kernel.is_for_hopper ? 1024 : 128));
    for (size_t i = 0; i < kernel.scratch.size(); ++i) {
      if (kernel.scratch[i].is_shared)
        values.bind(kernel.scratch[i].buffer, ir.CreatePtrAdd(memory, ir.getInt64(shared_offset(kernel, i))));
    }
  }

  Steps share_of(Value* count, Value* task, Value* tasks) override { return {task, count, tasks}; }

  void emit(const loop::Intrinsic& call) override {
    Value* results = perform(call);
    for (unsigned i = 0; i < call.results.size(); ++i)
      values.assign(call.results[i], call.results.size() == 1 ? results : ir.CreateExtractValue(results, i));
  }

  Value* perform(const loop::Intrinsic& intrinsic) {
    const arith::Exprs& x = intrinsic.operands;
    auto call = [&](Intrinsic::ID name, llvm::ArrayRef<Value*> operands) {
      return ir.CreateIntrinsic(name, {}, operands);
    };
    auto word = [&](const Expr& e) { return values.value(cast(DType::I32, e)); };
    switch (intrinsic.kind) {
      case IntrinsicKind::Barrier: return call(Intrinsic::nvvm_barrier0, {});
      case IntrinsicKind::ShuffleXor:
        return call(Intrinsic::nvvm_shfl_sync_bfly_i32,
                    {ir.getInt32(~0U), word(x[0]), word(x[1]), ir.getInt32(warp_size - 1)});
      case IntrinsicKind::CopyAsync:
        return call(Intrinsic::nvvm_cp_async_cg_shared_global_16_s,
                    {values.address(x[0], x[1]), values.address(x[2], x[3]), word(select(x[4], 16, 0))});
      case IntrinsicKind::CommitCopies: return call(Intrinsic::nvvm_cp_async_commit_group, {});
      case IntrinsicKind::AwaitCopies: return call(Intrinsic::nvvm_cp_async_wait_group, {word(x[0])});
      case IntrinsicKind::LoadMatrices:
        return ir.CreateIntrinsic(is_true(x[2]) ? Intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x4_trans_b16
                                                : Intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x4_b16,
                                  {ir.getPtrTy(shared_space)}, {values.address(x[0], x[1])});
      case IntrinsicKind::MultiplyMatrices: return multiply_matrices(x);
      case IntrinsicKind::RoundPair: {
        bool is_f16 = static_cast<DType>(x[2]->value) == DType::F16;
        return ir.CreateBitCast(call(is_f16 ? Intrinsic::nvvm_ff2f16x2_rn : Intrinsic::nvvm_ff2bf16x2_rn,
                                     {values.value(x[1]), values.value(x[0])}),
                                ir.getInt32Ty());
      }
      case IntrinsicKind::RoughExp2: return call(Intrinsic::nvvm_ex2_approx_ftz_f, {values.value(x[0])});
      case IntrinsicKind::ShowToWarpgroups: return assembly("fence.proxy.async.shared::cta;");
      case IntrinsicKind::StartProducts: return start_products(x, std::ssize(intrinsic.results));
      case IntrinsicKind::AwaitProducts:
        return assembly(fmt::format("wgmma.wait_group.sync.aligned {};", x[0]->value), values_of(x, 1),
                        x.size() - 1);
      default: FERRULE_UNREACHABLE();
    }
  }

  std::vector<Value*> values_of(const arith::Exprs& x, int64_t first) {
    return map(sublist(x, first, std::ssize(x)), [&](const Expr& e) { return values.value(e); });
  }

  Value* start_products(const arith::Exprs& x, int64_t sums) {
    std::vector<Value*> operands = values_of(x, 4);
    int64_t descriptors = std::ssize(operands) - sums;
    Value* origin = ir.CreateLShr(ir.CreatePtrToInt(values.address(x[0], 0), ir.getInt64Ty()), 4);
    for (Value*& descriptor : std::span(operands).first(descriptors))
      descriptor = ir.CreateAdd(descriptor, origin);
    std::string text = "wgmma.fence.sync.aligned;",
                registers = join(iota(0, sums), ", ", [](int64_t i) { return fmt::format("${}", i); });
    for (int64_t left = sums; left < sums + descriptors; left += 2) {
      text += fmt::format(
          "\n\twgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {{{2}}}, ${3}, ${4}, 1, 1, 1, {5:d}, "
          "{6:d};",
          2 * sums, static_cast<DType>(x[1]->value) == DType::F16 ? "f16" : "bf16", registers, left, left + 1,
          is_true(x[2]), is_true(x[3]));
    }
    return assembly(text + "\n\twgmma.commit_group.sync.aligned;", operands, sums);
  }

  Value* multiply_matrices(const arith::Exprs& x) {
    auto format = static_cast<DType>(x[10]->value);
    std::vector<Value*> operands = values_of(sublist(x, 0, 10), 0);
    for (Value*& word : std::span(operands).first(6)) {
      if (format == DType::F16) word = ir.CreateBitCast(word, llvm::FixedVectorType::get(ir.getHalfTy(), 2));
      if (format == DType::F32)
        word = ir.CreateIntrinsic(Intrinsic::nvvm_f2tf32_rna, {}, {ir.CreateBitCast(word, ir.getFloatTy())});
    }
    return ir.CreateIntrinsic(format == DType::F16    ? Intrinsic::nvvm_mma_m16n8k16_row_col_f32_f32
                              : format == DType::BF16 ? Intrinsic::nvvm_mma_m16n8k16_row_col_bf16
                                                      : Intrinsic::nvvm_mma_m16n8k8_row_col_tf32,
                              {}, operands);
  }
};

}  // namespace

void restore_additions(llvm::Module& module) {
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
      auto* either = llvm::dyn_cast<llvm::PossiblyDisjointInst>(&instruction);
      if (either == nullptr || !either->isDisjoint()) continue;
      either->replaceAllUsesWith(llvm::IRBuilder<>(either).CreateAdd(
          either->getOperand(0), either->getOperand(1), "", /*HasNUW=*/true, /*HasNSW=*/true));
      either->eraseFromParent();
    }
  }
}

void emit_cuda_kernel(llvm::Module& module, const loop::Kernel& kernel) {
  CudaEmitter(module, kernel).emit_entry();
}

}  // namespace ferrule::codegen
