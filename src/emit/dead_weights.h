#pragma once

// Weight decay leaves the unused channels of a trained network with vanishingly small weights. Those and
// their products are subnormal, and on Intel's CPUs each such operation takes as long as a hundred others. So
// the products that have dead weights, and only those, take subnormal numbers as 0.

#include <unordered_map>

#include "ir/expr.h"

namespace ferrule::emit {

class DeadWeights {
 public:
  /// `binding` is computed from weights when the model is loaded, and so is as dead as they are.
  void follow(const ir::Binding& binding);

  /// Whether a call of a fused function has a matmul or a convolution, and is given dead weights.
  bool slow_down(const ir::Expr& call);

 private:
  bool are_among_arguments(const ir::Expr& call);

  std::unordered_map<ir::Expr, bool> known_;
};

}  // namespace ferrule::emit
