#include "passes/stored_weights.h"

#include "kernels/cpu/packed_ops.h"
#include "ops/arrange.h"
#include "ops/core/elementwise.h"
#include "ops/core/layout.h"
#include "ops/quant/quantize.h"

namespace ferrule::passes {
namespace {

using Stored = std::optional<StoredWeights>;

/// Widening a smaller weight costs less than the code that would decode it.
bool is_large(const Value& x, const Target& target) {
  return x.builder().is_constant(x.atom()) && is_true(x.count() >= target.large(1024));
}

/// A 16-bit scale or zero point as it was before it was widened.
Value narrowest(const Value& parameter) {
  ops::Definition made(parameter);
  return made.call != nullptr && widens(*made.call) && is_half(made[0].dtype()) ? made[0] : parameter;
}

/// A shape without its axes of size 1.
ir::Dims long_axes(ir::Dims shape) {
  std::erase(shape, ir::Dim(1));
  return shape;
}

/// Where axes are only added or dropped, the axis of `to` that stands for `axis` of `from`.
int64_t same_axis(const ir::Dims& from, const ir::Dims& to, int64_t axis) {
  int64_t found = 0;
  while (long_axes(sublist(to, 0, found + 1)) != long_axes(sublist(from, 0, axis + 1))) ++found;
  return found;
}

Stored with_unit_axes_changed(const StoredWeights& w, const ir::Dims& shape) {
  const ir::Dims& from = w.levels.shape();
  Stored result = w.with(reshape(w.levels, shape), [&](const Value& p) {
    ir::Dims own(shape.size(), 1);
    for (int64_t axis = 0; axis < p.rank(); ++axis) {
      if (from[axis] != 1) own[same_axis(from, shape, axis)] = p.dim(axis);
    }
    return reshape(p, own);
  });
  bool has_blocks = w.block > 0 && from[w.block_axis] != 1;
  result->block = has_blocks ? w.block : 0;
  result->block_axis = has_blocks ? same_axis(from, shape, w.block_axis) : 0;
  return result;
}

/// For a reshape that merges an axis of blocks with the axis within them.
Stored with_blocks_merged(const StoredWeights& w, const ir::Dims& shape) {
  const ir::Dims& from = w.levels.shape();
  if (from.size() != shape.size() + 1) return std::nullopt;
  auto axis = std::ranges::mismatch(shape, from).in1 - shape.begin();
  if (axis == std::ssize(shape) ||
      sublist(from, axis + 2, std::ssize(from)) != sublist(shape, axis + 1, std::ssize(shape)))
    return std::nullopt;
  Stored result = w.with(reshape(w.levels, shape), [&](const Value& p) {
    return p.dim(axis + 1) == 1 ? drop_axes(p, {axis + 1}) : Value();
  });
  if (result) std::tie(result->block, result->block_axis) = std::pair(from[axis + 1]->value, axis);
  return result;
}

/// For parameters that vary only along trailing axes, which the reshape keeps apart from the others.
Stored with_trailing_axes_kept(const StoredWeights& w, const ir::Dims& shape) {
  return w.with(reshape(w.levels, shape), [&](const Value& p) {
    int64_t rank = std::ssize(shape), first = rank;
    while (first > 0 && product(sublist(shape, first, rank)) != p.count()) --first;
    int64_t leading = 0;
    while (leading < p.rank() && p.dim(leading) == 1) ++leading;
    bool is_trailing = sublist(p.shape(), leading, p.rank()) == sublist(w.levels.shape(), leading, p.rank());
    if (!is_trailing || product(sublist(shape, first, rank)) != p.count()) return Value();
    return reshape(p, concat(ir::Dims(first, 1), sublist(shape, first, rank)));
  });
}

Stored reshaped(const StoredWeights& w, const ir::Dims& shape) {
  if (long_axes(w.levels.shape()) == long_axes(shape)) return with_unit_axes_changed(w, shape);
  if (w.block > 0) return std::nullopt;
  Stored result = with_trailing_axes_kept(w, shape);
  return result ? result : with_blocks_merged(w, shape);
}

Stored sliced(const StoredWeights& w, const ops::Slice& slice) {
  if (w.block > 0 && (slice.starts[w.block_axis] != 0 || slice.steps[w.block_axis] != 1)) return std::nullopt;
  return w.with(call(slice, {w.levels}), [&](const Value& p) {
    ops::Slice own = slice;
    if (w.block > 0) own.sizes[w.block_axis] = ceil_div(slice.sizes[w.block_axis], w.block);
    for (int64_t axis = 0; axis < p.rank(); ++axis) {
      if (p.dim(axis) == 1) std::tie(own.starts[axis], own.sizes[axis]) = std::pair(0, 1);
    }
    return call(own, {p});
  });
}

Stored trace_back(const Value& x) {
  ops::Definition made(x);
  if (made.operands.empty()) return std::nullopt;
  if (widens(*made.call)) return StoredWeights{made[0]};
  if (auto how = made.as<ops::Dequantize>()) {
    auto parameter = [&](size_t i) {
      return i < made.operands.size() ? with_rank(narrowest(made[i]), x.rank()) : Value();
    };
    int64_t axis = how->block > 0 ? how->axis : 0;
    return StoredWeights{made[0], parameter(1), parameter(2), parameter(3), how->bits, how->block, axis};
  }
  Stored w = made.call->op->fusion == ir::Fusion::Injective ? trace_back(made[0]) : std::nullopt;
  if (!w) return w;
  if (auto moved = made.as<ops::Transpose>()) return w->transposed(moved->order);
  if (made.as<ops::Reshape>()) return reshaped(*w, x.shape());
  if (auto slice = made.as<ops::Slice>()) return sliced(*w, *slice);
  if (auto pad = made.as<ops::Pad>(); pad && !w->scale && as_number(made[1]) == 0.0)
    return StoredWeights{call(*pad, {w->levels, w->levels.scalar(0.0)})};
  return std::nullopt;
}

}  // namespace

Stored StoredWeights::with(Value new_levels, const std::function<Value(const Value&)>& change) const {
  StoredWeights result = *this;
  result.levels = std::move(new_levels);
  for (Value* parameter : {&result.scale, &result.zero, &result.offset}) {
    if (!*parameter) continue;
    *parameter = change(*parameter);
    if (!*parameter) return std::nullopt;
  }
  return result;
}

StoredWeights StoredWeights::transposed(const Ints& axes) const {
  StoredWeights result = *this;
  for (Value* part : {&result.levels, &result.scale, &result.zero, &result.offset}) {
    if (*part) *part = reorder(*part, axes);
  }
  if (block > 0) result.block_axis = inverse_permutation(axes)[block_axis];
  return result;
}

Value StoredWeights::decode(DType to, int64_t word_axis) const {
  ops::Decode op{to, levels.shape(), bits == 2 || bits == 4 ? bits : 0, word_axis, block, block_axis, order};
  Value words = op.bits > 0 ? levels : ops::low_bits(levels, bits);
  std::optional<double> fixed_zero = zero ? as_number(zero) : 0.0;
  // Signed levels come out of their word already centred.
  if (op.bits > 0 && levels.dtype() == DType::U8 && !offset && fixed_zero == 1 << (bits - 1)) {
    words = cast(DType::I8, levels) - *fixed_zero;
    fixed_zero = 0;
  }
  Values operands = {op.bits > 0 ? pack_levels(words, bits, word_axis) : words};
  if (scale) operands.push_back(scale);
  if (fixed_zero != 0.0 || offset) operands.push_back(zero);
  if (offset) operands.push_back(offset);
  return call(op, operands);
}

Value pack_as_stored(const Value& matrix, int64_t width, int64_t interleave, const Target& target,
                     const std::function<void(const Value&)>& note) {
  auto panels_of = [&](const Value& numbers, bool is_noted) {
    if (is_noted && note) note(numbers);
    return kernels::pack_panels(numbers, width, interleave);
  };
  int64_t depth_axis = matrix.rank() - 2;
  Stored stored = as_stored(matrix, target);
  // A kernel's vector must not cross from one block into the next.
  if (!stored || (stored->block > 0 && stored->block_axis != depth_axis)) return panels_of(matrix, true);
  stored = stored->with(panels_of(stored->levels, !stored->scale), [&](const Value& parameter) {
    return parameter.dim(-1) == 1 ? insert_axis(parameter, depth_axis) : panels_of(parameter, false);
  });
  stored->block_axis = depth_axis + 1;
  return stored->decode(matrix.dtype(), depth_axis + 1);
}

Value with_depth_last(const Value& weights, int64_t first_of_depth, const Target& target) {
  if (!is_large(weights, target)) return weights;
  int64_t last = weights.rank() - 1;
  Ints order = concat(concat(iota(0, first_of_depth), {last}), iota(first_of_depth, last));
  StoredWeights stored = as_stored(weights, target).value_or(StoredWeights{weights}).transposed(order);
  stored.order = inverse_permutation(order);
  return stored.decode(weights.dtype(), last);
}

bool dequantizes_weights(const Site& site, const Target& target) {
  std::optional<ops::Dequantize> how = ir::match<ops::Dequantize>(&site.call);
  auto is_constant = [&](const Value& x) { return site.builder.is_constant(x.atom()); };
  return how && std::ranges::all_of(site.operands, is_constant) && is_large(site.operands[0], target) &&
         site.operands[0].rank() > 0 && is_integer(site.operands[0].dtype()) &&
         byte_size(site.operands[0].dtype()) == 1 && 0 <= how->bits && how->bits <= 8;
}

Stored as_stored(const Value& x, const Target& target) {
  if (!is_large(x, target)) return std::nullopt;
  // A GPU rounds dequantised weights to 16 bits, which decoding can do too.
  if (ops::Definition made(x); made.as<ops::Cast>() && is_half(x.dtype()) && made[0].dtype() == DType::F32) {
    Stored w = trace_back(made[0]);
    return w && w->scale ? w : std::nullopt;
  }
  return trace_back(x);
}

bool widens(const ir::OpCall& call) {
  std::optional<ops::Cast> cast = ir::match<ops::Cast>(&call);
  if (!cast) return false;
  DType from = info_of(call.args[0]).dtype;
  return from != DType::Bool && byte_size(from) <= 2 && byte_size(cast->to) > byte_size(from);
}

bool is_decoder(const ir::OpCall& call) {
  // Any kernel can read an ordinary constant, so a small one is better widened while compiling.
  constexpr int64_t fewest_elements = 1 << 14;
  return ir::match<ops::Decode>(&call) ||
         (widens(call) && is_true(info_of(call.args[0]).count() >= fewest_elements));
}

}  // namespace ferrule::passes
