#include "import/tensorflow/indices.h"
#include "ops/arrange.h"
#include "ops/core/indexing.h"
#include "ops/core/reduce.h"
#include "ops/formulas.h"

namespace ferrule::import::tensorflow {
namespace {

/// `formula(x, axes)` keeps the axes.
template <class Formula>
auto reduction(Formula formula) {
  return [formula](Node& n) {
    const Value& x = n.input(0);
    Ints axes = resolve_axes(n.integers(1, "axes"), x.rank());
    Value result = cast(x.dtype(), formula(x, axes));
    return n.flag("keep_dims") ? result : drop_axes(result, axes);
  };
}

auto combining(const char* op) {
  return reduction([op](const Value& x, const Ints& axes) { return reduce(op, x, axes); });
}

Value euclidean_norm(const Value& x, const Ints& axes) {
  Value real = is_float(x.dtype()) ? x : cast(DType::F64, x);
  return sqrt(reduce("add", real * real, axes));
}

auto running(const char* op) {
  return [op](Node& n) {
    int64_t axis = n.axis(1, n.input(0).rank());
    auto flip = [&](const Value& v) { return n.flag("reverse") ? reverse(v, axis) : v; };
    return flip(running_totals(op, flip(n.input(0)), axis, n.flag("exclusive")));
  };
}

Value half_sum_of_squares(Node& n) {
  const Value& x = n.input(0);
  return reshape(reduce("add", x * x, iota(0, x.rank())) * 0.5, {});
}

int64_t last_axis(Node& n) { return resolve_axis(-1, n.input(0).rank()); }

Values cross_entropy(Node& n) {
  const Value &logits = n.input(0), &labels = n.input(1);
  n.require_rank(logits, 2, 2);
  return {drop_axes(reduce("add", labels * -log_softmax(logits, 1), {1}), {1}),
          call(ops::Softmax{1}, {logits}) - labels};
}

Values sparse_cross_entropy(Node& n) {
  const Value& logits = n.input(0);
  n.require_rank(logits, 2, 2);
  Value labels = reshape(strict(n.input(1)), {logits.dim(0), 1});
  Value is_label = equal(labels, ops::positions(n.builder(), logits.dim(1)));
  return {drop_axes(-call(ops::TakeAlong{1}, {log_softmax(logits, 1), labels}), {1}),
          call(ops::Softmax{1}, {logits}) - cast(logits.dtype(), is_label)};
}

}  // namespace

Converters reduction_converters() {
  return {
      {"All", combining("min")},
      {"Any", combining("max")},
      {"Cumprod", running("mul")},
      {"Cumsum", running("add")},
      {"EuclideanNorm", reduction(euclidean_norm)},
      {"L2Loss", half_sum_of_squares},
      {"LogSoftmax", [](Node& n) { return log_softmax(n.input(0), last_axis(n)); }},
      {"Max", combining("max")},
      {"Mean", reduction(ops::mean)},
      {"Min", combining("min")},
      {"Prod", combining("mul")},
      {"Softmax", [](Node& n) { return call(ops::Softmax{last_axis(n)}, {n.input(0)}); }},
      {"SoftmaxCrossEntropyWithLogits", cross_entropy, {"loss", "backprop"}},
      {"SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy, {"loss", "backprop"}},
      {"Sum", combining("add")},
  };
}

}  // namespace ferrule::import::tensorflow
