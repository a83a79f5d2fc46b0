#include "passes/tied_weights.h"

#include <cstring>

#include "kernels/cpu/packed_ops.h"
#include "ops/arrange.h"
#include "ops/core/indexing.h"
#include "ops/core/layout.h"
#include "passes/stored_weights.h"

namespace ferrule::passes {
namespace {

/// Exporters often store the two uses apart, so they are compared by their contents.
bool holds_table(const runtime::Tensor& other, bool is_transposed, const runtime::Tensor& table) {
  int64_t rows = table.shape[0], columns = table.shape[1], bytes = byte_size(table.dtype);
  if (other.dtype != table.dtype || other.shape != (is_transposed ? table.shape : Ints{columns, rows}))
    return false;
  if (is_transposed) return other.data == table.data || other.bytes() == table.bytes();
  const char *ours = table.bytes().data(), *theirs = other.bytes().data();
  constexpr int64_t rows_in_cache = 64;
  for (int64_t first = 0; first < rows; first += rows_in_cache) {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = first; i < std::min(first + rows_in_cache, rows); ++i) {
        if (std::memcmp(ours + (i * columns + j) * bytes, theirs + (j * rows + i) * bytes, bytes) != 0)
          return false;
      }
    }
  }
  return true;
}

}  // namespace

void TiedWeights::add_packed(const Value& matrix, int64_t width, int64_t interleave) {
  Value bare = matrix;
  while (ops::Definition(bare).as<ops::Pad>()) bare = ops::Definition(bare)[0];
  ops::Definition made(bare);
  bool is_transposed = made.as<ops::Transpose>().has_value();
  const ir::Expr& source = is_transposed ? made[0].atom() : bare.atom();
  if (matrix.rank() == 2 && source.as<ir::Constant>() != nullptr && is_true(bare.dim(0) <= matrix.dim(0)))
    packed_.push_back({source, is_transposed, matrix.dim(0), width, interleave});
}

Value TiedWeights::look_up(const Site& site) const {
  std::optional<ops::Take> take = ir::match<ops::Take>(&site.call);
  if (!take) return {};
  ops::Definition made(site.operands[0]);
  const auto* table =
      (made.call != nullptr && widens(*made.call) ? made[0] : site.operands[0]).atom().as<ir::Constant>();
  if (table == nullptr || take->axis != 0 || table->value.shape.size() != 2 ||
      site.builder.is_constant(site.operands[1].atom()))
    return {};
  auto tied = std::ranges::find_if(packed_, [&](const Packed& packed) {
    return holds_table(packed.constant.get<ir::Constant>().value, packed.is_transposed, table->value);
  });
  if (tied == packed_.end()) return {};

  Value source(site.builder, tied->constant), matrix = tied->is_transposed ? swap_axes(source, 0, 1) : source;
  Value panels = kernels::pack_panels(pad_axis(matrix, 0, 0, tied->depth - matrix.dim(0)), tied->width,
                                      tied->interleave);
  // This lookup checks the indices against the table's own length, which the last panel exceeds.
  Value rows = call(*take, {ops::positions(site.builder, table->value.shape[0]), site.operands[1]});
  rows = insert_axis(rows, rows.rank());
  // Both the row and the feature count through runs of neighbours.
  auto offsets = [](const Value& i, const ir::Dim& run, const ir::Dim& within, const ir::Dim& between) {
    return call("floordiv", {i, i.scalar(run)}) * i.scalar(between) +
           call("floormod", {i, i.scalar(run)}) * i.scalar(within);
  };
  Value places = offsets(rows, tied->width, tied->interleave, panels.dim(1) * panels.dim(2)) +
                 offsets(ops::positions(site.builder, matrix.dim(0)), tied->interleave, 1, panels.dim(2));
  return cast(site.operands[0].dtype(), call(ops::Take{0}, {reshape(panels, {panels.count()}), places}));
}

}  // namespace ferrule::passes
