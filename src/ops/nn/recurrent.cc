#include "ops/nn/recurrent.h"

#include "ops/arrange.h"

namespace ferrule::ops {

LstmCell::Step LstmCell::step(const Gates& sums, const Value& cell) const {
  auto gate = [&](Value Gates::* which, const Value& seen) {
    return activate_gate(peepholes.*which ? sums.*which + peepholes.*which * seen : sums.*which);
  };
  Value input = gate(&Gates::input, cell), forget = couples_gates ? 1 - input : gate(&Gates::forget, cell);
  Value candidate = activate_candidate(sums.candidate), next = forget * cell + input * candidate;
  if (cell_limit) next = minimum(maximum(next, -*cell_limit), *cell_limit);
  Value output = gate(&Gates::output, next), squashed = activate_cell(next);
  return {{input, forget, candidate, output}, next, squashed, output * squashed};
}

GruCell::Step GruCell::step(const Value& reset_sum, const Value& update_sum,
                            const std::function<Value(const Value&)>& candidate_sum,
                            const Value& hidden) const {
  Value reset = activate_gate(reset_sum), update = activate_gate(update_sum);
  Value candidate = activate_candidate(candidate_sum(reset));
  return {reset, update, candidate, candidate + update * (hidden - candidate)};
}

namespace {

Values equal_parts(const Value& x, int64_t count) {
  return cut(x, x.rank() - 1, Exprs(count, x.dim(-1) / count));
}

/// From the sums of the input, forget, candidate and output gates, side by side, and the cell, to the next
/// hidden state and cell.
struct LstmStep {
  static constexpr const char* name = "nn.lstm_cell";
  static void fields(auto&& /*f*/) {}

  static Values formula(const Values& x) {
    Values sums = equal_parts(require_float(x[0]), 4);
    LstmCell::Step next = LstmCell().step({sums[0], sums[1], sums[2], sums[3]}, x[1]);
    return {next.hidden, next.cell};
  }
};
FERRULE_COMPOSITE(LstmStep, 2, 2);

/// From the input's and the hidden state's shares of the reset, update and candidate sums, each side by side,
/// and the hidden state, to the next one.
struct GruStep {
  static constexpr const char* name = "nn.gru_cell";
  static void fields(auto&& /*f*/) {}

  static Value formula(const Values& x) {
    Values fed = equal_parts(require_float(x[0]), 3), kept = equal_parts(x[1], 3);
    auto candidate_sum = [&](const Value& reset) { return fed[2] + reset * kept[2]; };
    return GruCell().step(fed[0] + kept[0], fed[1] + kept[1], candidate_sum, x[2]).hidden;
  }
};
FERRULE_COMPOSITE(GruStep, 3, 3);

}  // namespace
}  // namespace ferrule::ops
