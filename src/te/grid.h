#pragma once

#include <map>

#include "loop/team.h"
#include "te/nest.h"

namespace ferrule::te {

/// The blocks and threads that a kernel's bound loops ask for. Both are laid out in one line, x fastest.
class Grid {
 public:
  /// Each axis is as long as the longest loop bound to it.
  explicit Grid(const std::deque<Nest>& nests);

  bool empty() const { return extents_.empty(); }
  Expr blocks() const { return extent(Mark::BlockX) * extent(Mark::BlockY) * extent(Mark::BlockZ); }
  int threads() const;
  loop::Team team(Mark axis) const;

  /// The value of each axis's `coordinate_of`.
  arith::Substitution coordinates(loop::Builder& b, const Expr& block) const;

  /// Which threads store the nest's elements, in terms of those: one for each element, or those that the
  /// stage's predicate chooses. Throws if that would leave an element unwritten.
  Expr writers(const Nest& nest, bool stores_once) const;

 private:
  Expr extent(Mark axis) const { return extents_.contains(axis) ? extents_.at(axis) : 1; }

  std::map<Mark, Expr> extents_;
};

}  // namespace ferrule::te
