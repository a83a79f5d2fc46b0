// Operators with weights, windows or subgraphs.

#include "import/control.h"
#include "import/gather.h"
#include "import/tflite/node.h"
#include "ops/arrange.h"
#include "ops/nn/recurrent.h"

namespace ferrule::import::tflite {
namespace {

bool is_dynamic(Node& n) { return !n.is_quantized(0) && n.is_quantized(1); }

/// Applies `layer`, which is linear. In a dynamic-range model, each item of the first axis is first rounded
/// to 8 bits, with a scale of its own. Those levels are centred here, so that no zero point varies.
Value with_rounding(Node& n, const Value& x, const std::function<Value(const Value&)>& layer) {
  if (!is_dynamic(n)) return layer(x);
  Ints axes = iota(1, x.rank());
  Value low = minimum(reduce("min", x, axes), 0), high = maximum(reduce("max", x, axes), 0);
  Value scale = where(equal(low, high), x.scalar(1.0), (high - low) / 255);
  Value levels = minimum(maximum(call("round", {x * (1 / scale)}), -255), 255);
  return layer(cast(DType::F32, cast(DType::I16, levels))) * scale;
}

Value times_weights(Node& n, const Value& rows, const Value& weights) {
  return with_rounding(n, rows, [&](const Value& x) { return call("matmul", {x, weights}); });
}

Value biased(Node& n, const Value& y, int64_t bias) {
  return n.has_input(bias) ? y + cast(y.dtype(), n.input(bias)) : y;
}

/// From the fields that hold a height and a width.
Attribute spatial(Node& n, std::string_view name, int height, int width, int32_t absent = 0) {
  return {name, Ints{1, n.int_option(height, absent), n.int_option(width, absent), 1}};
}

/// The dilations follow the field of the activation.
Value convolve(Node& n, const Value& x, const Value& weights, int activation) {
  std::vector window = {n.padding(), spatial(n, "strides", 2, 1),
                        spatial(n, "dilations", activation + 2, activation + 1, 1)};
  return n.as_tensorflow("Conv2D", {x, weights}, window)[0].tensor();
}

/// A pointwise one is a product of rows, each of which may then have a scale of its own.
Value convolve_images(Node& n) {
  Value x = n.input(0), weights = n.weights(1, {1, 2, 3, 0});
  n.require_rank(x, 4, 4);
  bool is_pointwise = weights.dim(0) * weights.dim(1) == 1 && n.int_option(1) == 1 && n.int_option(2) == 1 &&
                      weights.dim(2) == x.dim(3);
  Value y = is_pointwise && is_dynamic(n)
                ? reshape(times_weights(n, merge_axes(x, 0, 3), merge_axes(weights, 0, 3)),
                          with_entry(x.shape(), 3, weights.dim(3)))
                : with_rounding(n, x, [&](const Value& image) { return convolve(n, image, weights, 3); });
  return n.activated(biased(n, y, 2), 3);
}

Value convolve_volumes(Node& n) {
  auto spatial = [&](std::string_view name, int first, int32_t absent) {
    return Attribute{name, Ints{1, n.int_option(first, absent), n.int_option(first + 2, absent),
                                n.int_option(first + 1, absent), 1}};
  };
  Items y = n.as_tensorflow("Conv3D", {n.input(0), n.input(1)},
                            {n.padding(), spatial("strides", 1, 0), spatial("dilations", 5, 1)});
  return n.activated(biased(n, y[0].tensor(), 2), 4);
}

Value transposed_convolution(Node& n) {
  Items y = n.as_tensorflow("Conv2DBackpropInput", {n.input(0), n.weights(1, {1, 2, 0, 3}), n.input(2)},
                            {n.padding(), spatial(n, "strides", 2, 1)});
  return n.activated(biased(n, y[0].tensor(), 3), 3);
}

Value fully_connected(Node& n) {
  if (n.flag(1) || !n.options().bytes(5).empty()) throw n.unsupported("a special format for its weights");
  Value x = n.input(0), weights = n.weights(1, {1, 0});
  Value rows = reshape(x, ops::complete_shape({-1, weights.dim(0)}, x.count()));
  Value y = n.activated(biased(n, times_weights(n, rows, weights), 2), 0);
  return n.flag(2) ? reshape(y, with_entry(x.shape(), resolve_axis(-1, x.rank()), weights.dim(1))) : y;
}

Value pool(Node& n, const char* op, const Value& x) {
  return n.as_tensorflow(op, {x}, {n.padding(), spatial(n, "strides", 2, 1), spatial(n, "ksize", 4, 3)})[0]
      .tensor();
}

/// The fused LSTM of a whole sequence. Its state starts from zeros in each run.
Value unidirectional_lstm(Node& n) {
  enum : uint8_t {
    InputWeights = 1,
    HiddenWeights = 5,
    Peepholes = 9,
    Biases = 12,
    Projection = 16,
    Norms = 20
  };
  if (n.has_input(Norms + 1) || n.flag(5)) throw n.unsupported("layer norms or diagonal weights");
  if (n.is_quantized(0)) throw n.unsupported("a quantised input");
  n.require_rank(n.input(0), 3, 3);
  auto by_step = [&](const Value& x) { return n.flag(3) ? x : swap_axes(x, 0, 1); };
  auto optional = [&](int64_t i) { return n.has_input(i) ? n.input(i) : Value(); };
  auto limit = [&](int field) { return n.options().number<float>(field); };
  bool is_coupled = !n.has_input(InputWeights);
  auto gates = [&](int64_t first, const Ints& order) {
    Values parts =
        map(iota(0, 4), [&](int64_t k) { return n.weights(first + (k == 0 && is_coupled ? 1 : k), order); });
    // An input gate that is the forget gate's complement has the opposite sum.
    return concatenate(is_coupled ? with_entry(parts, 0, -parts[0]) : parts, std::ssize(order) - 1);
  };
  Value sums = call("matmul", {by_step(n.input(0)), gates(InputWeights, {1, 0})}) + gates(Biases, {0});
  Value recurrent = gates(HiddenWeights, {1, 0});
  Dim batch = sums.dim(1), units = sums.dim(2) / 4;
  ops::LstmCell cell;
  cell.activate_candidate = cell.activate_cell = [&](const Value& x) { return n.activated(x, 0); };
  cell.peepholes = {is_coupled && n.has_input(Peepholes + 1) ? -n.input(Peepholes + 1) : optional(Peepholes),
                    optional(Peepholes + 1),
                    {},
                    optional(Peepholes + 2)};
  if (limit(1) > 0) cell.cell_limit = limit(1);
  auto step = [&](const Value& t, const Items& state) {
    Values parts =
        cut(gather(sums, t, 0) + call("matmul", {state[0].tensor(), recurrent}), 1, Dims(4, units));
    ops::LstmCell::Step next = cell.step({parts[0], parts[1], parts[2], parts[3]}, state[1].tensor());
    Value hidden = next.hidden;
    if (n.has_input(Projection))
      hidden = biased(n, call("matmul", {hidden, n.weights(Projection, {1, 0})}), Projection + 1);
    if (n.has_input(Projection) && limit(2) > 0) hidden = minimum(maximum(hidden, -limit(2)), limit(2));
    return Items{hidden, next.cell, hidden};
  };
  Items start = {broadcast(sums.scalar(0.0), {batch, recurrent.dim(0)}),
                 broadcast(sums.scalar(0.0), {batch, units})};
  return by_step(write_collecting_loop(n.scalar(sums.dim(0)), 0, start, step)[2].list().stack());
}

/// Calls the subgraph that `field` names, which must give `count` tensors.
Items call_with(Node& n, int field, const Items& inputs, int64_t count) {
  Items results = n.call_subgraph(n.int_option(field), inputs);
  if (std::ssize(results) != count)
    throw Error(ErrorKind::Format, "{}: a subgraph gives {} tensors, and not {}", n.op_type(), results.size(),
                count);
  return results;
}

Items choose_subgraph(Node& n) {
  Value condition = reshape(n.stored(0), {});
  Items inputs = sublist(n.stored_inputs(), 1, n.input_count());
  auto branch = [&](int field) {
    return [&, field] { return call_with(n, field, inputs, n.output_count()); };
  };
  return write_choice(cast(DType::Bool, condition), branch(0), branch(1));
}

Items repeat_subgraph(Node& n) {
  auto goes_on = [&](const Items& state) {
    return cast(DType::Bool, reshape(call_with(n, 0, state, 1)[0].tensor(), {}));
  };
  return write_loop(n.builder(), n.stored_inputs(), goes_on,
                    [&](const Items& state) { return call_with(n, 1, state, n.input_count()); });
}

}  // namespace

Converters layer_converters() {
  return {
      {"AVERAGE_POOL_2D", [](Node& n) { return n.activated(pool(n, "AvgPool", n.input(0)), 5); }},
      {"CONV_2D", convolve_images},
      {"CONV_3D", convolve_volumes},
      {"DEPTHWISE_CONV_2D",
       [](Node& n) {
         return n.activated(biased(n, convolve(n, n.input(0), n.weights(1, {1, 2, 0, 3}), 4), 2), 4);
       }},
      {"FULLY_CONNECTED", fully_connected},
      {"IF", choose_subgraph, Converter::Raw},
      {"L2_POOL_2D",
       [](Node& n) { return n.activated(sqrt(pool(n, "AvgPool", n.input(0) * n.input(0))), 5); }},
      {"MAX_POOL_2D", [](Node& n) { return n.activated(pool(n, "MaxPool", n.input(0)), 5); }},
      {"TRANSPOSE_CONV", transposed_convolution},
      {"UNIDIRECTIONAL_SEQUENCE_LSTM", unidirectional_lstm},
      {"WHILE", repeat_subgraph, Converter::Raw},
  };
}

}  // namespace ferrule::import::tflite
