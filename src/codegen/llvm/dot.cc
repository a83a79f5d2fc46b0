#include "codegen/llvm/dot.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <array>

namespace ferrule::codegen {
namespace {

struct DotInstruction {
  const char* feature;
  DType left, right, sum;
  unsigned bits;
  llvm::Intrinsic::ID intrinsic;
};

constexpr auto dot_instructions = [] {
  using enum DType;
  namespace Intrinsic = llvm::Intrinsic;
  return std::to_array<DotInstruction>({
      {"avx512vnni", U8, I8, I32, 512, Intrinsic::x86_avx512_vpdpbusd_512},
      {"avxvnni", U8, I8, I32, 256, Intrinsic::x86_avx512_vpdpbusd_256},
      {"dotprod", I8, I8, I32, 128, Intrinsic::aarch64_neon_sdot},
      {"avx512bw", I16, I16, I32, 512, Intrinsic::x86_avx512_pmaddw_d_512},
      {"avx2", I16, I16, I32, 256, Intrinsic::x86_avx2_pmadd_wd},
      {"sse4.2", I16, I16, I32, 128, Intrinsic::x86_sse2_pmadd_wd},
      {"avx512bw", U8, I8, I16, 512, Intrinsic::x86_avx512_pmaddubs_w_512},
      {"avx2", U8, I8, I16, 256, Intrinsic::x86_avx2_pmadd_ub_sw},
      {"sse4.2", U8, I8, I16, 128, Intrinsic::x86_ssse3_pmadd_ub_sw_128},
  });
}();

llvm::Value* as_parts(llvm::IRBuilder<>& ir, llvm::Value* words, DType part) {
  unsigned bits = 8 * byte_size(part);
  return ir.CreateBitCast(words, llvm::FixedVectorType::get(
                                     ir.getIntNTy(bits), words->getType()->getPrimitiveSizeInBits() / bits));
}

/// Or else LLVM would gather a tile's additions at its end, and have no registers for all their terms.
llvm::Value* kept_in_order(llvm::IRBuilder<>& ir, llvm::Value* vector) {
  auto* type = llvm::FunctionType::get(vector->getType(), {vector->getType()}, false);
  llvm::CallInst* call =
      ir.CreateCall(llvm::InlineAsm::get(type, "", "=v,0", /*hasSideEffects=*/true), {vector});
  call->setOnlyAccessesInaccessibleMemory();
  return call;
}

llvm::Value* by_instruction(llvm::IRBuilder<>& ir, const DotInstruction& known, llvm::Value* a,
                            llvm::Value* b, llvm::Value* sum) {
  llvm::Type* type = sum->getType();
  if (known.left == DType::U8 && known.sum == DType::I32)
    return ir.CreateIntrinsic(type, known.intrinsic, {sum, a, b});
  a = as_parts(ir, a, known.left);
  b = as_parts(ir, b, known.right);
  if (known.left == DType::I8) return ir.CreateIntrinsic(type, known.intrinsic, {sum, a, b});
  sum = as_parts(ir, sum, known.sum);
  sum = ir.CreateAdd(sum, ir.CreateIntrinsic(sum->getType(), known.intrinsic, {a, b}));
  return ir.CreateBitCast(known.sum == DType::I16 ? kept_in_order(ir, sum) : sum, type);
}

}  // namespace

llvm::Value* emit_dot(llvm::IRBuilder<>& ir, const std::vector<std::string>& features, arith::DotParts parts,
                      llvm::Value* a, llvm::Value* b, llvm::Value* sum) {
  for (const DotInstruction& known : dot_instructions) {
    if (known.left == parts.left && known.right == parts.right && known.sum == parts.sum &&
        known.bits == sum->getType()->getPrimitiveSizeInBits() && contains(features, known.feature))
      return by_instruction(ir, known, a, b, sum);
  }
  unsigned sum_bits = 8 * byte_size(parts.sum), part_bits = 8 * byte_size(parts.left);
  llvm::Value* total = as_parts(ir, sum, parts.sum);
  for (unsigned above = 0; above < sum_bits; above += part_bits) {
    auto part = [&](llvm::Value* words, DType dtype) {
      llvm::Value* top = ir.CreateShl(as_parts(ir, words, parts.sum), above);
      return is_signed(dtype) ? ir.CreateAShr(top, sum_bits - part_bits)
                              : ir.CreateLShr(top, sum_bits - part_bits);
    };
    total = ir.CreateAdd(total, ir.CreateMul(part(a, parts.left), part(b, parts.right)));
  }
  return ir.CreateBitCast(total, sum->getType());
}

llvm::Value* emit_translation(llvm::IRBuilder<>& ir, const std::vector<std::string>& features,
                              llvm::Value* words, const Ints& table) {
  namespace Intrinsic = llvm::Intrinsic;
  constexpr auto instructions = std::to_array<std::tuple<const char*, int64_t, Intrinsic::ID>>({
      {"avx512bw", 64, Intrinsic::x86_avx512_pshuf_b_512},
      {"avx2", 32, Intrinsic::x86_avx2_pshuf_b},
      {"sse4.2", 16, Intrinsic::x86_ssse3_pshuf_b_128},
      {"neon", 16, Intrinsic::aarch64_neon_tbl1},
  });
  llvm::Value* bytes = as_parts(ir, words, DType::U8);
  int64_t count = llvm::cast<llvm::FixedVectorType>(bytes->getType())->getNumElements();
  // The instructions look within each 16 bytes, so the table repeats.
  llvm::Value* entries = llvm::ConstantDataVector::get(
      ir.getContext(), map(iota(0, std::max<int64_t>(count, 16)),
                           [&](int64_t i) { return static_cast<uint8_t>(table[i / 4 % 4] >> (i % 4 * 8)); }));
  for (const auto& [feature, length, intrinsic] : instructions) {
    if (length == count && contains(features, feature))
      return ir.CreateBitCast(ir.CreateIntrinsic(bytes->getType(), intrinsic, {entries, bytes}),
                              words->getType());
  }
  llvm::Value* found = bytes;
  for (int64_t i = 0; i < count; ++i)
    found =
        ir.CreateInsertElement(found, ir.CreateExtractElement(entries, ir.CreateExtractElement(bytes, i)), i);
  return ir.CreateBitCast(found, words->getType());
}

}  // namespace ferrule::codegen
