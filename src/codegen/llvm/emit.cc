#include "codegen/llvm/emit.h"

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
    ir.CreateRet(call_body(concat(arguments, {entry->getArg(2), entry->getArg(3), entry->getArg(4)})));
  }

 private:
  void describe(llvm::Function& function) override {
    function.addFnAttr("tune-cpu", target_.tune);
    for (const char* width : {"prefer-vector-width", "min-legal-vector-width"}) {
      function.addFnAttr(width, std::to_string(8 * target_.vector_bytes));
    }
  }

  /// A contiguous one.
  Steps share_of(Value* count, Value* task, Value* tasks) override {
    auto start = [&](Value* number) { return ir.CreateSDiv(ir.CreateMul(count, number), tasks); };
    return {start(task), start(ir.CreateAdd(task, ir.getInt64(1))), ir.getInt64(1)};
  }

  const Target& target_;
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
