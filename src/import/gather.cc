#include "import/gather.h"

#include "import/sizes.h"
#include "ops/arrange.h"
#include "ops/indexing.h"

namespace ferrule::import {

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

Value true_positions(const Value& mask) { return drop_axes(nonzero(mask), {1}); }

}  // namespace ferrule::import
