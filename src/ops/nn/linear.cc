#include "ops/nn/linear.h"

#include "ops/arrange.h"
#include "ops/formulas.h"

namespace ferrule::ops {

Value Linear::formula(const Values& operands) {
  Value weights = require_axes(operands[1], 1);
  Value y = multiply_matrices(operands[0], move_axis(weights, 0, weights.rank() - 1));
  return operands.size() > 2 ? y + operands[2] : y;
}

FERRULE_COMPOSITE(Linear, 2, 3);

}  // namespace ferrule::ops
