#include "codegen/llvm/values.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/MDBuilder.h>

#include <array>
#include <bit>
#include <numeric>

#include "arith/rewrite.h"
#include "codegen/indices.h"
#include "codegen/llvm/arithmetic.h"
#include "codegen/llvm/dot.h"
#include "support/error.h"
#include "support/lists.h"

namespace ferrule::codegen {
namespace {

using arith::Op;
using llvm::Value;

bool works_in_32_bits(const Expr& e) {
  constexpr std::array index_ops = {Op::Add,      Op::Mul, Op::Min, Op::Max, Op::FloorDiv,
                                    Op::FloorMod, Op::Eq,  Op::Lt,  Op::Le};
  return contains(index_ops, e->op) && (e->dtype == DType::Bool || fits_32_bits(e)) &&
         std::ranges::all_of(e->args, fits_32_bits);
}

}  // namespace

llvm::Type* ValueEmitter::memory_type(DType dtype) {
  if (is_half(dtype)) return dtype == DType::F16 ? ir_.getHalfTy() : ir_.getBFloatTy();
  if (is_float(dtype)) return dtype == DType::F32 ? ir_.getFloatTy() : ir_.getDoubleTy();
  return ir_.getIntNTy(8 * byte_size(dtype));
}

llvm::Type* ValueEmitter::type(DType dtype, int lanes) {
  llvm::Type* scalar = dtype == DType::Bool ? ir_.getInt1Ty() : memory_type(dtype);
  return lanes == 1 ? scalar : llvm::FixedVectorType::get(scalar, lanes);
}

Value* ValueEmitter::splat(Value* value, int lanes) {
  return lanes == 1 || value->getType()->isVectorTy() ? value : ir_.CreateVectorSplat(lanes, value);
}

llvm::AllocaInst* ValueEmitter::stack_slot(llvm::Type* type) {
  llvm::BasicBlock& entry = ir_.GetInsertBlock()->getParent()->getEntryBlock();
  return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
}

llvm::BasicBlock* ValueEmitter::new_block(const char* name) {
  return llvm::BasicBlock::Create(ir_.getContext(), name, ir_.GetInsertBlock()->getParent());
}

void ValueEmitter::assign(const Expr& var, Value* value) {
  llvm::AllocaInst*& slot = variables_[var];
  if (slot == nullptr) slot = stack_slot(type(var->dtype, var->lanes));
  ir_.CreateStore(value, slot);
}

Value* ValueEmitter::value(const Expr& e) {
  if (auto known = known_.find(e); known != known_.end()) return known->second;
  Value* result = compute(e);
  return known_[e] = result;
}

Value* ValueEmitter::compute(const Expr& e) {
  llvm::Type* result = type(e->dtype, e->lanes);
  const arith::Exprs& args = e->args;
  switch (e->op) {
    case Op::Const:
      if (is_float(e->dtype)) return llvm::ConstantFP::get(result, std::bit_cast<double>(e->value));
      return llvm::ConstantInt::get(result, e->value, is_signed(e->dtype));
    case Op::Var:
      if (auto bound = bound_.find(e); bound != bound_.end()) return bound->second;
      FERRULE_ASSERT(variables_.contains(e));
      return ir_.CreateLoad(result, variables_[e]);
    case Op::Lane: return ir_.CreateStepVector(result);
    case Op::Cast: return emit_cast(ir_, args[0]->dtype, e->dtype, value(args[0]), result);
    case Op::Bitcast: return ir_.CreateBitCast(value(args[0]), result);
    case Op::Select:
      return ir_.CreateSelect(value(args[0]), value(args[1], e->lanes), value(args[2], e->lanes));
    case Op::If: return lazy_choice(e);
    case Op::Checked: return checked_index(e);
    case Op::ReduceLanes: return across_lanes(e);
    case Op::Shuffle: {
      Ints places = constant_lanes(args[2]).value_or(Ints());
      return ir_.CreateShuffleVector(value(args[0], e->lanes), value(args[1], e->lanes),
                                     std::vector<int>(places.begin(), places.end()));
    }
    case Op::Dot: return dot_product(e);
    case Op::DotSquare: return dot_square(e);
    case Op::Translate:
      return emit_translation(ir_, features, value(args[0]),
                              map(sublist(args, 1, 5), [](const Expr& word) { return word->value; }));
    case Op::Load: {
      Value* loaded = load(args[0], args[1]);
      return e->dtype == DType::Bool ? ir_.CreateIsNotNull(loaded) : loaded;
    }
    case Op::Le:
      if (Value* narrow = lane_comparison(e)) return narrow;
      break;
    default: break;
  }
  std::vector<Value*> operands;
  for (const Expr& arg : args) operands.push_back(value(arg, e->lanes));
  if (!gpu || !works_in_32_bits(e)) return emit_arithmetic(ir_, e, operands);
  for (Value*& operand : operands) operand = ir_.CreateTrunc(operand, ir_.getInt32Ty());
  return ir_.CreateIntCast(emit_arithmetic(ir_, e, operands), result, /*isSigned=*/e->bounds.lo < 0);
}

/// Compares the lane numbers with a scalar in 32 bits, where the mask needs no narrowing.
Value* ValueEmitter::lane_comparison(const Expr& e) {
  if (e->lanes == 1 || !is_index(e->args[0]) || !is_index(e->args[1])) return nullptr;
  Expr slack = e->args[1] - e->args[0];
  std::optional<arith::Linear> line = slack->lanes > 1 ? along_lanes(slack, slack->lanes) : std::nullopt;
  if (!line || (line->stride != 1 && line->stride != -1)) return nullptr;
  Expr limit = cast(DType::I32, clamp(line->stride == 1 ? -line->base : line->base, -1, e->lanes));
  Value *lanes = ir_.CreateStepVector(type(DType::I32, e->lanes)), *bound = value(limit, e->lanes);
  return line->stride == 1 ? ir_.CreateICmpSGE(lanes, bound) : ir_.CreateICmpSLE(lanes, bound);
}

Value* ValueEmitter::conditionally(const Expr& e, int lanes, Value* mask) {
  auto known_outside = known_;
  Value* outer_mask = mask_;
  if (mask != nullptr) mask_ = mask_ == nullptr ? mask : ir_.CreateAnd(mask_, mask);
  Value* result = value(e, lanes);
  mask_ = outer_mask;
  known_ = std::move(known_outside);
  return result;
}

Value* ValueEmitter::branch(Value* condition, llvm::function_ref<Value*()> then_value,
                            llvm::function_ref<Value*()> else_value) {
  llvm::BasicBlock *then_block = new_block("then"), *else_block = new_block("else"),
                   *after = new_block("merge");
  ir_.CreateCondBr(condition, then_block, else_block);
  auto arm = [&](llvm::BasicBlock* block, llvm::function_ref<Value*()> emit) {
    auto known_outside = known_;
    ir_.SetInsertPoint(block);
    Value* result = emit();
    known_ = std::move(known_outside);
    return std::pair(result, ir_.CreateBr(after)->getParent());
  };
  auto [first, first_end] = arm(then_block, then_value);
  auto [second, second_end] = arm(else_block, else_value);
  ir_.SetInsertPoint(after);
  llvm::PHINode* merged = ir_.CreatePHI(first->getType(), 2);
  merged->addIncoming(first, first_end);
  merged->addIncoming(second, second_end);
  return merged;
}

Value* ValueEmitter::lazy_choice(const Expr& e) {
  Value* condition = value(e->args[0]);
  if (e->args[0]->lanes == 1) {
    return branch(
        condition, [&] { return value(e->args[1], e->lanes); }, [&] { return value(e->args[2], e->lanes); });
  }
  Value* then_value = conditionally(e->args[1], e->lanes, condition);
  Value* else_value = conditionally(e->args[2], e->lanes, ir_.CreateNot(condition));
  return ir_.CreateSelect(condition, then_value, else_value);
}

Value* ValueEmitter::checked_index(const Expr& e) {
  Value* index = value(e->args[0], e->lanes);
  Value* outside = ir_.CreateICmpUGE(index, value(e->args[1], e->lanes));
  if (mask_ != nullptr)
    outside = ir_.CreateAnd(
        mask_, splat(outside, static_cast<int>(
                                  llvm::cast<llvm::FixedVectorType>(mask_->getType())->getNumElements())));
  if (outside->getType()->isVectorTy()) outside = ir_.CreateOrReduce(outside);
  if (gpu && gpu->status != nullptr) {
    Value* earlier = ir_.CreateLoad(ir_.getInt32Ty(), gpu->status);
    Value* is_first = ir_.CreateAnd(outside, ir_.CreateIsNull(earlier));
    ir_.CreateStore(ir_.CreateSelect(is_first, ir_.getInt32(e->value), earlier), gpu->status);
    return index;
  }
  llvm::BasicBlock *failed = new_block("out_of_range"), *passed = new_block("in_range");
  ir_.CreateCondBr(outside, failed, passed, llvm::MDBuilder(ir_.getContext()).createUnlikelyBranchWeights());
  llvm::IRBuilder<>(failed).CreateRet(ir_.getInt32(e->value));
  ir_.SetInsertPoint(passed);
  return index;
}

Value* ValueEmitter::across_lanes(const Expr& e) {
  auto op = static_cast<Op>(e->value);
  int lanes = e->args[0]->lanes;
  Value* vector = value(e->args[0]);
  if (e->dtype == DType::Bool)
    return op == Op::Max ? ir_.CreateOrReduce(vector) : ir_.CreateAndReduce(vector);
  // Pad with the identity to a power of two, then fold the upper half onto the lower until one is left.
  std::vector<int> order(std::bit_ceil(static_cast<unsigned>(lanes)));
  for (int i = 0; i < std::ssize(order); ++i) order[i] = std::min(i, lanes);
  vector = ir_.CreateShuffleVector(vector, value(identity_of(op, e->dtype), lanes), order);
  std::iota(order.begin(), order.end(), 0);
  // One search for NaN, beside the chain, leaves each step of an extreme a single instruction.
  bool is_extreme = is_float(e->dtype) && (op == Op::Min || op == Op::Max);
  Value* has_nan = is_extreme ? ir_.CreateOrReduce(ir_.CreateFCmpUNO(vector, vector)) : nullptr;
  for (size_t half = order.size() / 2; half > 0; half /= 2) {
    Value* low = ir_.CreateShuffleVector(vector, llvm::ArrayRef(order).slice(0, half));
    Value* high = ir_.CreateShuffleVector(vector, llvm::ArrayRef(order).slice(half, half));
    vector =
        is_extreme ? emit_ordered_extreme(ir_, op, low, high) : emit_combine(ir_, op, e->dtype, low, high);
  }
  Value* result = ir_.CreateExtractElement(vector, uint64_t{0});
  return is_extreme ? ir_.CreateSelect(has_nan, llvm::ConstantFP::getNaN(result->getType()), result) : result;
}

Value* ValueEmitter::load_words(const Expr& first, int count) {
  Expr start = substitute(first->args[1], arith::lane_index(first->lanes), 0);
  return ir_.CreateAlignedLoad(type(DType::I32, count), address(first->args[0], start), llvm::Align(1));
}

Value* ValueEmitter::dot_square(const Expr& e) {
  Value *upper = load_words(e->args[0], 2), *lower = load_words(e->args[1], 2);
  Value *rows = ir_.CreateShuffleVector(upper, lower, {0, 1, 2, 3}), *columns = load_words(e->args[2], 4);
  return emit_dot_square(ir_, features, arith::DotParts::of(e), rows, columns, value(e->args[3]));
}

Value* ValueEmitter::dot_product(const Expr& e) {
  auto words = [&](const Expr& first) {
    return first->dtype == DType::I32 ? value(first, e->lanes)
                                      : splat(load_words(first, first->lanes), e->lanes);
  };
  Value *a = words(e->args[0]), *b = words(e->args[1]);
  return emit_dot(ir_, features, arith::DotParts::of(e), a, b, value(e->args[2], e->lanes));
}

Value* ValueEmitter::address(const Expr& buffer, const Expr& index) {
  llvm::Type* element = memory_type(buffer->dtype);
  // One step for each term, oldest first, so that what belongs to outer loops leaves the inner ones.
  auto walk = [&](const Expr& sum) {
    Value* pointer = value(buffer);
    // On a GPU a step takes 64 bits, and a sum may not.
    bool is_split = sum->op == Op::Add && is_index(sum) && !(gpu && fits_32_bits(sum));
    for (const Expr& step : is_split ? sum->args : arith::Exprs{sum})
      pointer = ir_.CreateGEP(element, pointer, value(step));
    return pointer;
  };
  if (!gpu) return walk(index);

  // LLVM joins the accesses to a run into a wide one, if it sees their distances and their alignment.
  PlaceInRun place(index, buffer->dtype);
  int64_t offset = constant_in(place.start);
  Value* run = ir_.CreateConstGEP1_64(element, walk(place.start - offset), offset);
  if (gpu->status != nullptr)
    run =
        ir_.CreateSelect(ir_.CreateIsNull(ir_.CreateLoad(ir_.getInt32Ty(), gpu->status)), run, value(buffer));
  return ir_.CreateConstInBoundsGEP1_64(element, run, place.position);
}

llvm::Align ValueEmitter::alignment(const Expr& buffer, const Expr& index) const {
  int64_t elements = 1;
  if (gpu) {
    PlaceInRun place(index, buffer->dtype);
    elements = std::gcd(place.length, place.position);
  }
  return llvm::Align(elements * byte_size(buffer->dtype));
}

Value* ValueEmitter::load_scalar(const Expr& buffer, const Expr& index) {
  llvm::Type* element = memory_type(buffer->dtype);
  Value* pointer = address(buffer, index);
  if (mask_ == nullptr) {
    llvm::LoadInst* loaded = ir_.CreateAlignedLoad(element, pointer, alignment(buffer, index));
    if (gpu && contains(gpu->unchanging, buffer))
      loaded->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(ir_.getContext(), {}));
    return loaded;
  }
  // With no lane active the address may be anything, so read a harmless one.
  return ir_.CreateFreeze(
      ir_.CreateLoad(element, ir_.CreateSelect(ir_.CreateOrReduce(mask_), pointer, stack_slot(element))));
}

