#pragma once

// A kernel that alternates between copying and multiplying would leave the memory idle during the one, and
// wait for it during the other. So its tiles fetch what the next copy will touch, a few lines in each round.

#include "loop/builder.h"

namespace ferrule::kernels {

class Lookahead {
 public:
  explicit Lookahead(loop::Builder& b) : b_(b) {}

  /// The loads of the first of the elements that lie at a position.
  using Touched = std::function<arith::Exprs(const arith::Expr& position)>;

  /// Makes the tiles that follow fetch the positions from `begin` to `end`, in each buffer where those follow
  /// one another. For each position they have about `products` multiplications to do.
  void expect(const Touched& touched, const arith::Expr& begin, const arith::Expr& end, int64_t products);
  /// For a round of a tile with this many multiplications.
  void advance(int64_t products) const;

 private:
  /// Consecutive elements, of which those before `next` have been asked for.
  struct Stretch {
    arith::Expr buffer, next, end;
    double bytes_per_product;
  };

  loop::Builder& b_;
  std::vector<Stretch> stretches_;
};

}  // namespace ferrule::kernels
