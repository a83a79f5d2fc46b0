#include "import/control.h"
#include "import/tensorflow/indices.h"
#include "ops/arrange.h"
#include "ops/formulas.h"

namespace ferrule::import::tensorflow {
namespace {

const Names lstm_outputs = {"i", "cs", "f", "o", "ci", "co", "h"};
constexpr int64_t cell_port = 1, hidden_port = 6;

/// The inputs from `first` on are the weights, three peepholes and the bias.
class LstmCell {
 public:
  LstmCell(Node& n, int64_t first)
      : is_v2_(n.op_type().ends_with("V2")),
        forget_bias_(n.float_attr("forget_bias", is_v2_ ? 0 : 1)),
        limit_(n.float_attr("cell_clip", is_v2_ ? 0 : 3)),
        peepholes_(n.flag("use_peephole") ? n.inputs(first + 1, first + 4) : Values()) {}

  /// From the four gates' sums, side by side, to all seven outputs.
  Values step(const Value& sums, const Value& cell) const {
    Values gates = cut(sums, 1, Dims(4, sums.dim(1) / 4));
    if (is_v2_) std::swap(gates[1], gates[2]);
    auto gate = [&](const Value& sum, size_t peephole, const Value& state) {
      return sigmoid(peepholes_.empty() ? sum : sum + state * peepholes_[peephole]);
    };
    Value input = gate(gates[0], 0, cell), forget = gate(gates[2] + forget_bias_, 1, cell),
          candidate = call("tanh", {gates[1]});
    Value next = candidate * input + cell * forget;
    if (limit_ > 0) next = minimum(maximum(next, -limit_), limit_);
    Value output = gate(gates[3], 2, next), squashed = call("tanh", {next});
    return {input, next, forget, output, candidate, squashed, squashed * output};
  }

 private:
  bool is_v2_;
  double forget_bias_, limit_;
  Values peepholes_;
};

Value affine(Node& n, const Values& parts, const Value& weights, const Value& bias) {
  for (const Value& matrix : concat(parts, {weights})) n.require_rank(matrix, 2, 2);
  return call("matmul", {concatenate(parts, 1), weights}) + reshape(bias, {weights.dim(1)});
}

Values lstm_cell(Node& n) {
  return LstmCell(n, 3).step(affine(n, {n.input(0), n.input(2)}, n.input(3), n.input(7)), n.input(1));
}

/// The outputs are zero from step `seq_len_max` on.
Items lstm_sequence(Node& n) {
  const Value& x = n.input(1);
  n.require_rank(x, 3, 3);
  n.require_rank(n.input(3), 2, 2);
  n.require_rank(n.input(4), 2, 2);
  LstmCell cell(n, 4);
  // The inputs' share of the sums is one large matmul, before the loop.
  Values weights = cut(n.input(4), 0, {x.dim(2), n.input(3).dim(1)});
  Value from_inputs = call("matmul", {x, weights[0]}) + n.input(8);

  Ints ports = iota(0, std::ssize(lstm_outputs));
  std::erase_if(ports, [&](int64_t port) { return !n.wants_output(port); });
  Items state(ports.size(), List(n.builder(), {x.dtype(), Dims{x.dim(1), n.input(3).dim(1)}, {}, x.dim(0)}));
  state = write_counted_loop(
      n.scalar(x.dim(0)), /*most_unrolled=*/16, concat(state, {n.input(2), n.input(3)}),
      [&](const Value& t, Items now) {
        Value sums = gather(from_inputs, t, 0) + call("matmul", {now.back().tensor(), weights[1]});
        Values outputs = cell.step(sums, now[ports.size()].tensor());
        for (size_t i = 0; i < ports.size(); ++i) now[i] = now[i].list().set(t, outputs[ports[i]], false);
        return concat(sublist(now, 0, std::ssize(ports)), {outputs[cell_port], outputs[hidden_port]});
      });

  Value has_run = ops::positions(n.builder(), x.dim(0), 0, 3) < cast(DType::I64, n.scalar_input(0));
  Items results(lstm_outputs.size());
  for (size_t i = 0; i < ports.size(); ++i)
    results[ports[i]] = where(has_run, state[i].list().stack(), x.scalar(0.0));
  return results;
}

Values gru_cell(Node& n) {
  const Value &x = n.input(0), &hidden = n.input(1);
  Value both = sigmoid(affine(n, {x, hidden}, n.input(2), n.input(4)));
  Values gates = cut(both, 1, Dims(2, hidden.dim(1)));
  Value candidate = call("tanh", {affine(n, {x, hidden * gates[0]}, n.input(3), n.input(5))});
  return {gates[0], gates[1], candidate, gates[1] * (hidden - candidate) + candidate};
}

}  // namespace

Converters recurrent_converters() {
  return {
      {"BlockLSTM", lstm_sequence, lstm_outputs},
      {"BlockLSTMV2", lstm_sequence, lstm_outputs},
      {"GRUBlockCell", gru_cell, {"r", "u", "c", "h"}},
      {"LSTMBlockCell", lstm_cell, lstm_outputs},
  };
}

}  // namespace ferrule::import::tensorflow
