#include "ops/core/at_load.h"

#include "te/lower.h"

namespace ferrule::ops {

void AtLoad::emit(loop::Builder& b, const Tensors& x, const Expr& out) const {
  Tensor elements = te::reshape(x[0], {product(x[0].shape())});
  b.parallel(1, 0, [&](const Expr& /*item*/) {
    te::strip_mine(b, elements.dim(0), b.lanes(out->dtype), 1, [&](const Expr& i, const Expr& mask) {
      b.store(out, i, te::inline_reads(elements({i})), mask);
    });
  });
}

FERRULE_OP(AtLoad, 1, 1);

}  // namespace ferrule::ops
