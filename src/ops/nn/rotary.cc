#include "ops/nn/rotary.h"

#include "ops/arrange.h"

namespace ferrule::ops {

Value Rotary::formula(const Values& operands) const {
  Value x = widened(require_axes(require_float(operands[0]), 1)), cos = cast(x.dtype(), operands[1]),
        sin = cast(x.dtype(), operands[2]);
  int64_t last = x.rank() - 1, step = interleaved ? 2 : 1;
  const ir::Dim& pairs = cos.dim(-1);
  Value re = slice_axis(x, last, 0, pairs, step),
        im = slice_axis(x, last, interleaved ? 1 : pairs, pairs, step);
  Values parts = {cos * re - sin * im, sin * re + cos * im};
  Value turned = interleaved ? merge_axes(stack(parts, last + 1), last, last + 2) : concatenate(parts, last);
  Value rest = slice_axis(x, last, pairs * 2, x.dim(last) - pairs * 2);
  return cast(operands[0].dtype(), concatenate({turned, rest}, last));
}

FERRULE_LAYER(Rotary, 3, 3, Opaque);

}  // namespace ferrule::ops
