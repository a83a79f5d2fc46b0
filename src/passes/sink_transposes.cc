// Every value is kept as `transpose(stored, order)` for as long as possible. When an operator's operand is
// such a transpose, the operator is applied to `stored` instead, and the transpose is made again after it.
// Transposes that nothing ends up needing are dead, and drop out.

#include "ops/arrange.h"
#include "ops/core/indexing.h"
#include "ops/core/layout.h"
#include "ops/core/reduce.h"
#include "ops/core/window.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using ir::match;

struct Transposed {
  Value stored;
  Ints order;
};

std::optional<Transposed> as_transposed(const Value& value) {
  const ir::OpCall* call = value.builder().definition(value.atom());
  std::optional<ops::Transpose> op = match<ops::Transpose>(call);
  if (!op) return std::nullopt;
  return Transposed{{value.builder(), call->args[0]}, op->order};
}

/// What to store so that transposing it by `order` gives `value`.
Value stored_for(const Value& value, const Ints& order) {
  if (value.rank() == 0) return value;
  Value full = with_rank(value, std::ssize(order));
  Ints back = inverse_permutation(order), moving = back;
  std::erase_if(moving, [&](int64_t axis) { return full.dim(axis) == 1; });
  // Moving only axes of size 1 moves no element.
  if (!as_transposed(full) && std::ranges::is_sorted(moving))
    return reshape(full, permuted(full.shape(), back));
  return reorder(full, back);
}

/// When the elements of `value` were computed, whatever has moved them since.
int64_t computed_at(const Value& value) {
  for (ir::Expr atom = value.atom();;) {
    const ir::OpCall* call = value.builder().definition(atom);
    if (!match<ops::Transpose>(call) && !match<ops::Reshape>(call)) return value.builder().position(atom);
    atom = call->args[0];
  }
}

/// The operand whose layout the others should take: the largest, and of those the last to be computed. So
/// a residual stream follows its branches, be they convolutions or matmuls, and is transposed only once.
Value leading_operand(const Values& operands) {
  return std::ranges::max(operands, {}, [](const Value& value) {
    auto long_axes = std::ranges::count_if(value.shape(), [](const ir::Dim& size) { return size != 1; });
    return std::tuple(!value.builder().is_constant(value.atom()), value.rank(), long_axes,
                      computed_at(value));
  });
}

/// A run of consecutive axes before a reshape, and the run that holds the same elements after it.
struct AxisGroup {
  Ints from, to;
};

/// Axes of size 1 in `from` are in no group. Those in `to` join a neighbour.
std::optional<std::vector<AxisGroup>> group_axes(const ir::Dims& from, const ir::Dims& to) {
  std::vector<AxisGroup> groups;
  int64_t i = 0, j = 0;
  while (true) {
    while (i < std::ssize(from) && from[i] == 1) ++i;
    if (i == std::ssize(from)) break;
    // Find the shortest runs with equal products.
    std::optional<std::pair<int64_t, int64_t>> ends;
    for (int64_t a = i + 1; a <= std::ssize(from) && !ends; ++a) {
      for (int64_t b = j + 1; b <= std::ssize(to) && !ends; ++b) {
        if (product(sublist(from, i, a)) == product(sublist(to, j, b))) ends = {a, b};
      }
    }
    if (!ends) return std::nullopt;
    groups.push_back({iota(i, ends->first), iota(j, ends->second)});
    std::erase_if(groups.back().from, [&](int64_t axis) { return from[axis] == 1; });
    std::tie(i, j) = *ends;
  }
  if (groups.empty() || product(sublist(to, j, std::ssize(to))) != 1) return std::nullopt;
  // Trailing axes of size 1 go with the first group, which leaves the innermost axis where it is.
  groups.front().to = concat(groups.front().to, iota(j, std::ssize(to)));
  return groups;
}

/// Reshapes each group of axes where it is stored. Axes that merge are first brought together, at the
/// place of the innermost of them.
Value sink_through_reshape(const Value& x, const Transposed& view, const ir::Dims& shape) {
  std::optional<std::vector<AxisGroup>> groups = group_axes(x.shape(), shape);
  if (!groups || x.count() == 0) return {};
  std::ranges::sort(*groups, {}, [&](const AxisGroup& group) {
    return std::ranges::max(permuted(view.order, group.from));
  });
  Ints gathered, stored_axes;
  for (const AxisGroup& group : *groups) {
    gathered = concat(gathered, permuted(view.order, group.from));
    stored_axes = concat(stored_axes, group.to);
  }
  Value stored = view.stored;
  if (!std::ranges::is_sorted(gathered)) {
    Ints units = iota(0, x.rank());
    std::erase_if(units, [&](int64_t axis) { return contains(gathered, axis); });
    stored = transpose(stored, concat(units, gathered));
  }
  return transpose(reshape(stored, permuted(shape, stored_axes)), inverse_permutation(stored_axes));
}

