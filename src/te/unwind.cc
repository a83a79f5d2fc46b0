#include "te/unwind.h"

#include <ranges>

namespace ferrule::te {
namespace {

using arith::Op;

/// Undoes one split or fusion at a time, by substitution. The algebra then simplifies the index.
class Unwinder {
 public:
  Unwinder(const Exprs& loops, Exprs index, Exprs guards)
      : loops_(loops), variables_(loops), index_(std::move(index)), guards_(std::move(guards)) {
    result_.values = pair_up(loops, loops);
  }

  std::optional<Unwound> run(const Exprs& shape) {
    constexpr int most_steps = 256;
    for (int step = 0; step < most_steps && undo_one();) ++step;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (index_[i] == 0 && shape[i] == 1) index_[i] = unit_loop();
      // The algebra has dropped the outer loop of a split, if that runs once.
      if (contains(variables_, index_[i]) && index_[i]->extent != shape[i])
        index_[i] = merge(unit_loop(), Expr(index_[i]));
      if (std::erase(variables_, index_[i]) == 0 || index_[i]->extent != shape[i]) return std::nullopt;
    }
    absorb_unit_loops();
    result_.axes = index_;
    result_.others = variables_;
    return result_;
  }

 private:
  /// A loop that runs once is taken for part of an axis if it lies outside a loop that is.
  void absorb_unit_loops() {
    bool is_outside = false;
    for (const Expr& loop : std::views::reverse(loops_)) {
      is_outside = is_outside || !contains(variables_, loop);
      if (!is_outside || loop->extent != 1 || !contains(variables_, loop)) continue;
      Expr inner = index_[0], whole = copies_of({inner})[0];
      replace({Stage::Relation::FixesOuter, whole, loop, inner}, {loop, inner}, {0, whole}, {});
    }
  }

  /// One that runs once and is not otherwise used, or else a new one.
  Expr unit_loop() {
    for (const Expr& variable : variables_) {
      if (variable->extent == 1 && !contains(index_, variable)) return variable;
    }
    return variables_.emplace_back(arith::index_var("unit", 1));
  }

  bool undo_one() {
    for (const Expr& position : Exprs(index_)) {
      for (const Expr& part : concat(find_all(position, Op::FloorDiv), find_all(position, Op::FloorMod))) {
        if (undo_split(part->args[0]) || undo_fusion(part->args[0], part->args[1])) return true;
      }
      if (undo_split(position)) return true;
    }
    return false;
  }

  /// Merges the two lowest digits of `sum`.
  bool undo_split(const Expr& sum) {
    auto digit = [&](const Expr& stride, const Expr& other) {
      Expr found;
      for (const Expr& variable : variables_) {
        std::optional<arith::Linear> line = linear_in(sum, variable);
        if (line && line->stride == stride && variable != other) found = variable;
      }
      return found;
    };
    Expr inner = digit(1, {}), outer = inner.defined() ? digit(inner->extent, inner) : Expr();
    if (outer.defined()) merge(outer, inner);
    return outer.defined();
  }

  Expr merge(const Expr& outer, const Expr& inner) {
    Expr whole = index_var(outer->name, limit_of(outer, inner));
    result_.is_exact = result_.is_exact && is_const(inner->extent);
    replace({Stage::Relation::FixesInner, whole, outer, inner}, {outer, inner},
            {whole / inner->extent, whole % inner->extent}, {whole});
    return whole;
  }

  /// How many iterations of a split loop pass the guards.
  Expr limit_of(const Expr& outer, const Expr& inner) const {
    for (const Expr& guard : guards_) {
      if (guard->op != Op::Le || !is_index(guard->args[0])) continue;
      Expr limit = guard->args[1] - guard->args[0] + outer * inner->extent + inner + 1;
      if (is_invariant(limit) && is_true(ceil_div(limit, inner->extent) <= outer->extent)) return limit;
    }
    return outer->extent * inner->extent;
  }

  bool undo_fusion(const Expr& whole, const Expr& divisor) {
    if (!contains(variables_, whole) || !is_invariant(divisor) ||
        whole->extent / divisor * divisor != whole->extent)
      return false;
    Expr outer = index_var(whole->name, whole->extent / divisor), inner = index_var(whole->name, divisor);
    replace({Stage::Relation::Fuses, whole, outer, inner}, {whole}, {outer * divisor + inner},
            {outer, inner});
    return true;
  }

  void replace(const Stage::Relation& relation, const Exprs& old, const Exprs& values, const Exprs& added) {
    arith::Substitution change = pair_up(old, values);
    result_.relations.insert(result_.relations.begin(), relation);
    for (auto& entry : result_.values) entry.second = substitute(entry.second, change);
    index_ = substitute(index_, change);
    guards_ = substitute(guards_, change);
    std::erase_if(variables_, [&](const Expr& variable) { return contains(old, variable); });
    variables_ = concat(variables_, added);
  }

  Exprs loops_, variables_, index_, guards_;
  Unwound result_;
};

}  // namespace

std::optional<Unwound> unwind(const Exprs& loops, const Exprs& index, const Exprs& shape,
                              const Exprs& guards) {
  if (!std::ranges::all_of(loops, [](const Expr& loop) { return is_invariant(loop->extent); }))
    return std::nullopt;
  // Each position is about to be matched with a whole axis, which is a better check.
  Exprs unchecked = map(index, [](const Expr& e) { return e->op == Op::Checked ? e->args[0] : e; });
  return Unwinder(loops, unchecked, guards).run(shape);
}

}  // namespace ferrule::te