Value* ValueEmitter::load_strided(const Expr& buffer, const Expr& index, const Expr& base,
                                  const Expr& stride) {
  llvm::Type* vector = llvm::FixedVectorType::get(memory_type(buffer->dtype), index->lanes);
  llvm::Align align(byte_size(buffer->dtype));
  Value* zeros = llvm::Constant::getNullValue(vector);
  if (stride == 1) {
    if (mask_ == nullptr) return ir_.CreateAlignedLoad(vector, address(buffer, base), align);
    return ir_.CreateMaskedLoad(vector, address(buffer, base), align, mask_, zeros);
  }
  // Separate loads beat a gather instruction on most CPUs.
  auto load_each = [&] {
    Value *offsets = stride.defined() ? nullptr : value(index), *lanes = zeros;
    for (int lane = 0; lane < index->lanes; ++lane) {
      Value* pointer = stride.defined() ? ir_.CreateGEP(vector->getScalarType(), address(buffer, base),
                                                        value(stride * lane))
                                        : ir_.CreateGEP(vector->getScalarType(), value(buffer),
                                                        ir_.CreateExtractElement(offsets, lane));
      lanes = ir_.CreateInsertElement(lanes, ir_.CreateLoad(vector->getScalarType(), pointer), lane);
    }
    return lanes;
  };
  // But not where each offset would first have to leave a vector, as when computed bytes index a table.
  bool reads_table = index->op == Op::Cast && byte_size(index->args[0]->dtype) == 1 &&
                     index->args[0]->op != Op::Load && byte_size(buffer->dtype) == 4;
  if (reads_table) {
    Value* offsets = ir_.CreateTrunc(value(index), type(DType::I32, index->lanes));
    return ir_.CreateMaskedGather(vector, ir_.CreateGEP(vector->getScalarType(), value(buffer), offsets),
                                  align, mask_, zeros);
  }
  if (mask_ == nullptr) return load_each();
  return branch(ir_.CreateAndReduce(mask_), load_each,
                [&] { return ir_.CreateMaskedGather(vector, address(buffer, index), align, mask_, zeros); });
}

