#include "import/control.h"
#include "import/tensorflow/indices.h"
#include "ops/arrange.h"
#include "ops/nn/recurrent.h"

namespace ferrule::import::tensorflow {
namespace {

const Names lstm_outputs = {"i", "cs", "f", "o", "ci", "co", "h"};
constexpr int64_t cell_port = 1, hidden_port = 6;

/// The inputs from `first` on are the weights, three peepholes and the bias.
class BlockLstm {
 public:
  BlockLstm(Node& n, int64_t first)
      : is_v2_(n.op_type().ends_with("V2")), forget_bias_(n.float_attr("forget_bias", is_v2_ ? 0 : 1)) {
    if (double limit = n.float_attr("cell_clip", is_v2_ ? 0 : 3); limit > 0) cell_.cell_limit = limit;
    if (n.flag("use_peephole"))
      cell_.peepholes = {n.input(first + 1), n.input(first + 2), {}, n.input(first + 3)};
  }

  /// From the four gates' sums, side by side, to all seven outputs.
  Values step(const Value& sums, const Value& cell) const {
    Values parts = cut(sums, 1, Dims(4, sums.dim(1) / 4));
    if (!is_v2_) std::swap(parts[1], parts[2]);
    auto [gates, next, squashed, hidden] =
        cell_.step({parts[0], parts[1] + forget_bias_, parts[2], parts[3]}, cell);
    return {gates.input, next, gates.forget, gates.output, gates.candidate, squashed, hidden};
  }

 private:
  bool is_v2_;
  double forget_bias_;
  ops::LstmCell cell_;
};

Value affine(Node& n, const Values& parts, const Value& weights, const Value& bias) {
  for (const Value& matrix : concat(parts, {weights})) n.require_rank(matrix, 2, 2);
  return call("matmul", {concatenate(parts, 1), weights}) + reshape(bias, {weights.dim(1)});
}

Values lstm_cell(Node& n) {
  return BlockLstm(n, 3).step(affine(n, {n.input(0), n.input(2)}, n.input(3), n.input(7)), n.input(1));
}

/// The outputs are zero from step `seq_len_max` on.
Items lstm_sequence(Node& n) {
  const Value& x = n.input(1);
  n.require_rank(x, 3, 3);
  n.require_rank(n.input(3), 2, 2);
  n.require_rank(n.input(4), 2, 2);
  BlockLstm cell(n, 4);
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
  Values sums = cut(affine(n, {x, hidden}, n.input(2), n.input(4)), 1, Dims(2, hidden.dim(1)));
  auto candidate_sum = [&](const Value& reset) {
    return affine(n, {x, hidden * reset}, n.input(3), n.input(5));
  };
  auto [reset, update, candidate, next] = ops::GruCell().step(sums[0], sums[1], candidate_sum, hidden);
  return {reset, update, candidate, next};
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
