#include "passes/block_products.h"

#include "kernels/cpu/block_panels.h"
#include "kernels/cpu/packed_ops.h"
#include "ops/core/indexing.h"
#include "ops/core/matmul.h"
#include "ops/quant/quantize.h"
#include "passes/integer_range.h"
#include "passes/stored_weights.h"

namespace ferrule::passes {
namespace {

struct PackedBlocks {
  kernels::BlockPanels layout;
  Values operands;
};

/// If the levels come from a table of 16, that table. They are then replaced by their places in it.
Ints take_out_table(Value& levels) {
  ops::Definition made(levels);
  const auto* table = made.as<ops::Take>() ? made[0].atom().as<ir::Constant>() : nullptr;
  if (table == nullptr || table->value.shape != Ints{16} || !lies_within(integer_range(made[1]), 0, 15))
    return {};
  levels = made[1];
  return map(table->value.bytes(), [](char level) -> int64_t { return static_cast<uint8_t>(level); });
}

/// For a matrix of [depth, columns].
std::optional<PackedBlocks> pack_blocks(const StoredWeights& w, const Target& target) {
  int64_t width = kernels::BlockMatmul::panel_width(target), bits = w.bits > 0 ? w.bits : 8;
  int64_t depth = w.levels.dim(0)->value, columns = w.levels.dim(1)->value,
          whole = round_up(depth, kernels::group_length);
  auto is_by_column = [](const Value& parameter) { return !parameter || parameter.dim(0) == 1; };
  bool suits = w.block > 0 ? w.block_axis == 0 && w.block % (kernels::group_length / 2) == 0
                           : std::ranges::all_of(Values{w.scale, w.zero, w.offset}, is_by_column);
  if (width == 0 || !w.scale || !suits) return std::nullopt;

  // Signed levels are moved up to start at 0.
  int64_t lift = is_signed(w.levels.dtype()) ? int64_t{1} << (bits - 1) : 0;
  Value levels = reorder(w.levels, {1, 0});
  Ints table = bits == 8 ? take_out_table(levels) : Ints();
  for (int64_t& level : table) level ^= lift;
  levels = cast(DType::U8, levels);
  if (!table.empty()) bits = 4;
  if (table.empty() && lift != 0) levels = levels + static_cast<double>(lift);
  Value words = kernels::pack_groups(pad_axis(levels, 1, 0, whole - depth), bits);
  std::optional<double> fixed_zero = w.zero ? as_number(w.zero) : 0.0;
  PackedBlocks packed{
      {columns, depth, bits, w.block > 0 ? w.block : whole,
       fixed_zero.value_or(0) + static_cast<double>(lift), !fixed_zero, bool{w.offset}, table},
      {kernels::pack_panels(swap_axes(words, 0, 1), width, 1)}};
  for (const Value& parameter : {w.scale, fixed_zero ? Value() : w.zero, w.offset}) {
    if (!parameter) continue;
    Value all = broadcast(parameter, {ceil_div(depth, packed.layout.block), columns});
    packed.operands.push_back(pack_as_stored(cast(DType::F32, all), width, 1, target));
  }
  return packed;
}

std::optional<StoredWeights> as_stored_matrix(const Value& x, const Target& target) {
  return x.rank() == 2 && x.dtype() == DType::F32 ? as_stored(x, target) : std::nullopt;
}

Value multiply_blocks(const Value& a, const Value& b, const Target& target) {
  ops::Definition left(a);
  std::optional<StoredWeights> stored =
      left.as<ops::AllowRounding>() ? as_stored_matrix(b, target) : std::nullopt;
  std::optional<PackedBlocks> packed = stored ? pack_blocks(*stored, target) : std::nullopt;
  if (!packed) return {};
  const kernels::BlockPanels& layout = packed->layout;
  Value rows = pad_axis(left[0], a.rank() - 1, 0, layout.groups() * kernels::group_length - a.dim(-1));
  return call(kernels::BlockMatmul{layout},
              concat({call(kernels::RoundSpans{layout.span()}, {rows})}, packed->operands));
}

Value look_up_blocks(const Value& table, const Value& indices, const Target& target) {
  std::optional<StoredWeights> stored = as_stored_matrix(table, target);
  if (!stored || stored->block == 0) return {};
  std::optional<PackedBlocks> packed = pack_blocks(stored->transposed({1, 0}), target);
  return packed ? call(kernels::BlockLookup{packed->layout}, concat({indices}, packed->operands)) : Value();
}

}  // namespace

Value use_block_panels(const Site& site, const Target& target) {
  if (ir::match<ops::Matmul>(&site.call)) return multiply_blocks(site.operands[0], site.operands[1], target);
  std::optional<ops::Take> take = ir::match<ops::Take>(&site.call);
  return take && take->axis == 0 ? look_up_blocks(site.operands[0], site.operands[1], target) : Value();
}

}  // namespace ferrule::passes
