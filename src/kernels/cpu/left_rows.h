#pragma once

// The left operand of a contraction, as its tiles read it. That is in place if it can be. Otherwise each
// block of rows is first staged: computed into scratch memory, once for all the panels.

#include "kernels/cpu/contraction.h"
#include "kernels/cpu/split_rows.h"

namespace ferrule::kernels {

class LeftRows {
 public:
  /// For blocks of at most `most_rows`.
  LeftRows(loop::Builder& b, const Contraction& contraction, const Expr& most_rows, const Target& target);

  bool is_staged() const { return staged_.defined(); }
  /// Null unless the contraction has a centre.
  const SplitRows* split() const { return split_ ? &*split_ : nullptr; }

  void stage(const RowBlock& block) const;

  /// The load of the first element of a step.
  Expr load(const RowBlock& block, const Expr& row, Index step) const;
  /// From one staged row to the next.
  const Expr& stride() const { return stride_; }

 private:
  /// With the steps that fill up a matrix unit's last round.
  Expr padded_depth() const { return c_.panels.dim(-2) * c_.terms.interleave; }

  loop::Builder& b_;
  const Contraction& c_;
  const Target& target_;
  Expr staged_, stride_;
  std::optional<SplitRows> split_;
  bool is_turned_ = false;  ///< The rows lie side by side, as a channels-first image's pixels do.
};

}  // namespace ferrule::kernels
