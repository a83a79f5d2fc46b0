#include "codegen/llvm/dot.h"

#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <array>

#include "support/lists.h"

namespace ferrule::codegen {
namespace {

struct DotInstruction {
  const char* feature;
  DType left, right;
  unsigned bits;
  llvm::Intrinsic::ID intrinsic;
};

// `pmaddubsw` is not among them: it saturates.
constexpr std::array<DotInstruction, 6> dot_instructions = {{
    {"avx512vnni", DType::U8, DType::I8, 512, llvm::Intrinsic::x86_avx512_vpdpbusd_512},
    {"avxvnni", DType::U8, DType::I8, 256, llvm::Intrinsic::x86_avx512_vpdpbusd_256},
    {"dotprod", DType::I8, DType::I8, 128, llvm::Intrinsic::aarch64_neon_sdot},
    {"avx512bw", DType::I16, DType::I16, 512, llvm::Intrinsic::x86_avx512_pmaddw_d_512},
    {"avx2", DType::I16, DType::I16, 256, llvm::Intrinsic::x86_avx2_pmadd_wd},
    {"sse4.2", DType::I16, DType::I16, 128, llvm::Intrinsic::x86_sse2_pmadd_wd},
}};

}  // namespace

llvm::Value* emit_dot(llvm::IRBuilder<>& ir, const std::vector<std::string>& features, Words a, Words b,
                      llvm::Value* sum) {
  unsigned bits = sum->getType()->getPrimitiveSizeInBits(), part_bits = 8 * byte_size(a.parts);
  for (const DotInstruction& known : dot_instructions) {
    if (known.left != a.parts || known.right != b.parts || known.bits != bits ||
        !contains(features, known.feature))
      continue;
    if (a.parts == DType::U8)
      return ir.CreateIntrinsic(sum->getType(), known.intrinsic, {sum, a.bits, b.bits});
    llvm::Type* parts = llvm::FixedVectorType::get(ir.getIntNTy(part_bits), bits / part_bits);
    llvm::Value *left = ir.CreateBitCast(a.bits, parts), *right = ir.CreateBitCast(b.bits, parts);
    if (a.parts == DType::I8) return ir.CreateIntrinsic(sum->getType(), known.intrinsic, {sum, left, right});
    return ir.CreateAdd(sum, ir.CreateIntrinsic(sum->getType(), known.intrinsic, {left, right}));
  }
  for (unsigned above = 0; above < 32; above += part_bits) {
    auto part = [&](Words x) {
      llvm::Value* top = ir.CreateShl(x.bits, above);
      return is_signed(x.parts) ? ir.CreateAShr(top, 32 - part_bits) : ir.CreateLShr(top, 32 - part_bits);
    };
    sum = ir.CreateAdd(sum, ir.CreateMul(part(a), part(b)));
  }
  return sum;
}

}  // namespace ferrule::codegen
