#include "codegen/llvm/arithmetic.h"

#include <llvm/IR/Module.h>

#include "arith/print.h"
#include "support/error.h"

namespace ferrule::codegen {
namespace {

using arith::Op;
using llvm::Value;
namespace Intrinsic = llvm::Intrinsic;

Value* integer_like(Value* model, int64_t value) {
  return llvm::ConstantInt::get(model->getType(), value, true);
}

/// Calls the C library's function of the same name, lane by lane.
Value* call_libm(llvm::IRBuilder<>& ir, Op op, llvm::ArrayRef<Value*> operands) {
  llvm::Type *type = operands[0]->getType(), *scalar = type->getScalarType();
  std::string name = std::string(name_of(op)) + (scalar->isFloatTy() ? "f" : "");
  llvm::FunctionCallee function = ir.GetInsertBlock()->getModule()->getOrInsertFunction(
      name, llvm::FunctionType::get(scalar, std::vector(operands.size(), scalar), false));
  auto call = [&](llvm::ArrayRef<Value*> arguments) {
    llvm::CallInst* result = ir.CreateCall(function, arguments);
    result->setDoesNotAccessMemory();  // Nothing reads errno.
    result->setDoesNotThrow();
    return result;
  };
  auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type);
  if (vector == nullptr) return call(operands);
  Value* results = llvm::PoisonValue::get(type);
  for (unsigned lane = 0; lane < vector->getNumElements(); ++lane) {
    std::vector<Value*> arguments;
    for (Value* operand : operands) arguments.push_back(ir.CreateExtractElement(operand, lane));
    results = ir.CreateInsertElement(results, call(arguments), lane);
  }
  return results;
}

Value* float_arithmetic(llvm::IRBuilder<>& ir, Op op, llvm::ArrayRef<Value*> x) {
  switch (op) {
    case Op::Sub: return ir.CreateFSub(x[0], x[1]);
    case Op::Neg: return ir.CreateFNeg(x[0]);
    case Op::Div: return ir.CreateFDiv(x[0], x[1]);
    case Op::Rem: return ir.CreateFRem(x[0], x[1]);
    case Op::Fma: return ir.CreateIntrinsic(Intrinsic::fmuladd, {x[0]->getType()}, x);
    case Op::Abs: return ir.CreateUnaryIntrinsic(Intrinsic::fabs, x[0]);
    case Op::Sqrt: return ir.CreateUnaryIntrinsic(Intrinsic::sqrt, x[0]);
    case Op::Floor: return ir.CreateUnaryIntrinsic(Intrinsic::floor, x[0]);
    case Op::Ceil: return ir.CreateUnaryIntrinsic(Intrinsic::ceil, x[0]);
    case Op::Round: return ir.CreateUnaryIntrinsic(Intrinsic::roundeven, x[0]);
    case Op::Eq: return ir.CreateFCmpOEQ(x[0], x[1]);
    case Op::Lt: return ir.CreateFCmpOLT(x[0], x[1]);
    case Op::Le: return ir.CreateFCmpOLE(x[0], x[1]);
    default: FERRULE_ASSERT(op >= Op::Exp && op <= Op::Expm1); return call_libm(ir, op, x);
  }
}

/// Never traps: a divisor of 0 counts as 1, and dividing by -1 wraps.
Value* divide(llvm::IRBuilder<>& ir, const arith::Expr& e, Value* a, Value* b) {
  bool wants_quotient = e->op == Op::Div || e->op == Op::FloorDiv;
  Value *zero = integer_like(a, 0), *one = integer_like(a, 1);
  if (!is_signed(e->dtype) || (e->args[0]->bounds.lo >= 0 && e->args[1]->bounds.lo >= 0)) {
    b = ir.CreateSelect(ir.CreateICmpEQ(b, zero), one, b);
    return wants_quotient ? ir.CreateUDiv(a, b) : ir.CreateURem(a, b);
  }
  Value* negates = ir.CreateICmpEQ(b, integer_like(b, -1));
  b = ir.CreateSelect(ir.CreateOr(negates, ir.CreateICmpEQ(b, zero)), one, b);
  Value* quotient = ir.CreateSelect(negates, ir.CreateNeg(a), ir.CreateSDiv(a, b));
  Value* remainder = ir.CreateSRem(a, b);
  if (e->op == Op::Div || e->op == Op::Rem) return wants_quotient ? quotient : remainder;
  Value* rounded_up =
      ir.CreateAnd(ir.CreateICmpNE(remainder, zero), ir.CreateICmpSLT(ir.CreateXor(remainder, b), zero));
  return wants_quotient ? ir.CreateSub(quotient, ir.CreateZExt(rounded_up, a->getType()))
                        : ir.CreateAdd(remainder, ir.CreateSelect(rounded_up, b, zero));
}

/// A count of the width or more shifts every bit out.
Value* shift(llvm::IRBuilder<>& ir, Op op, DType dtype, Value* a, Value* count) {
  Value* most = integer_like(a, 8 * byte_size(dtype) - 1);
  Value* fits = ir.CreateICmpULE(count, most);
  if (op == Op::Shr && is_signed(dtype)) return ir.CreateAShr(a, ir.CreateSelect(fits, count, most));
  return ir.CreateSelect(fits, op == Op::Shl ? ir.CreateShl(a, count) : ir.CreateLShr(a, count),
                         integer_like(a, 0));
}

Value* integer_arithmetic(llvm::IRBuilder<>& ir, const arith::Expr& e, llvm::ArrayRef<Value*> x) {
  DType dtype = e->args[0]->dtype;
  switch (e->op) {
    case Op::Sub: return ir.CreateSub(x[0], x[1]);
    case Op::Neg: return ir.CreateNeg(x[0]);
    case Op::Abs:
      return is_signed(dtype) ? ir.CreateBinaryIntrinsic(Intrinsic::abs, x[0], ir.getFalse()) : x[0];
    case Op::Fma: return ir.CreateAdd(ir.CreateMul(x[0], x[1]), x[2]);
    case Op::Div:
    case Op::Rem:
    case Op::FloorDiv:
    case Op::FloorMod: return divide(ir, e, x[0], x[1]);
    case Op::Eq: return ir.CreateICmpEQ(x[0], x[1]);
    case Op::Lt: return is_signed(dtype) ? ir.CreateICmpSLT(x[0], x[1]) : ir.CreateICmpULT(x[0], x[1]);
    case Op::Le: return is_signed(dtype) ? ir.CreateICmpSLE(x[0], x[1]) : ir.CreateICmpULE(x[0], x[1]);
    case Op::Not: return ir.CreateNot(x[0]);
    case Op::And: return ir.CreateAnd(x[0], x[1]);
    case Op::Or: return ir.CreateOr(x[0], x[1]);
    case Op::Xor: return ir.CreateXor(x[0], x[1]);
    case Op::Shl:
    case Op::Shr: return shift(ir, e->op, dtype, x[0], x[1]);
    default: FERRULE_UNREACHABLE();
  }
}

}  // namespace

