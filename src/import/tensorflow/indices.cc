#include "import/tensorflow/indices.h"

#include "import/sizes.h"
#include "ops/arrange.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/layout.h"

namespace ferrule::import::tensorflow {

Value strict(const Value& indices) {
  if (!is_integer(indices.dtype()))
    throw Error(ErrorKind::Type, "indices must be integers, not {}", indices.dtype());
  Value wide = cast(DType::I64, indices);
  return where(wide < 0, wide.scalar(0x1p62), wide);
}

Value gather(const Value& x, const Value& indices, int64_t axis) {
  // One known index is a slice, which other passes see through.
  std::optional<Dims> known = indices.count() == 1 ? all_elements(indices) : std::nullopt;
  if (!known || !is_index((*known)[0]) || !is_true((*known)[0] >= 0) || is_false((*known)[0] < x.dim(axis)))
    return call(ops::Take{axis}, {x, strict(indices)});
  return reshape(pick(x, axis, (*known)[0]), concat(concat(sublist(x.shape(), 0, axis), indices.shape()),
                                                    sublist(x.shape(), axis + 1, x.rank())));
}

Value scatter_rows(const std::string& combine, const Value& x, const Value& rows, const Value& updates) {
  return call(ops::ScatterNd{combine}, {x, insert_axis(strict(rows), rows.rank()), updates});
}

bool ignores_bad_indices(Node& n) {
  return n.choice("bad_indices_policy", {"", "DEFAULT", "ERROR", "IGNORE"}) == "IGNORE";
}

Value in_range(const Value& coordinates, const Dims& shape) {
  int64_t depth = coordinates.rank() > 0 ? as_int(coordinates.dim(-1)).value_or(-1) : -1;
  if (depth < 0 || depth > std::ssize(shape))
    throw Error(ErrorKind::Value, "coordinates of shape {} do not index {}", bracketed(coordinates.shape()),
                bracketed(shape));
  Value sizes(coordinates.builder(),
              coordinates.builder().values(DType::I64, {depth}, sublist(shape, 0, depth)));
  return reduce("min", coordinates < sizes, {coordinates.rank() - 1});
}

Value true_positions(const Value& mask) { return drop_axes(nonzero(mask), {1}); }

bool counts_up(const Value& indices) {
  if (indices.rank() != 1) return false;
  const ir::OpCall* call = indices.builder().definition(indices.atom());
  if (ir::match<ops::Cast>(call)) return counts_up({indices.builder(), call->args[0]});
  std::optional<Dims> known = indices.builder().contents(indices.atom(), /*most=*/1 << 16);
  return ir::match<ops::Iota>(call) || (known && ir::to_ints(*known) == iota(0, std::ssize(*known)));
}

}  // namespace ferrule::import::tensorflow
