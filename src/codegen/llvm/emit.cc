#include "codegen/llvm/emit.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsX86.h>

#include "codegen/llvm/statements.h"
#include "support/lists.h"

namespace ferrule::codegen {
namespace {

using llvm::Value;

class CpuEmitter final : public KernelEmitter {
 public:
  CpuEmitter(llvm::Module& module, const loop::Kernel& kernel, const Target& target)
      : KernelEmitter(module, kernel), target_(target) {
    values.features = target.features;
    values.tables = kernel.tables;
  }

  /// The exported function unpacks its arrays and calls the body.
  void emit_entry() {
    llvm::Type *pointer = ir.getPtrTy(), *size = ir.getInt64Ty();
    llvm::Function* entry =
        begin_function(kernel.name, ir.getInt32Ty(), {pointer, pointer, pointer, size, size});
    std::vector<Value*> arguments;
    arguments.reserve(kernel.buffers.size() + kernel.sizes.size() + 3);
    for (size_t i = 0; i < kernel.buffers.size(); ++i) {
      arguments.push_back(ir.CreateLoad(pointer, ir.CreateConstGEP1_64(pointer, entry->getArg(0), i)));
    }
    for (size_t i = 0; i < kernel.sizes.size(); ++i) {
      arguments.push_back(ir.CreateLoad(size, ir.CreateConstGEP1_64(size, entry->getArg(1), i)));
    }
    Value* callers_mode =
        kernel.flushes_subnormals && target_.architecture == "x86_64" ? flush_subnormals() : nullptr;
    Value* status = call_body(concat(arguments, {entry->getArg(2), entry->getArg(3), entry->getArg(4)}));
    if (callers_mode != nullptr) ir.CreateIntrinsic(llvm::Intrinsic::x86_sse_ldmxcsr, {}, {callers_mode});
    // Until then, each switch of threads saves the tiles.
    if (uses_tiles_) ir.CreateIntrinsic(llvm::Intrinsic::x86_tilerelease, {}, {});
    ir.CreateRet(status);
  }

 private:
  void describe(llvm::Function& function) override {
    function.addFnAttr("tune-cpu", target_.tune);
    for (const char* width : {"prefer-vector-width", "min-legal-vector-width"}) {
      function.addFnAttr(width, std::to_string(8 * target_.vector_bytes));
    }
  }

  /// Gives the address of the earlier control register.
  Value* flush_subnormals() {
    constexpr uint64_t in_results = 1 << 15, in_operands = 1 << 6;
    Value *earlier = values.stack_slot(ir.getInt32Ty()), *own = values.stack_slot(ir.getInt32Ty());
    ir.CreateIntrinsic(llvm::Intrinsic::x86_sse_stmxcsr, {}, {earlier});
    ir.CreateStore(ir.CreateOr(ir.CreateLoad(ir.getInt32Ty(), earlier), in_results | in_operands), own);
    ir.CreateIntrinsic(llvm::Intrinsic::x86_sse_ldmxcsr, {}, {own});
    return earlier;
  }

  /// A contiguous one.
  Steps share_of(Value* count, Value* task, Value* tasks) override {
    auto start = [&](Value* number) { return ir.CreateSDiv(ir.CreateMul(count, number), tasks); };
    return {start(task), start(ir.CreateAdd(task, ir.getInt64(1))), ir.getInt64(1)};
  }

  /// For Arm, LLVM would load two steps of a tile in pairs, and spill sums to make room.
  void keep_order() {
    if (target_.architecture != "aarch64") return;
    auto* nothing =
        llvm::InlineAsm::get(llvm::FunctionType::get(ir.getVoidTy(), false), "", "", /*hasSideEffects=*/true);
    ir.CreateCall(nothing)->setOnlyAccessesInaccessibleMemory();
  }

  void emit(const loop::Intrinsic& call) override {
    namespace Intrinsic = llvm::Intrinsic;
    using enum loop::IntrinsicKind;
    const arith::Exprs& x = call.operands;
    if (call.kind == KeepOrder) return keep_order();
    if (call.kind == ShapeTiles) return shape_tiles({x[0], x[1]});
    auto tile = [&](size_t i) -> Value* { return ir.getInt8(x[i]->value); };
    if (call.kind == ZeroTile) {
      ir.CreateIntrinsic(Intrinsic::x86_tilezero, {}, {tile(0)});
    } else if (call.kind == MultiplyTiles) {
      auto left = static_cast<DType>(x[3]->value), right = static_cast<DType>(x[4]->value);
      FERRULE_ASSERT(left == DType::BF16 ? right == left : left == DType::U8 && right == DType::I8);
      Intrinsic::ID instruction = left == DType::BF16 ? Intrinsic::x86_tdpbf16ps : Intrinsic::x86_tdpbusd;
      ir.CreateIntrinsic(instruction, {}, {tile(0), tile(1), tile(2)});
    } else {
      // The left factor passes through the nearest cache, and should not push the right one out.
      Intrinsic::ID instruction = call.kind == StoreTile             ? Intrinsic::x86_tilestored64
                                  : x[0]->value < loop::Tiles::right ? Intrinsic::x86_tileloaddt164
                                                                     : Intrinsic::x86_tileloadd64;
      ir.CreateIntrinsic(instruction, {},
                         {tile(0), values.address(x[1], x[2]), values.value(x[3] * byte_size(x[1]->dtype))});
    }
  }

  void shape_tiles(const loop::Tiles& tiles) {
    constexpr uint64_t size = 64, palette = 1, bytes_of_tiles = 16, rows_of_tiles = 48;
    llvm::Type* type = llvm::FixedVectorType::get(ir.getInt8Ty(), size);
    Value* settings = values.stack_slot(type);
    auto set = [&](uint64_t offset, const Expr& number, llvm::Type* field) {
      ir.CreateStore(ir.CreateTrunc(values.value(number), field),
                     ir.CreatePtrAdd(settings, ir.getInt64(offset)));
    };
    ir.CreateStore(llvm::Constant::getNullValue(type), settings);
    ir.CreateStore(ir.getInt8(palette), settings);
    for (int64_t tile = 0; tile < loop::Tiles::count; ++tile) {
      set(bytes_of_tiles + 2 * tile, tiles.words_of(tile) * 4, ir.getInt16Ty());
      set(rows_of_tiles + tile, tiles.rows_of(tile), ir.getInt8Ty());
    }
    ir.CreateIntrinsic(llvm::Intrinsic::x86_ldtilecfg, {}, {settings});
    uses_tiles_ = true;
  }

  const Target& target_;
  bool uses_tiles_ = false;
};

}  // namespace

void emit_kernel(llvm::Module& module, const loop::Kernel& kernel, const Target& target) {
  CpuEmitter(module, kernel, target).emit_entry();
}

void emit_data(llvm::Module& module, const std::string& name, std::string_view bytes,
               const std::vector<std::string>& functions) {
  llvm::LLVMContext& context = module.getContext();
  auto address_of = [&](const std::string& function) {
    return llvm::cast<llvm::Constant>(
        module.getOrInsertFunction(function, llvm::Type::getVoidTy(context)).getCallee());
  };
  llvm::Constant* content =
      functions.empty() ? llvm::ConstantDataArray::getString(context, bytes, /*AddNull=*/false)
                        : llvm::ConstantArray::get(
                              llvm::ArrayType::get(llvm::PointerType::getUnqual(context), functions.size()),
                              map(functions, address_of));
  auto* symbol = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal(name, content->getType()));
  symbol->setInitializer(content);
  symbol->setConstant(true);
  symbol->setAlignment(llvm::Align(64));
}

}  // namespace ferrule::codegen
