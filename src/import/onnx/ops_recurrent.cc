#include <array>
#include "import/onnx/converters.h"

#include "import/control.h"
#include "import/gather.h"
#include "import/onnx/activation.h"
#include "ops/formulas.h"
#include "ops/nn/recurrent.h"
#include "ops/quant/quantize.h"

namespace ferrule::import::onnx {
namespace {

constexpr int64_t most_unrolled_times = 8;

/// One direction of an RNN, a GRU or an LSTM, as its cell sees it.
struct Direction {
  Value weights;  ///< From the hidden state to the gates, side by side.
  Value bias;     ///< What goes with those.
  Value peepholes;
  std::vector<Activation> activations;
  std::optional<double> limit;

  ops::Activate activation(size_t i) const {
    return [this, i](const Value& x) {
      return activations[i](limit ? minimum(maximum(x, -*limit), *limit) : x);
    };
  }
  /// The hidden state's share of `count` gates, from gate `first` on.
  Value recur(const Value& hidden, int64_t first, int64_t count) const {
    auto part = [&](const Value& x) {
      return slice_axis(x, x.rank() - 1, hidden.dim(1) * first, hidden.dim(1) * count);
    };
    return call("matmul", {hidden, part(weights)}) + part(bias);
  }
};

/// From the input's share of the gates and the state to the next state, which starts with the hidden one.
using Cell = std::function<Values(const Direction&, const Value& sums, const Values& state)>;

/// The lists of parameters have entries only for the functions that take one.
std::vector<Activation> activations_of(Node& n, const Names& defaults, int64_t directions) {
  Names names = n.strings_attr("activations", directions == 2 ? concat(defaults, defaults) : defaults);
  if (names.size() < defaults.size() * directions) throw n.error("it has too few activations");
  std::array lists = {n.floats_attr("activation_alpha", std::vector<double>()),
                      n.floats_attr("activation_beta", std::vector<double>())};
  return map(names, [&](std::string_view name) {
    Activation activation{name};
    for (const auto& [parameter, absent] : Activation::parameters_of(name)) {
      std::vector<double>& list = lists[activation.parameters.size()];
      activation.parameters.push_back(list.empty() ? absent : list[0]);
      if (!list.empty()) list.erase(list.begin());
    }
    return activation;
  });
}

/// Whether the node rounds its whole input to 8 bits, and each hidden state too.
bool quantizes(const Node& n) { return n.op_type() == "DynamicQuantizeLSTM"; }

Value rounded_to_bytes(const Value& x) {
  auto [levels, scale, zero] = quantize_to_fit(x);
  return ops::Dequantize()(levels, scale, zero);
}

/// `sums` is [time, batch, gates], and `lengths` is [batch, 1] or null. Gives the hidden states, if they are
/// wanted, and then the last state.
Values run_direction(Node& n, const Cell& cell, const Direction& direction, const Value& sums,
                     const Value& lengths, const Values& start, bool is_reversed) {
  // Rows that are rounded together must start together, which takes a copy if they run backward.
  bool shifts_rows = is_reversed && lengths && quantizes(n), counts_down = is_reversed && !shifts_rows;
  Value steps = shifts_rows ? reverse_prefixes(sums, lengths, 0) : sums;
  auto step = [&](const Value& count, const Items& items) {
    Value time = counts_down ? n.scalar(sums.dim(0) - 1) - count : count;
    Values state = map(items, [](const Item& item) { return item.tensor(); });
    Values seen = state;
    if (quantizes(n)) {
      // ONNX Runtime takes the range from the last step's output, in which a finished row is zero.
      if (lengths && n.wants_output(0)) seen[0] = where(time <= lengths, seen[0], sums.scalar(0.0));
      seen[0] = rounded_to_bytes(seen[0]);
    }
    Values next = cell(direction, gather(steps, time, 0), seen);
    Value output = lengths ? where(time < lengths, next[0], sums.scalar(0.0)) : next[0];
    for (size_t i = 0; lengths && i < next.size(); ++i) next[i] = where(time < lengths, next[i], state[i]);
    return items_of(n.wants_output(0) ? concat(next, {output}) : next);
  };
  Items last = write_collecting_loop(n.scalar(sums.dim(0)), most_unrolled_times, items_of(start), step);
  Values results(1);
  if (n.wants_output(0)) {
    Value all = last.back().list().stack();
    results[0] = shifts_rows ? reverse_prefixes(all, lengths, 0) : counts_down ? reverse(all, 0) : all;
  }
  // An empty sequence ends in zeros, and not in its initial state.
  for (size_t i = 0; i < start.size(); ++i) {
    const Value& end = last[i].tensor();
    results.push_back(lengths ? where(0 < lengths, end, end.scalar(0.0)) : end);
  }
  return results;
}

Items recur(Node& n, int64_t gates, int64_t states, const Names& default_activations, const Cell& cell) {
  for (size_t i : {0, 1, 2}) n.require_rank(n.input(i), 3, 3);
  auto time_first = [is_batch_first = n.flag("layout")](const Value& x) {
    return is_batch_first ? swap_axes(x, 0, 1) : x;
  };
  Value x = time_first(n.input(0));
  Value lengths = n.has_input(4) ? along_axis(within(n.input(4), x.dim(0)), 0, 2) : Value();
  if (quantizes(n)) {
    // Steps beyond the longest sequence take no part in the range.
    if (lengths)
      x = where(ops::positions(n.builder(), x.dim(0), 0, 3) < reduce("max", lengths, {0}), x, x.scalar(0.0));
    x = rounded_to_bytes(x);
  }
  std::string way = n.choice("direction", {"forward", "reverse", "bidirectional"});
  int64_t directions = way == "bidirectional" ? 2 : 1, each = std::ssize(default_activations);
  Dim size = n.input(2).dim(2);
  if (n.has_attr("hidden_size"))
    n.builder().require(eq(size, n.int_attr("hidden_size")), "hidden_size does not fit the weights");
  std::vector<Activation> activations = activations_of(n, default_activations, directions);

  std::vector<Values> runs = map(iota(0, directions), [&](int64_t d) {
    auto own = [&](const Value& all, const Dims& shape) {
      if (!all) return broadcast(x.scalar(0.0), shape);
      return reshape(slice_axis(reshape(all, concat({directions}, shape)), 0, d, 1), shape);
    };
    Values biases = cut(own(n.optional_input(3), {size * gates * 2}), 0, Dims(2, size * gates));
    Direction direction{swap_axes(own(n.input(2), {size * gates, size}), 0, 1), biases[1],
                        n.has_input(7) ? own(n.input(7), {size * 3}) : Value(),
                        sublist(activations, d * each, (d + 1) * each),
                        n.has_attr("clip") ? std::optional(n.float_attr("clip")) : std::nullopt};
    Values start = map(iota(5, 5 + states), [&](int64_t i) {
      return own(n.has_input(i) ? time_first(require_axes(n.input(i), 3)) : Value(), {x.dim(1), size});
    });
    // The inputs' share is one large matmul, before the loop.
    Value sums = call("matmul", {x, swap_axes(own(n.input(1), {size * gates, x.dim(2)}), 0, 1)}) + biases[0];
    return run_direction(n, cell, direction, sums, lengths, start, d == 1 || way == "reverse");
  });

  return map(iota(0, 1 + states), [&](int64_t i) -> Item {
    if (!runs[0][i]) return {};
    Value all = stack(map(runs, [&](const Values& run) { return run[i]; }), i == 0 ? 1 : 0);
    return n.flag("layout") ? move_axis(all, all.rank() - 2, 0) : all;
  });
}

Items rnn(Node& n) {
  return recur(n, 1, 1, {"Tanh"}, [](const Direction& d, const Value& sums, const Values& state) {
    return Values{d.activation(0)(sums + d.recur(state[0], 0, 1))};
  });
}

Items gru(Node& n) {
  bool resets_last = n.flag("linear_before_reset");
  return recur(n, 3, 1, {"Sigmoid", "Tanh"}, [&](const Direction& d, const Value& sums, const Values& state) {
    const Value& hidden = state[0];
    int64_t at_once = resets_last ? 3 : 2;
    Values fed = cut(sums, 1, Dims(3, hidden.dim(1))),
           kept = cut(d.recur(hidden, 0, at_once), 1, Dims(at_once, hidden.dim(1)));
    auto candidate_sum = [&](const Value& reset) {
      return fed[2] + (resets_last ? reset * kept[2] : d.recur(reset * hidden, 2, 1));
    };
    ops::GruCell cell{d.activation(0), d.activation(1)};
    return Values{cell.step(fed[1] + kept[1], fed[0] + kept[0], candidate_sum, hidden).hidden};
  });
}

Items lstm(Node& n) {
  bool is_coupled = n.flag("input_forget");
  return recur(n, 4, 2, {"Sigmoid", "Tanh", "Tanh"},
               [&](const Direction& d, const Value& sums, const Values& state) {
                 const Dim& size = state[0].dim(1);
                 // The order is input, output, forget and candidate.
                 auto gates = [&](const Value& all, int64_t count) -> ops::LstmCell::Gates {
                   if (!all) return {};
                   Values parts = cut(all, all.rank() - 1, Dims(count, size));
                   parts.resize(4);
                   return {parts[0], parts[2], parts[3], parts[1]};
                 };
                 ops::LstmCell cell{d.activation(0), d.activation(1), d.activations[2], gates(d.peepholes, 3),
                                    is_coupled};
                 ops::LstmCell::Step next = cell.step(gates(sums + d.recur(state[0], 0, 4), 4), state[1]);
                 return Values{next.hidden, next.cell};
               });
}

/// Keeps a matrix for each head, to which each step adds the outer product of its key and its value.
Items linear_attention(Node& n) {
  n.ignore("chunk_size");  // A hint for other algorithms.
  std::string rule = n.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  if (n.has_input(4) != rule.starts_with("gated") || n.has_input(5) != rule.ends_with("delta"))
    throw n.error("the inputs decay and beta do not fit update_rule {}", rule);
  int64_t query_heads = n.count_attr("q_num_heads"), key_heads = n.count_attr("kv_num_heads");
  int64_t heads = n.int_attr("v_num_heads", 0) != 0 ? n.count_attr("v_num_heads") : key_heads;
  DType state_dtype = n.input(n.has_input(3) ? 3 : 0).dtype();
  // ONNX defines the recurrence in f32, whatever the dtypes of the inputs.
  DType dtype = accumulator_of(n.input(0).dtype());
  // As [time, batch, head, rows, feature], with each head repeated to make `heads` of them.
  auto by_time = [&](size_t i, const Dim& own_heads, int64_t rows = 1) {
    n.require_rank(n.input(i), 3, 3);
    Value x = swap_axes(cast(dtype, n.input(i)), 0, 1);
    Dims shape = {x.dim(0), x.dim(1), own_heads, 1, rows, x.dim(2) / own_heads / rows};
    return merge_axes(broadcast(reshape(x, shape), with_entry(shape, 3, heads / own_heads)), 2, 4);
  };
  Value q = by_time(0, key_heads, ceil_div(query_heads, key_heads)), k = by_time(1, key_heads),
        v = by_time(2, heads);
  Value decay = n.has_input(4) ? swap_axes(exp(by_time(4, heads)), 3, 4) : Value();
  Value beta = n.has_input(5) ? by_time(5, n.input(5).dim(-1) == 1 ? 1 : heads) : Value();
  Dims shape = {q.dim(1), heads, k.dim(4), v.dim(4)};
  auto step = [&](const Value& time, const Items& before) {
    auto now = [&](const Value& x) { return gather(x, time, 0); };
    Value state = decay ? before[0].tensor() * now(decay) : before[0].tensor();
    Value change = beta ? now(beta) * (now(v) - call("matmul", {now(k), state})) : now(v);
    state = reshape(state + swap_axes(now(k), 2, 3) * change, shape);
    Items results = {state, call("matmul", {now(q), state})};
    return n.wants_output(2) ? concat(results, {state}) : results;
  };
  Value start = n.has_input(3) ? reshape(cast(dtype, n.input(3)), shape) : broadcast(q.scalar(0.0), shape);
  Items last = write_collecting_loop(n.scalar(q.dim(0)), /*most_unrolled=*/1, {start}, step);

  double scale = n.float_attr("scale", 0);
  Value y = merge_axes(swap_axes(last[1].list().stack(), 0, 1), 2, 5);
  return {cast(n.input(0).dtype(), scale != 0 ? y * scale : y / sqrt(y.scalar(k.dim(4)))),
          cast(state_dtype, last[0].tensor()),
          n.wants_output(2) ? cast(state_dtype, swap_axes(last[2].list().stack(), 0, 1)) : Item()};
}

}  // namespace

Converters recurrent_converters() {
  return {{"GRU", 7, gru}, {"LSTM", 7, lstm}, {"LinearAttention", 27, linear_attention}, {"RNN", 7, rnn}};
}

}  // namespace ferrule::import::onnx
