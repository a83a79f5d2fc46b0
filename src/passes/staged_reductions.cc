#include "passes/staged_reductions.h"

#include <ranges>

#include "arith/rewrite.h"
#include "kernels/gpu/product.h"
#include "ops/core/layout.h"
#include "ops/core/matmul.h"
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

/// Each result goes to one thread of a CPU. So with few results from many terms, partial results come first.
/// That also gains where a thread would go down the columns of a tall matrix, since it then takes a band of
/// rows at a time. Gives how many parts, or 1.
int64_t count_parts(const ops::Reduce& whole, const Value& x, const Target& target) {
  int64_t terms = estimate(product(permuted(x.shape(), whole.axes))), many = target.large(1 << 16);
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

/// Cuts `axis` into `parts` of `length`, and reduces each. Their results lie along `axis`.
Value partial_results(const ops::Reduce& whole, const Value& x, int64_t axis, const ir::Dim& parts,
                      const ir::Dim& length) {
  ir::Dims none(x.rank(), 0), split = with_entry(x.shape(), axis, length);
  split.insert(split.begin() + axis, parts);
  Value wide = widened(x);
  Value padded = call(ops::Pad{none, with_entry(none, axis, length * parts - x.dim(axis))},
                      {wide, wide.scalar(identity_of(ops::combiner_named(whole.combine), wide.dtype()))});
  Ints axes = map(whole.axes, [&](int64_t i) { return i < axis ? i : i + 1; });
  return drop_axes(reduce(whole.combine, reshape(padded, split), axes), {axis + 1});
}

Value reduce_by_threads(const ops::Reduce& whole, const Value& x, const Target& target) {
  int64_t parts = count_parts(whole, x, target);
  if (parts == 1) return {};
  // Each part should be one stretch of memory. An open first axis is likely a batch of one.
  int64_t axis = *std::ranges::max_element(whole.axes, {}, [&](int64_t i) {
    return i == 0 && x.rank() > 2 && !is_const(x.dim(0)) ? 1 : std::min(estimate(x.dim(i)), parts);
  });
  Value partial = partial_results(whole, x, axis, parts, ceil_div(x.dim(axis), parts));
  return cast(x.dtype(), reduce(whole.combine, partial, {axis}));
}

/// How many blocks keep a GPU busy.
constexpr int64_t enough_blocks = 128;

/// A block of a GPU gives one result from a row, or eight from columns. If that makes too few blocks, each
/// takes only a part of the terms.
Value reduce_by_blocks(const ops::Reduce& whole, const Value& x, const Target& target) {
  ir::Dims results = x.shape();
  for (int64_t axis : whole.axes) results[axis] = 1;
  ir::Dim terms = product(permuted(x.shape(), whole.axes));
  bool is_by_rows = product(sublist(results, whole.axes.back(), x.rank())) == 1,
       is_likely_alone = !is_const(results[0]) && (x.rank() > 2 || is_const(terms));  // A batch of one.
  int64_t blocks =
      estimate(product(sublist(results, is_likely_alone ? 1 : 0, x.rank()))) / (is_by_rows ? 1 : 8);
  // A row of open length gets a smaller team.
  int64_t part = std::max<int64_t>(target.large(!is_by_rows ? 256 : is_const(terms) ? 4096 : 1024), 8);
  if (blocks >= enough_blocks || is_true(terms < 4 * part)) return {};

  // Neighbouring axes go into the first of them, and the longest that is left is cut.
  ir::Dims shape = x.shape();
  for (int64_t axis : std::views::reverse(whole.axes)) {
    if (contains(whole.axes, axis - 1)) shape[axis - 1] = shape[axis - 1] * std::exchange(shape[axis], 1);
  }
  int64_t axis = *std::ranges::max_element(whole.axes, {}, [&](int64_t i) { return estimate(shape[i]); }),
          length = ceil_div(
              part,
              std::max<int64_t>(estimate(product(permuted(with_entry(shape, axis, 1), whole.axes))), 1));
  Value partial = partial_results(whole, reshape(x, shape), axis, ceil_div(shape[axis], length),
                                  min(shape[axis], length));
  Value total = is_const(terms) ? reduce_by_blocks({whole.combine, {axis}}, partial, target) : Value();
  return cast(x.dtype(), total ? total : reduce(whole.combine, partial, {axis}));
}

Value with_partial_results(const ops::Reduce& whole, const Value& x, const Target& target) {
  if (whole.axes.empty()) return {};
  return target.is_gpu() ? reduce_by_blocks(whole, x, target) : reduce_by_threads(whole, x, target);
}

/// A few long rows, such as a language model's scores, would leave most threads idle.
Value softmax_in_stages(const ops::Softmax& whole, const Value& x, const Target& target) {
  const ir::Dim& length = x.dim(whole.axis);
  if (target.is_gpu()
          ? !is_const(length)
          : is_half(x.dtype()) || x.count() != length || !is_true(length >= target.large(1 << 16)))
    return {};
  Value wide = widened(x), peak = with_partial_results({"max", {whole.axis}}, wide, target);
  if (!peak) return {};
  Value weights = exp(wide - peak), total = with_partial_results({"add", {whole.axis}}, weights, target);
  return cast(x.dtype(), weights * (wide.scalar(1.0) / total));
}

/// A deep product with few tiles would do the same to a GPU's multiprocessors.
Value multiply_in_parts(const Values& x, const ir::Dims& result, const Target& target) {
  constexpr int64_t smallest_tile = 16;
  int64_t length = std::max<int64_t>(target.large(512), 32);
  ir::Dims tiles = result;
  for (ir::Dim& side : std::span(tiles).last(2)) side = ceil_div(side, smallest_tile);
  ir::Dim count = product(tiles), is_deep = x[0].dim(-1) >= 16 * length;
  if (estimate(count) >= enough_blocks / 2 || (is_const(count) ? is_false(is_deep) : !is_true(is_deep)))
    return {};
  Value parts = call(kernels::gpu::PartialProducts{length}, x),
        total = reduce_by_blocks({"add", {0}}, parts, target);
  return reshape(cast(x[0].dtype(), total ? total : reduce("add", parts, {0})), result);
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
  if (target.is_gpu() && ir::match<ops::Matmul>(&site.call))
    return multiply_in_parts(site.operands, info_of(site.var).shape, target);
  std::optional<ops::Pool> pool = ir::match<ops::Pool>(&site.call);
  return pool ? pool_each_axis(*pool, site.operands[0]) : Value();
}

}  // namespace ferrule::passes
