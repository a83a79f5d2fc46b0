#pragma once

// What the generators of all targets find out about the axes of an assignment, and do to them.

#include "te/lower.h"

namespace ferrule::kernels {

/// The same work, with its axes split and merged so that its indices need as few divisions as they can.
te::Assignment with_plain_axes(const te::Assignment& assignment);
te::Assignment with_last_axes_merged(const te::Assignment& work);
/// Merges the last axes of each reduction for as long as every access treats them as one.
arith::Expr merge_reduced_axes(const arith::Expr& value);

arith::Exprs extents_of(const arith::Exprs& axes);

/// Work whose reads go along one axis, and whose writes go along the last.
struct Crosswise {
  te::Assignment work;
  size_t read_axis;

  const arith::Expr& across() const { return work.axes[read_axis]; }
  const arith::Expr& along() const { return work.axes.back(); }
  /// `e` at these positions of the two axes, and at `others` for the rest.
  arith::Expr at(const arith::Expr& e, arith::Exprs others, const arith::Expr& read_position,
                 const arith::Expr& written_position) const;

  /// The first way to see `assignment` so that `is_worth_it`, if it has `least_elements` and no reduction.
  static std::optional<Crosswise> find(const te::Assignment& assignment, int64_t least_elements,
                                       const std::function<bool(const Crosswise&)>& is_worth_it);
};

}  // namespace ferrule::kernels
