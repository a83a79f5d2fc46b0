#include "import/control.h"
#include "import/gather.h"
#include "import/onnx/converters.h"
#include "ops/core/reduce.h"
#include "ops/formulas.h"

namespace ferrule::import::onnx {
namespace {

/// `formula(x, axes)` keeps the axes.
template <class Formula>
auto reduction(Formula formula) {
  return [formula](Node& n) {
    Value x = n.input(0);
    Ints axes = resolve_axes(n.attr_or_input("axes", 1).value_or(Ints()), x.rank());
    if (!n.flag("noop_with_empty_axes") && axes.empty()) axes = iota(0, x.rank());
    Value result = cast(x.dtype(), formula(x, axes));
    return n.flag("keepdims", true) ? result : drop_axes(result, axes);
  };
}

auto combining(const char* op) {
  return reduction([op](const Value& x, const Ints& axes) { return reduce(op, x, axes); });
}

Value log_sum_exp(const Value& input, const Ints& axes) {
  Value x = as_float(input), peak = reduce("max", x, axes);
  peak = where(is_finite(peak), peak, peak.scalar(0.0));
  return call("log", {reduce("add", call("exp", {x - peak}), axes)}) + peak;
}

auto arg_extreme(const char* extreme) {
  return [extreme](Node& n) {
    int64_t axis = resolve_axis(n.int_attr("axis", 0), n.input(0).rank());
    Value position = position_of(extreme, n.input(0), axis, n.flag("select_last_index"));
    return n.flag("keepdims", true) ? position : drop_axes(position, {axis});
  };
}

/// Before opset 13, the softmax family takes `axis` and all that follow as one.
template <class Formula>
auto over_rows(Formula formula) {
  return [formula](Node& n) {
    Value x = n.input(0);
    int64_t axis = resolve_axis(n.int_attr("axis", n.opset() < 13 ? 1 : -1), x.rank());
    Value rows =
        n.opset() < 13
            ? reshape(x, concat(sublist(x.shape(), 0, axis), {product(sublist(x.shape(), axis, x.rank()))}))
            : x;
    return reshape(formula(rows, axis), x.shape());
  };
}

Value hardmax(const Value& x, int64_t axis) {
  return cast(x.dtype(), equal(ops::positions(x.builder(), x.dim(axis), axis, x.rank()),
                               position_of("max", x, axis, false)));
}

auto running(const char* op) {
  return [=](Node& n) {
    Value x = n.input(0);
    int64_t axis = resolve_axis(n.integer(1, "axis"), x.rank());
    auto flip = [&](const Value& v) { return n.flag("reverse") ? reverse(v, axis) : v; };
    return flip(running_totals(op, flip(x), axis, n.flag("exclusive")));
  };
}

/// Each step adds what lies twice as far back. No one offset would keep all the exponentials in range.
Value running_log_sum_exp(Node& n) {
  Value x = n.input(0);
  int64_t axis = resolve_axis(n.int_attr("axis", 0), x.rank());
  Value places = ops::positions(n.builder(), x.dim(axis));
  auto is_short = [&](const Items& state) { return state[1].tensor() < n.scalar(x.dim(axis)); };
  auto reach_back = [&](const Items& state) {
    const Value &own = state[0].tensor(), &distance = state[1].tensor();
    Value earlier = gather(own, maximum(places - distance, 0), axis);
    Value both = log_sum_exp(stack({own, earlier}, 0), {0});
    return Items{where(along_axis(places < distance, axis, x.rank()), own, drop_axes(both, {0})),
                 distance * 2};
  };
  return write_loop(n.builder(), {x, n.scalar(1)}, is_short, reach_back)[0].tensor();
}

}  // namespace

Converters reduction_converters() {
  return {
      {"ArgMax", 1, arg_extreme("max")},
      {"ArgMin", 1, arg_extreme("min")},
      {"CumProd", 26, running("mul")},
      {"CumSum", 11, running("add")},
      {"Hardmax", 1, over_rows(hardmax)},
      {"LogCumSumExp", 29, running_log_sum_exp},
      {"LogSoftmax", 1, over_rows(ops::log_softmax)},
      {"ReduceL1", 1,
       reduction([](const Value& x, const Ints& axes) { return reduce("add", call("abs", {x}), axes); })},
      {"ReduceL2", 1, reduction([](const Value& x, const Ints& axes) {
         return sqrt(reduce("add", as_float(x) * as_float(x), axes));
       })},
      {"ReduceLogSum", 1,
       reduction([](const Value& x, const Ints& axes) { return log(reduce("add", as_float(x), axes)); })},
      {"ReduceLogSumExp", 1, reduction(log_sum_exp)},
      {"ReduceMax", 1, combining("max")},
      {"ReduceMean", 1, reduction(ops::mean)},
      {"ReduceMin", 1, combining("min")},
      {"ReduceProd", 1, combining("mul")},
      {"ReduceSum", 1, combining("add")},
      {"ReduceSumSquare", 1,
       reduction([](const Value& x, const Ints& axes) { return reduce("add", x * x, axes); })},
      {"Softmax", 1, over_rows([](const Value& x, int64_t axis) { return call(ops::Softmax{axis}, {x}); })},
  };
}

}  // namespace ferrule::import::onnx
