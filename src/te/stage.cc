#include "te/stage.h"

#include <ranges>

#include "arith/print.h"

namespace ferrule::te {
namespace {

void require_unmarked(const Stage& stage, const Expr& leaf, std::string_view action) {
  if (Mark mark = stage.mark_of(leaf); mark != Mark::Serial)
    throw stage.error("cannot {} {}, which is already {}", action, leaf, mark)
        .hint("split and fuse first, and then mark each loop once");
}

}  // namespace

Stage::Stage(const Operation& operation) : op(operation.shared_from_this()) {
  if (const auto* own = std::get_if<Formula>(&op->work)) formula = *own;
  reducing = formula.reduction_axes();
  leaves = concat(formula.axes, reducing);
}

Tensors Stage::inputs() const {
  if (script() == nullptr) return tensors_read(formula.expressions());
  Tensors read = tensors_read(script()->expressions()), own = script()->arrays();
  std::erase_if(read, [&](const Tensor& tensor) { return contains(own, tensor); });
  return concat(read, script()->operands);
}

void Stage::require_formula(std::string_view action) const {
  if (script() != nullptr) throw error("cannot {} a script, which runs as it is written", action);
}

void Stage::restart() {
  Exprs old = concat(formula.axes, formula.reduction_axes());
  leaves = implied = axes_over(map(old, [](const Expr& axis) { return axis->extent; }));
  formula = formula.transformed([&](const Expr& e) { return substitute(e, pair_up(old, leaves)); });
  reducing = sublist(leaves, std::ssize(formula.axes), std::ssize(leaves));
  formula.axes = sublist(leaves, 0, std::ssize(formula.axes));
  if (formula.reduction) formula.reduction->axes = reducing;
  relations.clear();
  marks.clear();
  store_predicate = totals_start = {};
  has_lent = false;
}

Exprs Stage::leaves_of(const Expr& axis) const {
  if (contains(leaves, axis)) return {axis};
  for (const auto& [kind, whole, outer, inner] : relations) {
    if (kind == Relation::Fuses && (axis == outer || axis == inner)) return leaves_of(whole);
    if (kind == Relation::Fuses || axis != whole) continue;
    Exprs found = leaves_of(outer), lower = leaves_of(inner);
    std::erase_if(lower, [&](const Expr& leaf) { return contains(found, leaf); });
    return concat(found, lower);
  }
  return {};
}

size_t Stage::depth_of(const Exprs& axes) const {
  size_t depth = 0;
  for (const Expr& axis : axes) {
    for (const Expr& leaf : leaves_of(axis)) depth = std::max(depth, position(leaf) + 1);
  }
  return depth;
}

size_t Stage::position(const Expr& leaf) const {
  require_formula("schedule the loops of");
  if (auto found = std::ranges::find(leaves, leaf); found != leaves.end()) return found - leaves.begin();
  bool was_used = std::ranges::any_of(
      relations, [&](const Relation& r) { return r.whole == leaf || r.outer == leaf || r.inner == leaf; });
  throw error("{} {}", leaf,
              was_used ? "has been split or fused, and is no longer a loop" : "is not one of its axes")
      .hint(leaves.empty() ? "it has no loops" : "its loops are " + join(leaves));
}

std::pair<Expr, Expr> Stage::split(const Expr& leaf, int64_t size, Relation::Kind fixes) {
  size_t at = position(leaf);
  require_unmarked(*this, leaf, "split");
  if (size < 1 || size > INT32_MAX)
    throw error("cannot split {} by {}", leaf, size).hint("the size must be from 1 to 2^31 - 1");
  Expr rest = ceil_div(leaf->extent, size);
  Expr outer = index_var(leaf->name + ".outer", fixes == Relation::FixesOuter ? size : rest),
       inner = index_var(leaf->name + ".inner", fixes == Relation::FixesOuter ? rest : size);
  relations.push_back({fixes, leaf, outer, inner});
  if (reduces(leaf)) reducing = concat(reducing, {outer, inner});
  leaves[at] = inner;
  leaves.insert(leaves.begin() + static_cast<int64_t>(at), outer);
  return {outer, inner};
}

Expr Stage::fuse(const Expr& outer, const Expr& inner) {
  size_t at = position(outer);
  if (position(inner) != at + 1)
    throw error("cannot fuse {} with {}, which is not the next loop inside it", outer, inner)
        .hint("its loops are " + join(leaves) + "; reorder them first");
  if (reduces(outer) != reduces(inner))
    throw error("cannot fuse {} with {}, as only one of them is reduced over", outer, inner)
        .hint("fuse two axes of the result, or two of the reduction");
  for (const Expr& leaf : {outer, inner}) require_unmarked(*this, leaf, "fuse");
  Expr whole = index_var(fmt::format("{}.{}.fused", outer, inner), outer->extent * inner->extent);
  relations.push_back({Relation::Fuses, whole, outer, inner});
  if (reduces(outer)) reducing.push_back(whole);
  std::erase(leaves, inner);
  return leaves[at] = whole;
}

void Stage::reorder(const Exprs& order) {
  std::vector<size_t> places = map(order, [this](const Expr& leaf) { return position(leaf); });
  std::ranges::sort(places);
  if (auto twice = std::ranges::adjacent_find(places); twice != places.end())
    throw error("reorder names {} twice", leaves[*twice]);
  for (size_t i = 0; i < order.size(); ++i) leaves[places[i]] = order[i];
}

void Stage::mark(const Expr& leaf, Mark how) {
  position(leaf);
  if (mark_of(leaf) == how) return;
  require_unmarked(*this, leaf, is_bound(how) ? "bind" : "mark");
  if (reduces(leaf) && how != Mark::Unrolled && !is_thread(how)) {
    throw error("{} is reduced over, so it cannot be {}: its iterations update the same elements", leaf, how)
        .hint("rfactor makes it an axis of a result; as it is, it can be unrolled or bound to a threadIdx");
  }
  for (const auto& [other, taken] : marks) {
    if (taken == how && (is_bound(how) || how == Mark::Vectorized))
      throw error("{} cannot be {}, as {} already is", leaf, how, other).hint("fuse the two first");
  }
  marks[leaf] = how;
}

void Stage::set_store_predicate(const Expr& predicate) {
  require_formula("set the store predicate of");
  if (predicate->dtype != DType::Bool)
    throw error("a store predicate must be a bool, not {}", predicate->dtype);
  store_predicate = predicate;
}

arith::Substitution Stage::all_extents(arith::Substitution extents) const {
  for (const auto& [kind, whole, outer, inner] : relations) {
    if (kind == Relation::Fuses) {
      extents[whole] = extents.at(outer) * extents.at(inner);
    } else {
      const Expr &fixed = kind == Relation::FixesInner ? inner : outer,
                 &other = kind == Relation::FixesInner ? outer : inner;
      extents[fixed] = fixed->extent;
      extents[other] = ceil_div(extents.at(whole), fixed->extent);
    }
  }
  return extents;
}

Stage::Unfolded Stage::unfold(const arith::Substitution& extents, arith::Substitution leaf_values) const {
  Unfolded result{std::move(leaf_values)};
  arith::Substitution& values = result.values;
  for (const auto& [kind, whole, outer, inner] : std::views::reverse(relations)) {
    if (kind == Relation::Fuses) {
      values[outer] = values.at(whole) / extents.at(inner);
      values[inner] = values.at(whole) % extents.at(inner);
      continue;
    }
    values[whole] = values.at(outer) * extents.at(inner) + values.at(inner);
    (reduces(whole) ? result.reduction_guards : result.spatial_guards)
        .push_back(values[whole] < extents.at(whole));
  }
  return result;
}

}  // namespace ferrule::te
