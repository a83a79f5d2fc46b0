// Reductions and running totals with numpy's conventions. All are composites.

#include "ops/compose.h"
#include "ops/core/indexing.h"
#include "ops/core/order.h"

namespace ferrule::ops {
namespace {

Value require_numbers(const Value& x) {
  if (x.dtype() == DType::Bool) throw Error(ErrorKind::Type, "the operand must hold numbers, not bools");
  return x;
}

/// Reduces `axis`: all axes if it is left open, and none if it is empty. The dtype stays.
struct OverAxes {
  std::optional<Ints> axis;
  bool keepdims = false;
  static void fields(auto&& f) {
    f("axis", &OverAxes::axis);
    f("keepdims", &OverAxes::keepdims);
  }

  Ints axes_of(const Value& x) const { return axis ? resolve_axes(*axis, x.rank()) : iota(0, x.rank()); }

  ir::Expr finish(const Value& reduced, const Ints& axes) const {
    return (keepdims ? reduced : drop_axes(reduced, axes)).atom();
  }

  /// `formula(x, axes)` keeps the axes.
  template <class Formula>
  ir::Exprs apply(const Value& x, Formula formula) const {
    return {finish(cast(x.dtype(), formula(x, axes_of(x))), axes_of(x))};
  }
};

void require_elements(const Value& x, const Ints& axes) {
  for (int64_t axis : axes)
    x.builder().require(0 < x.dim(axis), fmt::format("axis {} is empty, and so has no such element", axis));
}

/// Divides by the number of elements, and not by one less. Integers go through f64.
Value variance(const Value& input, const Ints& axes) {
  Value x = is_float(input.dtype()) ? widened(input) : cast(DType::F64, require_numbers(input));
  Value centred = x - mean(x, axes);
  return mean(centred * centred, axes);
}

Value extreme(const char* combine, const Value& x, const Ints& axes) {
  require_elements(x, axes);
  return reduce(combine, x, axes);
}

#define FERRULE_STATISTIC(Op, op_name, formula)                                                 \
  struct Op : OverAxes {                                                                        \
    static constexpr const char* name = op_name;                                                \
    ir::Exprs expand(ir::Builder& b, const ir::Exprs& operands) const {                         \
      return apply({b, operands[0]}, [](const Value& x, const Ints& axes) { return formula; }); \
    }                                                                                           \
  };                                                                                            \
  FERRULE_OP(Op, 1, 1)

FERRULE_STATISTIC(Sum, "sum", reduce("add", require_numbers(x), axes));
FERRULE_STATISTIC(Prod, "prod", reduce("mul", require_numbers(x), axes));
FERRULE_STATISTIC(Least, "min", extreme("min", x, axes));
FERRULE_STATISTIC(Greatest, "max", extreme("max", x, axes));
FERRULE_STATISTIC(Mean, "mean", mean(require_numbers(x), axes));
FERRULE_STATISTIC(Variance, "variance", variance(x, axes));
FERRULE_STATISTIC(Deviation, "std", call("sqrt", {variance(x, axes)}));
#undef FERRULE_STATISTIC

/// The lower of the two middle elements, or NaN if there is one. Along one named axis, it also gives the
/// element's position.
struct Median : OverAxes {
  static constexpr const char* name = "median";

  ir::Exprs expand(ir::Builder& b, const ir::Exprs& operands) const {
    Value x(b, operands[0]);
    Ints axes = axes_of(x), others = iota(0, x.rank());
    require_elements(x, axes);
    std::erase_if(others, [&](int64_t other) { return contains(axes, other); });
    ir::Dims kept = x.shape();
    for (int64_t reduced : axes) kept[reduced] = 1;

    ir::Dim length = product(permuted(x.shape(), axes));
    auto last = std::ssize(others);
    Value rows = reshape(transpose(x, concat(others, axes)), concat(permuted(x.shape(), others), {length}));
    Value order = call(Argsort{last}, {rows}), largest = slice_axis(order, last, length - 1, 1);
    Value position = where(is_nan(call(TakeAlong{last}, {rows, largest})), largest,
                           slice_axis(order, last, (length - 1) / 2, 1));
    ir::Exprs results = {finish(reshape(call(TakeAlong{last}, {rows, position}), kept), axes)};
    if (axis && axis->size() == 1) results.push_back(finish(reshape(position, kept), axes));
    return results;
  }
};
FERRULE_OP(Median, 1, 1);

/// Runs along `axis`, or along all elements in order if that is left open.
struct Running {
  std::optional<int64_t> axis;
  DType dtype = DType::Unknown;  ///< Of the totals; by default the operand's.
  bool exclusive = false;        ///< Each total leaves out its own element.
  static void fields(auto&& f) {
    f("axis", &Running::axis);
    f("dtype", &Running::dtype);
    f("exclusive", &Running::exclusive);
  }

  ir::Exprs apply(const char* combine, Value x) const {
    if (!axis) x = reshape(x, {x.count()});
    x = require_numbers(dtype == DType::Unknown ? x : cast(dtype, x));
    return {running_totals(combine, x, resolve_axis(axis.value_or(0), x.rank()), exclusive).atom()};
  }
};

struct Cumsum : Running {
  static constexpr const char* name = "cumsum";
  ir::Exprs expand(ir::Builder& b, const ir::Exprs& x) const { return apply("add", {b, x[0]}); }
};
FERRULE_OP(Cumsum, 1, 1);

struct Cumprod : Running {
  static constexpr const char* name = "cumprod";
  ir::Exprs expand(ir::Builder& b, const ir::Exprs& x) const { return apply("mul", {b, x[0]}); }
};
FERRULE_OP(Cumprod, 1, 1);

}  // namespace
}  // namespace ferrule::ops