/// Where the lanes read a few neighbouring vectors in a fixed pattern, as a step of 2 or a repeat does, those
/// are loaded whole and shuffled. Null for any other index.
Value* ValueEmitter::load_neighbours(const Expr& buffer, const Expr& index) {
  constexpr int64_t most_vectors = 4;
  auto* mask = llvm::dyn_cast_or_null<llvm::Constant>(mask_);
  if (!is_index(index) || mask != mask_) return nullptr;
  Expr first = substitute(index, arith::lane_index(index->lanes), 0);
  std::optional<Ints> offsets = constant_lanes(index - first);
  if (first->lanes > 1 || !offsets || std::ssize(*offsets) != index->lanes) return nullptr;
  Ints active = iota(0, index->lanes);
  std::erase_if(active, [&](int64_t lane) {
    return mask != nullptr && !mask->getAggregateElement(lane)->isOneValue();
  });
  if (active.empty()) return nullptr;
  auto [low, high] = std::ranges::minmax(permuted(*offsets, active));
  int64_t span = high - low + 1;
  if (span > most_vectors * index->lanes) return nullptr;

  // The last piece steps back, so that nothing is read past the last element that is wanted.
  auto width = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min<int64_t>(span, index->lanes)));
  auto start_of = [&](int64_t piece) { return low + std::min(piece * width, span - width); };
  std::vector<Value*> pieces = map(iota(0, ceil_div(span, width)), [&](int64_t piece) -> Value* {
    return ir_.CreateAlignedLoad(llvm::FixedVectorType::get(memory_type(buffer->dtype), width),
                                 address(buffer, first + start_of(piece)),
                                 llvm::Align(byte_size(buffer->dtype)));
  });
  std::vector<int> places(index->lanes, llvm::PoisonMaskElem);
  for (int64_t lane : active) {
    int64_t piece = ((*offsets)[lane] - low) / width;
    places[lane] = static_cast<int>(piece * width + (*offsets)[lane] - start_of(piece));
  }
  Value* lanes =
      ir_.CreateShuffleVector(pieces.size() == 1 ? pieces[0] : concatenateVectors(ir_, pieces), places);
  return mask == nullptr ? lanes : ir_.CreateFreeze(lanes);
}

