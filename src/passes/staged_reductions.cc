#include "passes/staged_reductions.h"

#include "arith/rewrite.h"
#include "ops/core/layout.h"
#include "ops/core/reduce.h"
#include "ops/core/window.h"

namespace ferrule::passes {
namespace {

/// Each result goes to one block of a GPU, or one thread of a CPU. With few results from many terms, partial
/// results come first.
Value with_partial_results(const ops::Reduce& whole, const Value& x, const Target& target) {
  int64_t parts = target.is_gpu() ? 256 : 16, terms = estimate(product(permuted(x.shape(), whole.axes)));
  bool has_few_results = target.is_gpu() ? estimate(x.count()) < parts * terms : estimate(x.count()) == terms;
  if (terms < target.large(target.is_gpu() ? 1 << 16 : 1 << 18) || !has_few_results) return {};

  // On a CPU, each part should be one stretch of memory.
  int64_t axis = *std::ranges::max_element(whole.axes, {}, [&](int64_t i) {
    return target.is_gpu() ? estimate(x.dim(i)) : std::min(estimate(x.dim(i)), parts);
  });
  ir::Dim length = ceil_div(x.dim(axis), parts);
  ir::Dims none(x.rank(), 0), split = with_entry(x.shape(), axis, length);
  split.insert(split.begin() + axis, parts);
  Value wide = widened(x);
  Value padded = call(ops::Pad{none, with_entry(none, axis, length * parts - x.dim(axis))},
                      {wide, wide.scalar(identity_of(ops::combiner_named(whole.combine), wide.dtype()))});
  Value partial = reduce(whole.combine, reshape(padded, split),
                         map(whole.axes, [&](int64_t i) { return i < axis ? i : i + 1; }));
  return cast(x.dtype(), drop_axes(reduce(whole.combine, partial, {axis}), {axis}));
}

/// Large windows that overlap share most of their work, once they are taken an axis at a time.
Value pool_each_axis(const ops::Pool& whole, Value x) {
  constexpr int64_t most_steps_for_each_element = 9;
  if (whole.axes() < 2 || is_half(x.dtype()) ||
      is_true(product(ir::to_dims(whole.window)) <=
              most_steps_for_each_element * product(ir::to_dims(whole.strides))))
    return {};
  for (int64_t axis = 0; axis < whole.axes(); ++axis) {
    ops::Pool one{ops::Sliding::dense(whole.axes()), Ints(whole.axes(), 1), whole.combine};
    one.window[axis] = whole.window[axis];
    one.strides[axis] = whole.strides[axis];
    one.dilations[axis] = whole.dilations[axis];
    one.before[axis] = whole.before[axis];
    one.after[axis] = whole.after[axis];
    x = call(one, {x});
  }
  return x;
}

}  // namespace

Value reduce_in_stages(const Site& site, const Target& target) {
  if (auto reduction = ir::match<ops::Reduce>(&site.call))
    return with_partial_results(*reduction, site.operands[0], target);
  std::optional<ops::Pool> pool = ir::match<ops::Pool>(&site.call);
  return pool ? pool_each_axis(*pool, site.operands[0]) : Value();
}

}  // namespace ferrule::passes
