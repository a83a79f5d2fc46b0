#include "codegen/llvm/dot.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <array>
#include <span>

namespace ferrule::codegen {
namespace {

struct DotInstruction {
  const char* feature;
  DType left, right, sum;
  unsigned bits;
  llvm::Intrinsic::ID intrinsic;
  bool accumulates = false;
};

constexpr auto dot_instructions = [] {
  using enum DType;
  namespace Intrinsic = llvm::Intrinsic;
  constexpr bool accumulates = true;
  return std::to_array<DotInstruction>({
      {"avx512vnni", U8, I8, I32, 512, Intrinsic::x86_avx512_vpdpbusd_512, accumulates},
      {"avxvnni", U8, I8, I32, 256, Intrinsic::x86_avx512_vpdpbusd_256, accumulates},
      {"avx512vnni", I16, I16, I32, 512, Intrinsic::x86_avx512_vpdpwssd_512, accumulates},
      {"avxvnni", I16, I16, I32, 256, Intrinsic::x86_avx512_vpdpwssd_256, accumulates},
      {"dotprod", I8, I8, I32, 128, Intrinsic::aarch64_neon_sdot, accumulates},
      {"avx512bf16", BF16, BF16, F32, 512, Intrinsic::x86_avx512bf16_dpbf16ps_512, accumulates},
      {"bf16", BF16, BF16, F32, 128, Intrinsic::aarch64_neon_bfdot, accumulates},
      {"avx512bw", I16, I16, I32, 512, Intrinsic::x86_avx512_pmaddw_d_512},
      {"avx2", I16, I16, I32, 256, Intrinsic::x86_avx2_pmadd_wd},
      {"sse4.2", I16, I16, I32, 128, Intrinsic::x86_sse2_pmadd_wd},
      {"avx512bw", U8, I8, I16, 512, Intrinsic::x86_avx512_pmaddubs_w_512},
      {"avx2", U8, I8, I16, 256, Intrinsic::x86_avx2_pmadd_ub_sw},
      {"sse4.2", U8, I8, I16, 128, Intrinsic::x86_ssse3_pmadd_ub_sw_128},
  });
}();

const DotInstruction* find_among(std::span<const DotInstruction> instructions,
                                 const std::vector<std::string>& features, arith::DotParts parts,
                                 const llvm::Value* sum) {
  auto found = std::ranges::find_if(instructions, [&](const DotInstruction& known) {
    return known.left == parts.left && known.right == parts.right && known.sum == parts.sum &&
           known.bits == sum->getType()->getPrimitiveSizeInBits() && contains(features, known.feature);
  });
  return found == instructions.end() ? nullptr : &*found;
}

llvm::Value* as_parts(llvm::IRBuilder<>& ir, llvm::Value* words, DType part) {
  unsigned bits = 8 * byte_size(part);
  llvm::Type* type = part == DType::BF16 ? ir.getBFloatTy() : ir.getIntNTy(bits);
  return ir.CreateBitCast(
      words, llvm::FixedVectorType::get(type, words->getType()->getPrimitiveSizeInBits() / bits));
}

/// Or else LLVM would gather a tile's additions at its end, and have no registers for all their terms.
llvm::Value* kept_in_order(llvm::IRBuilder<>& ir, llvm::Value* vector) {
  auto* type = llvm::FunctionType::get(vector->getType(), {vector->getType()}, false);
  llvm::CallInst* call =
      ir.CreateCall(llvm::InlineAsm::get(type, "", "=v,0", /*hasSideEffects=*/true), {vector});
  call->setOnlyAccessesInaccessibleMemory();
  return call;
}

/// Arm's dot products can take their second operand from one lane. LLVM would rather broadcast the word as it
/// loads it, which costs an addition for the address and a turn of a vector unit.
llvm::Value* from_first_lane(llvm::IRBuilder<>& ir, llvm::Value* word, llvm::Type* vector) {
  auto* type = llvm::FunctionType::get(vector, {vector}, false);
  llvm::CallInst* hidden = ir.CreateCall(
      llvm::InlineAsm::get(type, "", "=w,0", /*hasSideEffects=*/false),
      {ir.CreateInsertElement(vector, ir.CreateBitCast(word, vector->getScalarType()), uint64_t{0})});
  hidden->setDoesNotAccessMemory();
  return ir.CreateShuffleVector(hidden, {0, 0, 0, 0});
}

llvm::Value* by_instruction(llvm::IRBuilder<>& ir, const DotInstruction& known, llvm::Value* a,
                            llvm::Value* b, llvm::Value* sum) {
  llvm::Type* type = sum->getType();
  if (llvm::Intrinsic::getBaseName(known.intrinsic).contains("aarch64")) {
    if (llvm::getSplatValue(a) != nullptr) std::swap(a, b);
    if (llvm::Value* word = llvm::getSplatValue(b)) b = from_first_lane(ir, word, type);
  }
  // LLVM's forms of the VNNI instructions take whole words.
  if (!std::string_view(known.feature).ends_with("vnni")) {
    a = as_parts(ir, a, known.left);
    b = as_parts(ir, b, known.right);
  }
  if (known.accumulates) return ir.CreateIntrinsic(type, known.intrinsic, {sum, a, b});
  llvm::Value* earlier = as_parts(ir, sum, known.sum);
  llvm::Value* products = ir.CreateIntrinsic(earlier->getType(), known.intrinsic, {a, b});
  auto* constant = llvm::dyn_cast<llvm::Constant>(sum);
  bool is_first = constant != nullptr && constant->isNullValue();
  return ir.CreateBitCast(is_first ? products : kept_in_order(ir, ir.CreateAdd(earlier, products)), type);
}

/// A bf16 is the upper half of an f32.
llvm::Value* add_bf16_products(llvm::IRBuilder<>& ir, llvm::Value* a, llvm::Value* b, llvm::Value* sum) {
  for (bool is_upper : {true, false}) {
    auto part = [&](llvm::Value* words) {
      return ir.CreateBitCast(is_upper ? ir.CreateAnd(words, 0xFFFF0000) : ir.CreateShl(words, 16),
                              sum->getType());
    };
    sum = ir.CreateFAdd(sum, ir.CreateFMul(part(a), part(b)));
  }
  return sum;
}

}  // namespace

llvm::Value* emit_dot(llvm::IRBuilder<>& ir, const std::vector<std::string>& features, arith::DotParts parts,
                      llvm::Value* a, llvm::Value* b, llvm::Value* sum) {
  if (const DotInstruction* known = find_among(dot_instructions, features, parts, sum))
    return by_instruction(ir, *known, a, b, sum);
  if (parts.left == DType::BF16) return add_bf16_products(ir, a, b, sum);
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

llvm::Value* emit_dot_square(llvm::IRBuilder<>& ir, const std::vector<std::string>& features,
                             arith::DotParts parts, llvm::Value* rows, llvm::Value* columns,
                             llvm::Value* sums) {
  using enum DType;
  constexpr auto instructions = std::to_array<DotInstruction>({
      {"i8mm", I8, I8, I32, 128, llvm::Intrinsic::aarch64_neon_smmla, /*accumulates=*/true},
      {"bf16", BF16, BF16, F32, 128, llvm::Intrinsic::aarch64_neon_bfmmla, /*accumulates=*/true},
  });
  if (const DotInstruction* known = find_among(instructions, features, parts, sums))
    return by_instruction(ir, *known, rows, columns, sums);
  for (int word : {0, 1}) {
    sums = emit_dot(ir, features, parts, ir.CreateShuffleVector(rows, {word, word, word + 2, word + 2}),
                    ir.CreateShuffleVector(columns, {word, word + 2, word, word + 2}), sums);
  }
  return sums;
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

llvm::Value* emit_lookup(llvm::IRBuilder<>& ir, llvm::Value* table, llvm::Value* indices) {
  constexpr unsigned width = 16;
  auto* words = llvm::FixedVectorType::get(ir.getInt32Ty(), width);
  auto quarter = [&](unsigned i) {
    return ir.CreateAlignedLoad(words, ir.CreateConstGEP1_32(words, table, i), llvm::Align(1));
  };
  unsigned lanes = llvm::cast<llvm::FixedVectorType>(indices->getType())->getNumElements();
  std::vector<llvm::Value*> parts;
  for (unsigned first = 0; first < lanes; first += width) {
    unsigned count = std::min(width, lanes - first);
    llvm::Value* at =
        ir.CreateShuffleVector(indices, llvm::createSequentialMask(first, count, width - count));
    at = ir.CreateTrunc(count < width ? ir.CreateFreeze(at) : at, words);
    auto in_half = [&](unsigned half) {
      return ir.CreateIntrinsic(words, llvm::Intrinsic::x86_avx512_vpermi2var_d_512,
                                {quarter(2 * half), ir.CreateLShr(at, 2), quarter(2 * half + 1)});
    };
    llvm::Value* word =
        ir.CreateSelect(ir.CreateICmpULT(at, llvm::ConstantInt::get(words, 128)), in_half(0), in_half(1));
    parts.push_back(ir.CreateIntrinsic(words, llvm::Intrinsic::fshr, {word, word, ir.CreateShl(at, 3)}));
  }
  llvm::Value* found = ir.CreateShuffleVector(parts.size() == 1 ? parts[0] : concatenateVectors(ir, parts),
                                              llvm::createSequentialMask(0, lanes, 0));
  return ir.CreateTrunc(found, llvm::FixedVectorType::get(ir.getInt8Ty(), lanes));
}

}  // namespace ferrule::codegen