Value* emit_ordered_extreme(llvm::IRBuilder<>& ir, Op op, Value* a, Value* b) {
  return ir.CreateSelect(op == Op::Min ? ir.CreateFCmpOLT(b, a) : ir.CreateFCmpOGT(b, a), b, a);
}

Value* emit_combine(llvm::IRBuilder<>& ir, Op op, DType dtype, Value* a, Value* b) {
  if (op == Op::Add) return is_float(dtype) ? ir.CreateFAdd(a, b) : ir.CreateAdd(a, b);
  if (op == Op::Mul) return is_float(dtype) ? ir.CreateFMul(a, b) : ir.CreateMul(a, b);
  if (is_signed(dtype))
    return ir.CreateBinaryIntrinsic(op == Op::Min ? Intrinsic::smin : Intrinsic::smax, a, b);
  if (!is_float(dtype))
    return ir.CreateBinaryIntrinsic(op == Op::Min ? Intrinsic::umin : Intrinsic::umax, a, b);
  if (llvm::isa<llvm::Constant>(a)) std::swap(a, b);
  Value* chosen = emit_ordered_extreme(ir, op, a, b);
  Value* is_nan = ir.CreateFCmpUNO(b, b);
  if (llvm::isa<llvm::Constant>(is_nan)) return ir.CreateSelect(is_nan, b, chosen);
  // Freezing keeps LLVM from merging the two selects, which would put their masks on a running extreme's
  // chain.
  return ir.CreateSelect(is_nan, b, ir.CreateFreeze(chosen));
}

Value* emit_arithmetic(llvm::IRBuilder<>& ir, const arith::Expr& e, llvm::ArrayRef<Value*> operands) {
  if (e->op == Op::Add || e->op == Op::Mul || e->op == Op::Min || e->op == Op::Max) {
    Value* total = operands[0];
    for (Value* next : operands.drop_front()) total = emit_combine(ir, e->op, e->dtype, total, next);
    return total;
  }
  return is_float(e->args[0]->dtype) ? float_arithmetic(ir, e->op, operands)
                                     : integer_arithmetic(ir, e, operands);
}

Value* emit_cast(llvm::IRBuilder<>& ir, DType from, DType to, Value* value, llvm::Type* type) {
  if (to == DType::Bool) {
    Value* zero = llvm::Constant::getNullValue(value->getType());
    return is_float(from) ? ir.CreateFCmpUNE(value, zero) : ir.CreateICmpNE(value, zero);
  }
  if (!is_float(from) && !is_float(to)) return ir.CreateIntCast(value, type, is_signed(from));
  if (!is_float(from)) return is_signed(from) ? ir.CreateSIToFP(value, type) : ir.CreateUIToFP(value, type);
  if (is_float(to)) return ir.CreateFPCast(value, type);
  // Out of range, LLVM's result is poison. Freezing makes it some number, and a narrow type wraps as in C.
  if (to == DType::U64) return ir.CreateFreeze(ir.CreateFPToUI(value, type));
  llvm::Type* wide = type->getWithNewBitWidth(to == DType::I64 || to == DType::U32 ? 64 : 32);
  return ir.CreateTrunc(ir.CreateFreeze(ir.CreateFPToSI(value, wide)), type);
}

}  // namespace ferrule::codegen
