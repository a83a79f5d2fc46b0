#include "kernels/axes.h"

#include "arith/rewrite.h"
#include "support/lists.h"

namespace ferrule::kernels {
namespace {

using arith::Expr;
using arith::Exprs;
using arith::Op;
using te::Assignment;

/// The divisions and remainders of indices that vary with `axis`.
Exprs divisions_of(const Assignment& work, const Expr& axis) {
  Exprs found;
  for (const Expr& root : {work.offset, work.value}) {
    visit(root, [&](const Expr& e) {
      if ((e->op == Op::FloorDiv || e->op == Op::FloorMod) && is_index(e) && mentions(e, axis))
        found.push_back(e);
      return true;
    });
  }
  return found;
}

/// Splits an axis wherever that turns a division, which a reshape left, into a loop of its own.
Assignment split_axes(const Assignment& work) {
  for (size_t i = 0; i < work.axes.size(); ++i) {
    const Expr& axis = work.axes[i];
    for (const Expr& division : divisions_of(work, axis)) {
      std::optional<arith::Linear> line = linear_in(division->args[0], axis);
      if (!line || line->stride != 1) continue;
      const Expr& size = division->args[1];
      Expr count = axis->extent / size;
      if (count * size != axis->extent || count == 1) continue;
      Expr outer = index_var("i", count), inner = index_var("i", size);
      Assignment split = work.with_axes(i, 1, {outer, inner}, {outer * size + inner});
      if (divisions_of(split, inner).size() < divisions_of(work, axis).size()) return split_axes(split);
    }
  }
  return work;
}

/// Merges the last two axes for as long as every access treats them as one, which lengthens the vector loop.
Assignment merge_axes(const Assignment& work) {
  if (work.axes.size() < 2) return work;
  Assignment merged = with_last_axes_merged(work);
  return divisions_of(merged, merged.axes.back()).empty() ? merge_axes(merged) : work;
}

}  // namespace

Assignment with_plain_axes(const Assignment& assignment) { return merge_axes(split_axes(assignment)); }

Assignment with_last_axes_merged(const Assignment& work) {
  size_t first = work.axes.size() - 2;
  const Expr& size = work.axes.back()->extent;
  Expr both = index_var("i", work.axes[first]->extent * size);
  return work.with_axes(first, 2, {both}, {both / size, both % size});
}

Expr merge_reduced_axes(const Expr& value) {
  return rewrite(value, [](const Expr& e) {
    if (e->op != Op::Reduce) return e;
    Assignment merged = merge_axes({te::reduction_axes(e), {}, 0, e->args[0]});
    return reduce(static_cast<Op>(e->value), merged.value, merged.axes);
  });
}

Exprs extents_of(const Exprs& axes) {
  return map(axes, [](const Expr& axis) { return axis->extent; });
}

Expr Crosswise::at(const Expr& e, Exprs others, const Expr& read_position,
                   const Expr& written_position) const {
  others[read_axis] = read_position;
  others.back() = written_position;
  return substitute(e, arith::pair_up(work.axes, others));
}

std::optional<Crosswise> Crosswise::find(const Assignment& assignment, int64_t least_elements,
                                         const std::function<bool(const Crosswise&)>& is_worth_it) {
  Assignment work = with_plain_axes(assignment);
  if (work.axes.size() < 2 || !find_all(work.value, Op::Reduce).empty() ||
      estimate(product(extents_of(work.axes))) < least_elements)
    return std::nullopt;
  Exprs indices = map(find_all(work.value, Op::Load), [](const Expr& read) { return read->args[1]; });
  // What varies along only one of the two, as a bias does, is as cheap in either order.
  std::erase_if(indices, [&](const Expr& index) { return !mentions(index, work.axes.back()); });
  for (size_t i = 0; i + 1 < work.axes.size(); ++i) {
    Crosswise found{work, i};
    auto varies = [&](const Expr& index) { return mentions(index, found.across()); };
    auto suits = [&](const Expr& index) { return !varies(index) || is_contiguous(index, found.across()); };
    if (is_worth_it(found) && std::ranges::any_of(indices, varies) && std::ranges::all_of(indices, suits))
      return found;
  }
  return std::nullopt;
}

}  // namespace ferrule::kernels