Value* ValueEmitter::load(const Expr& buffer, const Expr& index) {
  if (index->lanes == 1) return load_scalar(buffer, index);
  std::optional<arith::Linear> line = along_lanes(index, index->lanes);
  bool is_plain = line && line->stride == 1 && mask_ == nullptr;
  if (Value* shuffled = is_plain ? nullptr : load_neighbours(buffer, index)) return shuffled;
  if (!line && contains(tables, buffer) && contains(features, "avx512f"))
    return emit_lookup(ir_, value(buffer), value(index));
  if (!line) return load_strided(buffer, index, {}, {});
  auto with_stride = [&](const Expr& stride) { return load_strided(buffer, index, line->base, stride); };
  if (is_const(line->stride) || !is_unit(line->stride)) return with_stride(line->stride);
  return branch(
      value(eq(line->stride, 1)), [&] { return with_stride(1); },
      [&] { return splat(load_scalar(buffer, line->base), index->lanes); });
}

void ValueEmitter::store(const Expr& buffer, const Expr& index, const Expr& value, const Expr& mask) {
  int lanes = index->lanes;
  FERRULE_ASSERT(lanes > 1 || is_true(mask));
  Value* active = is_true(mask) ? nullptr : this->value(mask, lanes);
  Value* stored = conditionally(value, lanes, active);
  if (buffer->dtype == DType::Bool) stored = ir_.CreateZExt(stored, type(DType::U8, lanes));
  llvm::Align align = alignment(buffer, index);
  std::optional<arith::Linear> line = lanes == 1 ? arith::Linear{index, 1} : along_lanes(index, index->lanes);
  if (!line || line->stride != 1) {
    ir_.CreateMaskedScatter(stored, address(buffer, index), align, active);
  } else if (active != nullptr) {
    ir_.CreateMaskedStore(stored, address(buffer, line->base), align, active);
  } else {
    ir_.CreateAlignedStore(stored, address(buffer, line->base), align);
  }
}

}  // namespace ferrule::codegen
