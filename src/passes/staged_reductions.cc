#include "passes/staged_reductions.h"

#include "arith/rewrite.h"
#include "ops/core/layout.h"
#include "ops/core/reduce.h"
#include "ops/core/window.h"

namespace ferrule::passes {
namespace {

/// Whether a kernel would read it through a transpose, so that its rows are not those in memory.
bool is_turned(const Value& x, int reach = 4) {
  ops::Definition made(x);
  if (made.call == nullptr || made.call->op->fusion > ir::Fusion::Injective || reach == 0) return false;
  if (auto moved = made.as<ops::Transpose>(); moved && moved->order.back() != x.rank() - 1) return true;
  return std::ranges::any_of(made.operands, [&](const Value& part) {
    return part.count() == x.count() && is_turned(part, reach - 1);
  });
}

/// Each result goes to one block of a GPU, or one thread of a CPU. So with few results from many terms,
/// partial results come first. A CPU also gains where it would go down the columns of a tall matrix, since it
/// then takes a band of rows at a time. Gives how many parts, or 1.
int64_t count_parts(const ops::Reduce& whole, const Value& x, const Target& target) {
  int64_t terms = estimate(product(permuted(x.shape(), whole.axes))), many = target.large(1 << 16);
  if (target.is_gpu()) return terms >= many && estimate(x.count()) / terms < 256 ? 256 : 1;
  if (terms >= many && estimate(x.count()) == terms) return 16;
  if (is_turned(x)) return 1;
  // One open axis may well be the time of a long signal.
  int64_t tall = target.large(2048);
  if (whole.axes.size() == 1 && !is_const(x.dim(whole.axes[0]))) terms = std::max(terms, tall);
  bool are_neighbours = whole.axes.back() + 1 - whole.axes[0] == std::ssize(whole.axes);
  int64_t columns =
      are_neighbours ? estimate(product(sublist(x.shape(), whole.axes.back() + 1, x.rank()))) : 0;
  // Long rows are each a stream of their own, and a core's prefetcher follows only so many.
  constexpr int64_t streams = 32;
  if (whole.axes.size() == 1 && is_true(x.dim(whole.axes[0]) >= 8 * streams) &&
      columns >= target.large(1024) && terms * columns >= 8 * many)
    return ceil_div(estimate(x.dim(whole.axes[0])), streams);
  return terms >= tall && columns >= target.lanes(x.dtype()) && terms * columns >= 4 * many ? 32 : 1;
}

Value with_partial_results(const ops::Reduce& whole, const Value& x, const Target& target) {
  int64_t parts = whole.axes.empty() ? 1 : count_parts(whole, x, target);
  if (parts == 1) return {};
  // On a CPU, each part should be one stretch of memory. An open first axis is likely a batch of one.
  int64_t axis = *std::ranges::max_element(whole.axes, {}, [&](int64_t i) {
    if (i == 0 && x.rank() > 2 && !is_const(x.dim(0))) return int64_t{1};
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

/// One long row, such as a language model's scores, would leave all threads but one idle.
Value softmax_in_stages(const ops::Softmax& whole, const Value& x, const Target& target) {
  if (target.is_gpu() || is_half(x.dtype()) || x.count() != x.dim(whole.axis) ||
      !is_true(x.count() >= target.large(1 << 16)))
    return {};
  auto total = [&](const char* combine, const Value& terms) {
    return with_partial_results({combine, {whole.axis}}, terms, target);
  };
  Value weights = exp(x - total("max", x));
  return weights * (x.scalar(1.0) / total("add", weights));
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
  if (auto softmax = ir::match<ops::Softmax>(&site.call))
    return softmax_in_stages(*softmax, site.operands[0], target);
  std::optional<ops::Pool> pool = ir::match<ops::Pool>(&site.call);
  return pool ? pool_each_axis(*pool, site.operands[0]) : Value();
}

}  // namespace ferrule::passes
