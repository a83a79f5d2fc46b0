#pragma once

#include <unordered_map>

#include "arith/rewrite.h"
#include "support/error.h"
#include "te/operation.h"

namespace ferrule::te {

/// How one operation is to be computed. An *axis* is an index variable, and the *leaves* are the axes that
/// become loops.
struct Stage {
  /// `whole = outer * (the extent of inner) + inner`.
  struct Relation {
    enum Kind : uint8_t { FixesInner, FixesOuter, Fuses } kind;
    Expr whole, outer, inner;
  };

  enum class Place : uint8_t { Root, Inline, Attached };

  explicit Stage(const Operation& operation);

  std::shared_ptr<const Operation> op;  ///< Its identity: what readers refer to.
  Formula formula;                      ///< Caches and `rfactor` make it differ from the operation's own.
  Exprs leaves;                         ///< Outermost first.
  Exprs reducing;                       ///< Every axis that comes from a reduction's.
  std::vector<Relation> relations;
  std::unordered_map<Expr, Mark> marks;
  Expr store_predicate;
  Expr totals_start;  ///< If set, the reduction's totals get their first values just outside this loop.
  Exprs implied;      ///< The leaves that nobody wrote or asked for, which mean nothing if they run once.

  Place place = Place::Root;
  const Operation* parent =
      nullptr;  ///< If attached, it lies inside all loops made from this one's `within`.
  Exprs within;
  /// Whether `within` were its own outer leaves, which it has lent to `parent`. It still computes what it did
  /// in each of their iterations, and not what bound inference finds.
  bool has_lent = false;
  bool wants_shared = false;

  const Script* script() const { return std::get_if<Script>(&op->work); }
  /// What it reads. For a script, what it reads but does not declare.
  Tensors inputs() const;
  bool reduces(const Expr& axis) const { return contains(reducing, axis); }
  Mark mark_of(const Expr& leaf) const { return marks.contains(leaf) ? marks.at(leaf) : Mark::Serial; }
  bool has_plain_loops() const {
    return marks.empty() && leaves == concat(formula.axes, formula.reduction_axes());
  }

  /// Gives the outer axis and the inner.
  std::pair<Expr, Expr> split(const Expr& leaf, int64_t size, Relation::Kind fixes);
  Expr fuse(const Expr& outer, const Expr& inner);
  /// These leaves take each other's places, and the rest stay.
  void reorder(const Exprs& order);
  void mark(const Expr& leaf, Mark how);
  void set_store_predicate(const Expr& predicate);

  /// Forgets its loops, for plain ones over new axes.
  void restart();

  /// The leaves that have been made from an axis, the most significant first.
  Exprs leaves_of(const Expr& axis) const;
  /// How many loops it takes to include all of those.
  size_t depth_of(const Exprs& axes) const;
  /// Throws, listing the leaves, unless it is one.
  size_t position(const Expr& leaf) const;
  template <class... Args>
  Error error(fmt::format_string<Args...> format, Args&&... args) const {
    return Error(ErrorKind::Value, "stage {}: {}", quote(op->name),
                 fmt::format(format, std::forward<Args>(args)...));
  }
  /// Throws for a script, whose loops are as written.
  void require_formula(std::string_view action) const;

  /// The extent of every axis, given those of the formula's.
  arith::Substitution all_extents(arith::Substitution extents) const;

  /// The formula's axes in terms of the leaves. Ragged splits run past the ends, where a guard fails.
  struct Unfolded {
    arith::Substitution values;
    Exprs spatial_guards, reduction_guards;
  };
  Unfolded unfold(const arith::Substitution& extents, arith::Substitution leaf_values) const;
};

}  // namespace ferrule::te
