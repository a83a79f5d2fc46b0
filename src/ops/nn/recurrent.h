#pragma once

// One step of a recurrent layer. The importers write the loops and the matmuls, whose weights each source
// lays out in its own way.

#include "ops/formulas.h"

namespace ferrule::ops {

using Activate = std::function<Value(const Value&)>;

inline Value tanh(const Value& x) { return call("tanh", {x}); }

struct LstmCell {
  /// Each [batch, units].
  struct Gates {
    Value input, forget, candidate, output;
  };
  struct Step {
    Gates gates;  ///< After their activations.
    Value cell, squashed_cell, hidden;
  };

  Activate activate_gate = sigmoid, activate_candidate = tanh, activate_cell = tanh;
  Gates peepholes;                   ///< What the cell is multiplied by for each gate's sum, if anything.
  bool couples_gates = false;        ///< The cell forgets as much as it takes in.
  std::optional<double> cell_limit;  ///< On its magnitude.

  Step step(const Gates& sums, const Value& cell) const;
};

struct GruCell {
  struct Step {
    Value reset, update, candidate, hidden;
  };

  Activate activate_gate = sigmoid, activate_candidate = tanh;

  /// Sources apply the reset gate before or after the hidden state's matmul, so `candidate_sum` does that.
  Step step(const Value& reset_sum, const Value& update_sum,
            const std::function<Value(const Value& reset)>& candidate_sum, const Value& hidden) const;
};

}  // namespace ferrule::ops