/// Where each filter reads one channel, turning the picture would cost more than the arithmetic.
Value convolve_planes(ops::Conv conv, const Value& planes, const Value& weights) {
  constexpr int64_t few = 8, long_line = 32;
  bool is_depthwise =
      conv.groups > 1 && weights.dim(-2) == 1 && is_true(weights.dim(-1) <= few * conv.groups);
  if (!is_depthwise || planes.dtype() != DType::F32) return {};
  // A padded copy would be four times the size of the result.
  if (conv.strides.back() == 2 &&
      is_true(planes.dim(-1) >= 2 * long_line && weights.count() <= 9 * weights.dim(-1)))
    return call(ops::PlanarConv{conv}, {planes, weights});
  bool fills_lanes =
      is_true(planes.dim(-1) >= long_line) || (!is_const(planes.dim(-1)) && is_true(planes.dim(1) < few));
  if (conv.strides.back() != 1 || !fills_lanes) return {};
  ir::Dims none(conv.axes(), 0);
  Value padded = pad_with_zeros(planes, concat({0, 0}, std::exchange(conv.before, none)),
                                concat({0, 0}, std::exchange(conv.after, none)));
  return call(ops::PlanarConv{conv}, {padded, weights});
}

/// The call applied to `view.stored`, if its attributes can be restated for that order of axes.
Value apply_to_stored(const Site& site, const Transposed& view) {
  const Ints& order = view.order;
  Ints back = inverse_permutation(order);
  const ir::OpCall* op = &site.call;
  if (auto sum = match<ops::Reduce>(op)) return reduce(sum->combine, view.stored, permuted(order, sum->axes));
  if (auto softmax = match<ops::Softmax>(op)) return call(ops::Softmax{order[softmax->axis]}, {view.stored});
  if (auto slice = match<ops::Slice>(op)) {
    return call(
        ops::Slice{permuted(slice->starts, back), permuted(slice->sizes, back), permuted(slice->steps, back)},
        {view.stored});
  }
  if (auto pad = match<ops::Pad>(op)) {
    return call(ops::Pad{permuted(pad->before, back), permuted(pad->after, back), pad->mode},
                {view.stored, site.operands[1]});
  }
  bool has_planes = ops::Transpose{back}.new_place_of_last_axis() == 1;
  if (auto conv = match<ops::Conv>(op); conv && has_planes)
    return convolve_planes(*conv, view.stored, site.operands[1]);
  if (auto pool = match<ops::Pool>(op); pool && has_planes) {
    // Each channel is then a picture of its own, and its lines run along the lanes.
    const Value& x = view.stored;
    Value y = call(*pool, {insert_axis(merge_axes(x, 0, 2), x.rank() - 1)});
    return reshape(y, concat({x.dim(0), x.dim(1)}, sublist(y.shape(), 1, y.rank() - 1)));
  }
  if (auto take = match<ops::Take>(op); take && site.operands[1].rank() == 1) {
    return call(ops::Take{order[take->axis]}, {view.stored, site.operands[1]});
  }
  return {};
}

Value sink(const Site& site) {
  const ir::OpCall* op = &site.call;
  if (site.operands.empty()) return {};
  const Value& x = site.operands[0];
  if (auto moved = match<ops::Transpose>(op)) return reorder(x, moved->order);

  std::optional<ops::Concat> joined = match<ops::Concat>(op);
  if (joined || (op->op->fusion == ir::Fusion::Elementwise && !match<ops::Broadcast>(op))) {
    Value leader = leading_operand(site.operands);
    std::optional<Transposed> view = as_transposed(leader);
    bool has_all_axes =
        std::ranges::all_of(site.operands, [&](const Value& other) { return other.rank() <= leader.rank(); });
    if (!view || !has_all_axes || site.builder.is_constant(leader.atom())) return {};
    Values stored =
        map(site.operands, [&](const Value& operand) { return stored_for(operand, view->order); });
    return transpose(joined ? concatenate(stored, view->order[joined->axis]) : site.repeat(stored),
                     view->order);
  }

  std::optional<Transposed> view = as_transposed(x);
  if (!view || site.builder.is_constant(x.atom())) return {};
  if (auto reshaped = match<ops::Reshape>(op)) return sink_through_reshape(x, *view, reshaped->shape);
  Value result = apply_to_stored(site, *view);
  return result ? transpose(result, view->order) : result;
}

}  // namespace

ir::Function sink_transposes(const ir::Function& function) { return rewrite_calls(function, sink); }

}  // namespace ferrule::passes
