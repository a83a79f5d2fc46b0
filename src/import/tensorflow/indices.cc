#include "import/tensorflow/indices.h"

#include "ops/core/elementwise.h"
#include "ops/core/layout.h"

namespace ferrule::import::tensorflow {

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

bool counts_up(const Value& indices) {
  if (indices.rank() != 1) return false;
  const ir::OpCall* call = indices.builder().definition(indices.atom());
  if (ir::match<ops::Cast>(call)) return counts_up({indices.builder(), call->args[0]});
  std::optional<Dims> known = indices.builder().contents(indices.atom(), /*most=*/1 << 16);
  return ir::match<ops::Iota>(call) || (known && ir::to_ints(*known) == iota(0, std::ssize(*known)));
}

}  // namespace ferrule::import::tensorflow
